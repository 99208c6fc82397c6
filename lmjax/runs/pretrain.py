"""Pretraining: from a config and raw text to a saved model."""

from typing import Any, Protocol

from lmjax.objectives.language_model import BidirectionalLMConfig
from lmjax.runs import pretrain_elmo, pretrain_transformer
from lmjax.runs.corpus import Text
from lmjax.runs.pretrain_config import PretrainConfig, TransformerObjective
from lmjax.text.tokenizer import Tokenizer
from lmjax.training import hosts
from lmjax.training.devices import DTypeName


class Method(Protocol):
    """What each kind of pretraining's module has."""

    def pretrain(self, config: Any) -> dict[str, Any]: ...

    def tokenizers(self, config: Any) -> list[tuple[Text, Tokenizer]]:
        """Each text that the run reads, with what tokenizes it."""

    def rehearsal(self, config: Any, dtype: DTypeName, devices: int) -> Any:
        """The run's objective on random text, for plans and benchmarks."""


def method_of(config: PretrainConfig) -> Method:
    if isinstance(config.objective, TransformerObjective):
        return pretrain_transformer
    if isinstance(config.objective, BidirectionalLMConfig):
        return pretrain_elmo
    from lmjax.runs import pretrain_vectors  # which imports numba

    return pretrain_vectors


def pretrain(config: PretrainConfig) -> dict[str, Any]:
    """Starts or resumes the run, and gives its result."""
    config.check()
    hosts.join(config.train)
    return method_of(config).pretrain(config)
