"""The settings of a pretraining run, for a transformer, ELMo or word vectors."""

from dataclasses import field
from typing import Any

from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.models.elmo import ElmoConfig
from lmjax.models.static_encoder import VectorsConfig
from lmjax.models.transformer_config import TransformerConfig
from lmjax.pretraining.data_config import CorpusConfig, DataConfig
from lmjax.pretraining.objectives.bidirectional_lm import BidirectionalLMConfig
from lmjax.pretraining.objectives.causal_lm import CausalLMConfig
from lmjax.pretraining.objectives.custom import CustomObjective
from lmjax.pretraining.objectives.masked_lm import MaskedLMConfig
from lmjax.pretraining.objectives.replaced_token import ReplacedTokenConfig
from lmjax.pretraining.objectives.span_corruption import SpanCorruptionConfig
from lmjax.pretraining.objectives.vector_configs import GloveConfig, SpectralConfig, Word2VecConfig
from lmjax.tokenizers.training import TokenizerConfig
from lmjax.tokenizers.word_tokenizer import VocabularyConfig
from lmjax.training.config import TrainConfig
from lmjax.training.precision import DTypeName

_TransformerObjectiveConfig = (
    MaskedLMConfig | ReplacedTokenConfig | CausalLMConfig | SpanCorruptionConfig | CustomObjective
)

VectorsObjective = Word2VecConfig | GloveConfig | SpectralConfig

_SECTIONS: dict[Any, tuple[type, ...]] = {
    _TransformerObjectiveConfig: (DataConfig, TokenizerConfig, TransformerConfig),
    VectorsObjective: (CorpusConfig, VocabularyConfig, VectorsConfig),
    BidirectionalLMConfig: (DataConfig, VocabularyConfig, ElmoConfig),
}


@settings
class PretrainConfig:
    """Pretrains an encoder on raw text."""

    data: DataConfig | CorpusConfig = field(default_factory=DataConfig)
    tokenizer: TokenizerConfig | VocabularyConfig = field(default_factory=TokenizerConfig)
    model: TransformerConfig | ElmoConfig | VectorsConfig = field(default_factory=TransformerConfig)
    objective: _TransformerObjectiveConfig | BidirectionalLMConfig | VectorsObjective = field(
        default_factory=MaskedLMConfig
    )
    train: TrainConfig = field(default_factory=lambda: TrainConfig(epochs=1, learning_rate=1e-4))
    init: str | None = None
    """A model to go on from. It supplies the shape, the tokenizer and the weights; the config supplies the recipe."""
    dtype: DTypeName | None = None
    """The type of the matrix products; by default bfloat16 where the hardware is faster with it."""
    workdir: str | None = None
    """The run's folder; by default runs/ and the config's name."""

    def check(self) -> None:
        """Refuses sections that do not go together, and a run without a budget."""
        kinds = next((kinds for method, kinds in _SECTIONS.items() if isinstance(self.objective, method)), ())
        require(kinds, f"The config's objective is {self.objective!r:.60}. Derive your own from lmjax.CustomObjective.")
        for name, kind in zip(("data", "tokenizer", "model"), kinds, strict=True):
            fits = isinstance(getattr(self, name), kind)
            require(fits, f"With a {type(self.objective).__name__}, the config's `{name}` must be a {kind.__name__}.")
        if not isinstance(self.objective, SpectralConfig):
            require(self.train.has_budget, "Give a budget: `train.steps`, `train.epochs` or `train.minutes`.")
            require(self.train.learning_rate, "`train.learning_rate` is missing.")
