"""Pretraining: from a config and raw text to a saved model."""

from typing import Any, Protocol

from lmjax.pretraining.config import PretrainConfig, TransformerObjective
from lmjax.pretraining.corpus import Text
from lmjax.pretraining.objectives.bidirectional_lm import BidirectionalLMConfig
from lmjax.pretraining.recipes import elmo, transformer
from lmjax.tokenizers.tokenizer import Tokenizer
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
        return transformer
    if isinstance(config.objective, BidirectionalLMConfig):
        return elmo
    from lmjax.pretraining.recipes import word_vectors  # which imports numba

    return word_vectors


def pretrain(config: PretrainConfig) -> dict[str, Any]:
    """Starts or resumes the run, and gives its result."""
    config.check()
    hosts.join(config.train)
    return method_of(config).pretrain(config)
