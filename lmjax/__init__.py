"""Pretrain language representations in JAX and transfer them to tasks. `docs/api.md` describes these names."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lmjax.commands.api import *  # noqa: F403

__version__ = "0.1.0"
__all__ = [  # noqa: F405
    "BidirectionalLMConfig",
    "CausalLMConfig",
    "CorpusConfig",
    "CustomObjective",
    "CustomTask",
    "DataConfig",
    "DemoConfig",
    "ElmoConfig",
    "EmbedConfig",
    "Encoded",
    "EvaluateConfig",
    "ExportConfig",
    "FinetuneConfig",
    "GenerateConfig",
    "GloveConfig",
    "Inputs",
    "InspectConfig",
    "MaskedLMConfig",
    "Model",
    "NeighborsConfig",
    "PlanConfig",
    "PredictConfig",
    "PrepareConfig",
    "PretrainConfig",
    "ProbeConfig",
    "ReadoutConfig",
    "ReplacedTokenConfig",
    "RunError",
    "SpanCorruptionConfig",
    "SpectralConfig",
    "Stopped",
    "SweepConfig",
    "TokenizerConfig",
    "TrainConfig",
    "TransformerConfig",
    "UserError",
    "VectorsConfig",
    "VocabularyConfig",
    "Word2VecConfig",
    "WordVectors",
    "limited",
    "load",
    "override",
    "preset",
    "run",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `lmjax --help` does not wait for JAX."""
    if name not in __all__:
        raise AttributeError(f"module 'lmjax' has no attribute {name!r}")
    return getattr(importlib.import_module("lmjax.commands.api"), name)


def __dir__() -> list[str]:
    return __all__
