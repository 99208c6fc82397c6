"""The commands by name. Each is the function of that name in its module, and takes the config named after it."""

import importlib
from collections.abc import Callable
from typing import Any

COMMANDS = {
    "pretrain": ("commands.pretrain", "train an encoder on raw text"),
    "prepare": ("commands.prepare", "tokenize a corpus ahead of pretraining"),
    "plan": ("commands.plan", "compile a run for GPUs or a TPU slice, and say whether it fits"),
    "finetune": ("commands.finetune", "train an encoder on a task, and score it"),
    "sweep": ("commands.sweep", "fine-tune over a grid of settings and seeds"),
    "inspect": ("commands.inspect", "show what is read from a task's files"),
    "evaluate": ("commands.evaluate", "score a fine-tuned model, word vectors or a file of predictions"),
    "predict": ("commands.predict", "answer each row of a file"),
    "embed": ("commands.embed", "write a vector for each row of a file"),
    "generate": ("commands.generate", "write text after each prompt"),
    "neighbors": ("commands.neighbors", "list the words nearest to a word, or answer an analogy"),
    "probe": ("commands.probe", "ask what a model knows: cloze, syntax, heads or layers"),
    "export": ("commands.export", "write a model in another library's format"),
    "demo": ("commands.demo", "pretrain, fill masks and fine-tune, in about five minutes"),
}


def find_command(name: str) -> tuple[Callable[[Any], Any], type]:
    """Its function and its config's class. Only now is its module imported."""
    module = importlib.import_module(f"lmjax.{COMMANDS[name][0]}")
    return getattr(module, name), getattr(module, f"{name.title()}Config")
