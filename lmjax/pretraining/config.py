"""The settings of a pretraining run, for a transformer, ELMo, CoVe or word vectors."""

from dataclasses import field

from lmjax.common.arrays import DTypeName
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.models.cove_config import CoveConfig
from lmjax.models.elmo_config import ElmoConfig
from lmjax.models.static_config import VectorsConfig
from lmjax.models.transformer_config import TransformerConfig
from lmjax.pretraining.data_config import CorpusConfig, DataConfig
from lmjax.pretraining.objectives.bidirectional_lm import BidirectionalLMConfig
from lmjax.pretraining.objectives.causal_lm import CausalLMConfig
from lmjax.pretraining.objectives.cove import CoveTranslationConfig
from lmjax.pretraining.objectives.custom import CustomObjective
from lmjax.pretraining.objectives.glove import GloveConfig
from lmjax.pretraining.objectives.masked_lm import MaskedLMConfig
from lmjax.pretraining.objectives.replaced_token import ReplacedTokenConfig
from lmjax.pretraining.objectives.span_corruption import SpanCorruptionConfig
from lmjax.pretraining.objectives.spectral import SpectralConfig
from lmjax.pretraining.objectives.translation import TranslationConfig
from lmjax.pretraining.objectives.word2vec import Word2VecConfig
from lmjax.tokenizers.training import TokenizerConfig
from lmjax.tokenizers.word_tokenizer import VocabularyConfig
from lmjax.training.config import TrainConfig

AnyObjectiveConfig = (
    MaskedLMConfig
    | ReplacedTokenConfig
    | CausalLMConfig
    | SpanCorruptionConfig
    | TranslationConfig
    | CustomObjective
    | BidirectionalLMConfig
    | CoveTranslationConfig
    | Word2VecConfig
    | GloveConfig
    | SpectralConfig
)
"""Every objective. A new one is a file in `objectives/`, and a line here."""


@settings
class PretrainConfig:
    """Pretrains an encoder on raw text, or trains a translator on parallel text."""

    data: DataConfig | CorpusConfig = field(default_factory=DataConfig)
    tokenizer: TokenizerConfig | VocabularyConfig = field(default_factory=TokenizerConfig)
    model: TransformerConfig | ElmoConfig | CoveConfig | VectorsConfig = field(default_factory=TransformerConfig)
    objective: AnyObjectiveConfig = field(default_factory=MaskedLMConfig)
    train: TrainConfig = field(default_factory=lambda: TrainConfig(epochs=1, learning_rate=1e-4))
    init: str | None = None
    """A model to go on from. It supplies the shape, the tokenizer and the weights; the config supplies the recipe."""
    dtype: DTypeName | None = None
    """The type of the matrix products; by default bfloat16 where the hardware is faster with it."""
    workdir: str | None = None
    """The run's folder; by default runs/ and the config's name."""

    @property
    def run_folder(self) -> str:
        """The `workdir`, or its default for a config that came from no file."""
        return self.workdir or "runs/pretrain"

    @property
    def can_scale_learning_rates(self) -> bool:
        """Whether unset learning rates are scaled from `fast_tiny`'s, which suit a transformer with Muon."""
        # A preset that leaves Muon's rate unset, such as `fast_base`, must also run with another optimizer.
        is_muon_recipe = self.train.optimizer == "muon" or self.train.muon_learning_rate is None
        return isinstance(self.model, TransformerConfig) and is_muon_recipe

    def check(self) -> None:
        """Raises a `UserError` if the sections do not go together, or if the run has no budget."""
        for name, section_type in self.objective.SECTION_TYPES.items():
            require(
                isinstance(getattr(self, name), section_type),
                f"With a {type(self.objective).__name__}, the config's `{name}` must be a {section_type.__name__}.",
            )
        if self.objective.USES_TRAINER:
            require(self.train.has_budget, "Give a budget: `train.steps`, `train.epochs` or `train.minutes`.")
            require(self.train.learning_rate or self.can_scale_learning_rates, "`train.learning_rate` is missing.")
