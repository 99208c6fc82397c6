"""Pretraining: from a config and raw text to a saved model."""

from typing import Any, Protocol

from lmjax.pretraining.config import PretrainConfig, _TransformerObjectiveConfig
from lmjax.pretraining.objectives.bidirectional_lm import BidirectionalLMConfig
from lmjax.pretraining.recipes import elmo, transformer
from lmjax.pretraining.text_corpus import TextCorpus
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.training.precision import DTypeName


class Method(Protocol):
    """What each kind of pretraining's module has."""

    def pretrain(self, config: Any) -> dict[str, Any]: ...

    def tokenizers(self, config: Any) -> list[tuple[TextCorpus, Tokenizer]]:
        """Each text that the run reads, with what tokenizes it."""

    def rehearsal(self, config: Any, dtype: DTypeName, devices: int) -> Any:
        """The run's objective on random text, for plans and benchmarks."""


def recipe_for(config: PretrainConfig) -> Method:
    if isinstance(config.objective, _TransformerObjectiveConfig):
        return transformer
    if isinstance(config.objective, BidirectionalLMConfig):
        return elmo
    from lmjax.pretraining.recipes import word_vectors  # which imports numba

    return word_vectors


def abstract_objective(config: PretrainConfig, dtype: DTypeName, devices: int) -> Any:
    """Returns the run's objective on random text, for compiling or timing a step without reading the corpus."""
    return recipe_for(config).rehearsal(config, dtype, devices)
