"""The table of commands.

The command NAME is the function `NAME` in `lmjax/commands/NAME.py`, which takes a `NameConfig`. A command's module is
imported only when it is needed, so that `lmjax --help` does not wait for JAX.
"""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from lmjax.common.errors import UserError


class Command(NamedTuple):
    """What the command line knows of a command before it imports the command's module."""

    summary: str
    example: str
    """The arguments of a typical call."""
    usual_flags: str
    """The flags that a plain `--help` shows, separated by spaces."""
    positional: str | None = None
    """The field that takes the arguments that belong to no flag."""
    runs_onnx: bool = False
    """Whether it runs ONNX models too. Its module then imports no JAX, which waits until a model needs it."""

    @property
    def takes_preset(self) -> bool:
        """Whether `--config` may supply the command's defaults."""
        return "--config" in self.usual_flags.split()


COMMANDS = {
    "pretrain": Command(
        summary="train an encoder on raw text, or a translator on parallel text",
        example="--config=fast_tiny --data.train=corpus/ --workdir=runs/mine",
        usual_flags="""
            --config --data.train --data.train_target --data.eval --data.eval_target --data.length --init
            --tokenizer.vocab_size --train.steps --train.epochs --train.minutes --train.batch_size
            --train.learning_rate --train.seed --dtype --workdir
        """,
    ),
    "prepare": Command(
        summary="tokenize a corpus ahead of pretraining",
        example="--config=bert_base --data.train=corpus/ --data.cache=cache/",
        usual_flags="--config --data.train --data.eval --data.cache --tokenizer.vocab_size --parts --part",
    ),
    "plan": Command(
        summary="compile a run for GPUs or a TPU slice, and say whether it fits",
        example="--config=fast_base --topology=h100-8",
        usual_flags="""
            --config --topology --tokens --utilization --data.length --train.batch_size --train.accumulation
            --train.fsdp --train.remat --dtype
        """,
    ),
    "finetune": Command(
        summary="train an encoder on a task, and score it",
        example="--model=runs/mine --task=classify --data=tickets.csv --text=body --label=team",
        usual_flags="""
            --model --task --data --eval_data --text --text_pair --label --max_length --freeze --lora --config
            --train.epochs --train.batch_size --train.learning_rate --workdir
        """,
    ),
    "sweep": Command(
        summary="fine-tune over a grid of settings and seeds",
        example="--model=google-bert/bert-base-uncased --task=rte --data=glue --seeds 0 1 2",
        usual_flags="""
            --model --task --data --text --label --config --batch_sizes --learning_rates --epochs --seeds --workdir
        """,
    ),
    "inspect": Command(
        summary="show what is read from a task's files",
        example="--task=classify --data=tickets.csv --text=body --label=team",
        usual_flags="--task --data --text --label --model --config --max_length --output",
    ),
    "audit": Command(
        summary="rank a table's rows by how likely their label is wrong",
        example="--model=sentence-transformers/all-MiniLM-L6-v2 --data=tickets.csv --output=doubts.csv",
        usual_flags="--model --task --data --text --text_pair --label --skip_unlabelled --output --overwrite --dtype",
    ),
    "evaluate": Command(
        summary="score a fine-tuned model, translations, a search, word vectors or predictions",
        example="--model=runs/tickets --data=march.csv --report=march-report",
        usual_flags="""
            --model --data --task --split --text --text_pair --label --predictions --report --queries --judgements
            --hybrid --reranker --dimensions --zero_shot --target
        """,
        runs_onnx=True,
    ),
    "predict": Command(
        summary="answer each row of a file",
        example="--model=runs/tickets --input=new.csv --output=routed.csv",
        usual_flags="""
            --model --input --text --text_pair --output --overwrite --top_k --precision --candidates
            --threshold --max_length
        """,
        runs_onnx=True,
    ),
    "embed": Command(
        summary="write a vector for each row of a file",
        example="--model=intfloat/e5-small-v2 --input=texts.txt --output=vectors.npy",
        usual_flags="--model --input --text --id --output --overwrite --pooling --normalize --layer --prompt_name"
        " --dimensions --quantize --dtype",
        runs_onnx=True,
    ),
    "search": Command(
        summary="find the documents that best answer each query",
        example='--model=sentence-transformers/all-MiniLM-L6-v2 --data=notes/ --query="lost parcel"',
        usual_flags="--model --data --text --id --query --input --top_k --hybrid --reranker --dimensions --dtype",
        runs_onnx=True,
    ),
    "generate": Command(
        summary="write text after each prompt, or translate it",
        example='--model=openai-community/gpt2 --prompt="The ship sailed" --max_tokens=20',
        usual_flags="--model --prompt --input --text --output --max_tokens --beams --languages --temperature --seed"
        " --dtype",
    ),
    "neighbors": Command(
        summary="list the words nearest to a word, or answer an analogy",
        example="--model=runs/cbow seattle king-man+woman",
        usual_flags="--model --words --analogy --top_k --restrict_vocab --map",
        positional="words",
    ),
    "probe": Command(
        summary="ask what a model knows: cloze, grammar, syntax, heads or layers",
        example='heads --model=google-bert/bert-base-uncased --sentence="The dog chased its tail."',
        usual_flags="--kind --model --data --sentence --sample --layer --output --overwrite",
        positional="kind",
    ),
    "distill": Command(
        summary="train the fastest student that scores nearly as well as a model",
        example="--model=runs/tickets --data=unlabelled.txt --eval_data=dev.csv --workdir=runs/small",
        usual_flags="--model --data --eval_data --max_loss --student --text --text_pair --label --train.minutes"
        " --workdir",
    ),
    "export": Command(
        summary="write a model in another library's format",
        example="--model=runs/tickets --format=hf --output=tickets-hf",
        usual_flags="--model --output --format --int8 --data --max_loss --head --matrix --overwrite",
    ),
    "demo": Command(
        summary="pretrain, fill masks and fine-tune, in about five minutes",
        example="--workdir=runs/demo",
        usual_flags="--steps --workdir --data_only",
    ),
}


def find_command(name: str) -> tuple[Callable[[Any], Any], type]:
    """Imports a command's module, and returns the command's function and the class of its config."""
    module = importlib.import_module(f"lmjax.commands.{name}")
    return getattr(module, name), getattr(module, f"{name.title()}Config")


def run(config: object) -> Any:
    """Does what the config's command does. Returns a dict, or an iterator if it prints one for each input."""
    for config_class in type(config).__mro__:  # The nearest class decides, since a `SweepConfig` is a `FinetuneConfig`.
        name = config_class.__name__.removesuffix("Config").lower()
        if name in COMMANDS:
            function, command_config_class = find_command(name)
            if config_class is command_config_class:
                return function(config)
    raise UserError(f"lmjax.run takes a command's config, not {config!r:.60}.")
