"""Settings that shrink any example to a few seconds. Every page gets the same shapes, to share compiled programs."""

import lmjax
from tests.docs.pages import flag_value
from tests.support import flags

_TWO_STEPS = {"train.steps": 2, "train.batch_size": 8}
_ROWS = {"data.length": 32, "data.final_length": None, "data.eval_rows": 8}
_TRANSFORMER = {
    "model.layers": 1,
    "model.width": 16,
    "model.heads": 2,
    "model.feed_forward": 16,
    "model.max_length": 64,
    "tokenizer.vocab_size": 100,  # Every stand-in corpus fills it, so the embeddings always have one shape.
}
_ELMO = {"model.filters": 8, "model.filter_widths": 2, "model.projection": 8, "model.cells": 8, "model.layers": 1}
_COVE = {"model.hidden": 4, "model.layers": 1, "objective.decoder_layers": 1, "objective.decoder_width": 32}
_TRANSLATOR = {"model.decoder_layers": 1, "tokenizer.vocab_size": 300}  # Byte-level BPE starts from 256 entries.
_ONE_POINT_GRID = {"batch_sizes": 8, "learning_rates": 1e-4, "epochs": 1, "seeds": 0}
_BUDGET_FLAGS = ("--train.steps=", "--train.epochs=", "--train.minutes=")


def tiny_settings(config):
    """Returns the changes, by dotted name, that make the config's command quick."""
    if isinstance(config, lmjax.SweepConfig):
        return _ONE_POINT_GRID
    if isinstance(config, lmjax.FinetuneConfig | lmjax.DistillConfig):
        return _TWO_STEPS
    if isinstance(config, lmjax.DemoConfig):
        return {"steps": 2}
    if not isinstance(config, lmjax.PretrainConfig):
        return {}
    if isinstance(config.model, lmjax.VectorsConfig):
        return {"train.epochs": 1}
    if isinstance(config.model, lmjax.ElmoConfig):
        return _TWO_STEPS | _ELMO
    if isinstance(config.model, lmjax.CoveConfig):
        return _TWO_STEPS | _COVE
    if isinstance(config.objective, lmjax.TranslationConfig):
        return _TWO_STEPS | _ROWS | _TRANSFORMER | _TRANSLATOR
    if config.init:
        return _TWO_STEPS | _ROWS
    return _TWO_STEPS | _ROWS | _TRANSFORMER


def shrink_config(config):
    """Returns a tiny copy of a config."""
    changes = dict(tiny_settings(config))
    for name in ("model.filters", "model.filter_widths", *_ONE_POINT_GRID):
        if name in changes:
            changes[name] = (changes[name],)  # These fields are tuples.
    return lmjax.override(config, changes)


def shrink_command(arguments):
    """Returns lmjax's arguments with a tiny budget in place of their own. A flag given twice keeps its later value."""
    if any(word.startswith("--help") or word == "--version" for word in arguments):
        return arguments
    config = getattr(lmjax, f"{arguments[0].title()}Config")()
    if preset := flag_value(arguments, "config"):
        config = lmjax.preset(preset)
    if init := flag_value(arguments, "init"):
        config = lmjax.override(config, {"init": init})
    without_budget = [word for word in arguments if not word.startswith(_BUDGET_FLAGS)]
    return without_budget + flags(tiny_settings(config))
