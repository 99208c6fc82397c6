"""The activation that sentence-transformers' CrossEncoder applies to a model's outputs."""

from pathlib import Path
from typing import Any

from lmjax.interop.sentence_transformers.modules import TORCH_ACTIVATIONS, read_activation
from lmjax.interop.sentence_transformers.pipeline import Pipeline
from lmjax.interop.strict_settings import StrictSettings
from lmjax.io.model_files import read_json
from lmjax.models.embedder_config import Activation

_OLD_KEY = "sbert_ce_default_activation_function"
_NEW_KEY = "sentence_transformers"


def read_output_activation(config_path: Path, pipeline: Pipeline, num_outputs: int) -> Activation | None:
    """Returns the stated activation, or else CrossEncoder's default. It is None if no file marks a cross-encoder.

    Versions 2 and 3 state it under one key of config.json, 4 and 5 under another, and later ones in their own file.
    """
    if pipeline.activation:
        return pipeline.activation
    config = read_json(config_path)
    settings = StrictSettings(config.get(_NEW_KEY) or {}, f"{config_path}, {_NEW_KEY}")
    settings.ignore("version")
    stated = {"activation_fn": settings.take("activation_fn", str), _OLD_KEY: config.get(_OLD_KEY)}
    settings.refuse_others()
    for key, name in stated.items():
        if name is not None:
            return read_activation(name, key, config_path)
    if not (pipeline.is_cross_encoder or _OLD_KEY in config or _NEW_KEY in config):
        return None
    return "sigmoid" if num_outputs == 1 else "identity"


def activation_settings(activation: Activation) -> dict[str, Any]:
    """Returns the entries of config.json from which every version of CrossEncoder reads that activation."""
    name = TORCH_ACTIVATIONS[activation]
    return {_OLD_KEY: name, _NEW_KEY: {"activation_fn": name}}
