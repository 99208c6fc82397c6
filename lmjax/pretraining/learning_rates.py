"""The rule that gives a transformer's learning rates from its width, its depth and its batch, if they are unset.

It scales the rates that were tuned for `fast_tiny`. `scripts/learning_rates.py` compares it with other rates.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lmjax.models.transformer_config import TransformerConfig
from lmjax.pretraining.config import PretrainConfig
from lmjax.pretraining.data_config import DataConfig

_TUNED_RATES = {"muon_learning_rate": 0.02, "learning_rate": 3e-3}
_TUNED_WIDTH = 128
_TUNED_LAYERS = 2
_TUNED_BATCH_TOKENS = 4096


def rates_by_rule(shape: TransformerConfig, batch_tokens: int) -> dict[str, float]:
    """Returns Muon's and AdamW's peak rates, by the names of their fields in `TrainConfig`."""
    batch_ratio = batch_tokens / _TUNED_BATCH_TOKENS
    width_ratio = shape.width / _TUNED_WIDTH
    depth_ratio = (shape.layers + shape.decoder_layers) / _TUNED_LAYERS
    factor = math.sqrt(batch_ratio / (width_ratio * depth_ratio))
    return {name: factor * rate for name, rate in _TUNED_RATES.items()}


def fill_learning_rates(
    config: PretrainConfig, shape: TransformerConfig | None = None, stored_settings: Mapping[str, Any] | None = None
) -> PretrainConfig:
    """Returns the config with a value for each unset rate of a transformer. By default `shape` is the config's own.

    `stored_settings` are those of a run that is being resumed. It keeps its rates, whichever rule gave them.
    """
    if not config.has_rate_rule:
        return config
    assert isinstance(config.model, TransformerConfig) and isinstance(config.data, DataConfig)
    rates = rates_by_rule(shape or config.model, config.train.batch * config.data.length)
    filled = {}
    for name, rate in rates.items():
        if getattr(config.train, name) is None:
            filled[name] = (stored_settings or {}).get(f"train.{name}") or rate
    return replace(config, train=replace(config.train, **filled))
