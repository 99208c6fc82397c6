"""Scales `fast_tiny`'s learning rates to another transformer, whose config leaves them unset.

They grow with the square root of the tokens in a batch, and shrink with the square root of the width times the depth.
`scripts/learning_rates.py` compares the result with other rates.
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


def scaled_learning_rates(model_config: TransformerConfig, batch_tokens: int) -> dict[str, float]:
    """Returns Muon's and AdamW's peak rates, by the names of their fields in `TrainConfig`."""
    batch_ratio = batch_tokens / _TUNED_BATCH_TOKENS
    width_ratio = model_config.width / _TUNED_WIDTH
    depth_ratio = (model_config.layers + model_config.decoder_layers) / _TUNED_LAYERS
    factor = math.sqrt(batch_ratio / (width_ratio * depth_ratio))
    factor = min(factor, 1.0)  # Beyond some size, a larger batch allows no higher rate.
    return {name: factor * rate for name, rate in _TUNED_RATES.items()}


def fill_learning_rates(
    config: PretrainConfig,
    model_config: TransformerConfig | None = None,
    stored_settings: Mapping[str, Any] | None = None,
) -> PretrainConfig:
    """Returns the config with a value for each unset learning rate of a transformer.

    Pass `model_config` if `init` supplies the architecture. A resumed run takes each unset learning rate from its
    `stored_settings`.
    """
    if not config.can_scale_learning_rates:
        return config
    assert isinstance(config.model, TransformerConfig) and isinstance(config.data, DataConfig)
    rates = scaled_learning_rates(model_config or config.model, config.train.batch * config.data.length)
    filled: dict[str, Any] = {}
    for name, rate in rates.items():
        if getattr(config.train, name) is None:
            filled[name] = (stored_settings or {}).get(f"train.{name}") or rate
    return replace(config, train=replace(config.train, **filled))
