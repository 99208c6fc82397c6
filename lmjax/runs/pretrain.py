"""Pretraining: from a config and raw text to a saved model."""

from typing import Any

from lmjax.objectives.language_model import LanguageModelConfig
from lmjax.runs.pretrain_config import PretrainConfig, TransformerObjective
from lmjax.runs.pretrain_elmo import pretrain_elmo
from lmjax.runs.pretrain_transformer import pretrain_transformer
from lmjax.runs.pretrain_vectors import pretrain_vectors


def pretrain(config: PretrainConfig) -> dict[str, Any]:
    """Starts or resumes the run, and gives its result."""
    config.check()
    if isinstance(config.objective, TransformerObjective):
        return pretrain_transformer(config)
    return pretrain_elmo(config) if isinstance(config.objective, LanguageModelConfig) else pretrain_vectors(config)
