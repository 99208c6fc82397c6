"""A short run of each family's smallest preset, from raw text to a saved model. Its loss must fall."""

import json
import logging
import shutil
import tempfile
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from benchmarks.settings import start_jax

import lmjax
from accelerator_parts.kernels import require_fused
from accelerator_parts.sizes import sized_preset
from accelerator_parts.text import write_corpus

_TINY_ELMO = {
    "model.filters": (8,),
    "model.filter_widths": (3,),
    "model.layers": 1,
    "model.projection": 8,
    "model.cells": 16,
}


def short_run(preset: str, device: str, folder: Path) -> Any:
    """Returns the preset's config for 60 steps on generated text, with all its files in the folder."""
    changes = {
        "data.train": str(write_corpus(folder)),
        "data.cache": str(folder / "cache"),
        "workdir": str(folder / "run"),
        "train.steps": 60,
        "train.threads": 1,
    }
    if preset in ("cbow", "skipgram"):
        return lmjax.preset(preset, changes | {"objective.backend": "flax", "objective.subsample": 0.0})
    changes |= {"data.eval_rows": 8, "data.final_length": None, "train.batch_size": 8}
    if preset == "elmo_tiny":
        changes |= {"objective.samples": 16}
        return lmjax.preset(preset, changes | (_TINY_ELMO if device == "cpu" else {}))
    if preset == "translation_tiny":  # It learns to copy each line.
        changes |= {"data.train_target": str(shutil.copy(changes["data.train"], folder / "target.txt"))}
    if device == "cpu":
        changes |= {"data.length": 32, "train.learning_rate": 0.02}
        if preset in ("t5_tiny", "translation_tiny"):
            changes |= {"model.decoder_layers": 1}
    if isinstance(lmjax.preset(preset).objective, lmjax.MaskedLMConfig):
        changes |= {"objective.unigram_bias": False}  # it would leave nothing that can be learned in so few steps
    # Spectral first embeddings are computed on the host, by kernels that take long to compile.
    return sized_preset(preset, device, changes | {"model.vector_start": 0.0})


def check(device: str, preset: str) -> dict[str, Any]:
    """Pretrains the preset briefly, and returns its first and last loss."""
    start_jax(device)
    log = BufferingHandler(capacity=1000)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("lmjax").addHandler(log)
    logging.getLogger("lmjax").setLevel(logging.INFO)
    with tempfile.TemporaryDirectory() as folder:
        config = short_run(preset, device, Path(folder))
        lmjax.run(config)
        records = map(json.loads, Path(config.workdir, "metrics.jsonl").read_text().splitlines())
    first_loss, *_, last_loss = (record["train_loss"] for record in records if "train_loss" in record)

    result = {"first_loss": first_loss, "last_loss": last_loss}
    can_fuse = isinstance(config.model, lmjax.TransformerConfig) and config.model.positions != "relative"
    if device == "cuda" and can_fuse:
        result |= require_fused(_logged_attention(log))
    # ELECTRA starts at the best constant answer and stays near it for long, so its loss only has to stay near.
    highest = 1.25 * first_loss if preset == "electra_tiny" else first_loss
    if not last_loss < highest:
        result["error"] = f"The loss went from {first_loss:.3g} to {last_loss:.3g}."
    return result


def _logged_attention(log: BufferingHandler) -> str:
    for record in log.buffer:
        if (message := record.getMessage()).startswith("Attention: "):
            return message.removeprefix("Attention: ").removesuffix(".")
    return "not logged"
