"""Loads the model that a fine-tuning run starts from, and any word vectors that are set beside it."""

from dataclasses import dataclass

from lmjax.common.errors import require
from lmjax.finetuning.checks import check_encoder_settings
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.plan import RANDOM_VECTOR_WIDTH
from lmjax.finetuning.summaries import ModelSummary
from lmjax.finetuning.vocabulary import empty_word_vectors
from lmjax.inference.loading import load_model
from lmjax.inference.model import Model
from lmjax.models.encoder_config import is_word_vectors


@dataclass(frozen=True)
class SourceModel:
    """What the settings `model` and `vectors` name."""

    model: Model
    """Without a `model`, this is a table of word vectors that has no words yet."""
    vectors: Model | None = None

    @property
    def summary(self) -> ModelSummary:
        """What the plan needs to know of the model."""
        vectors_width = self.vectors.config.width if self.vectors else None
        return ModelSummary(self.model.description, frozenset(self.model.weights), vectors_width)


def load_source_model(config: FinetuneConfig) -> SourceModel:
    """Loads `model` and `vectors`, and refuses the settings that do not suit them."""
    model = _load_encoder(config)
    check_encoder_settings(config, model.config)
    if not config.vectors:
        return SourceModel(model)
    vectors = load_model(config.vectors, "vectors")
    require(
        is_word_vectors(vectors.config), f"`vectors={config.vectors}` holds {vectors.config.noun}. Give word vectors."
    )
    return SourceModel(model, vectors)


def _load_encoder(config: FinetuneConfig) -> Model:
    if config.model:
        return load_model(config.model, "model")
    require(
        config.readout.kind,
        "`model` is missing. Give a workdir, a model's folder, a hub name or a file of word vectors;"
        " or a baseline, such as `config=bilstm`.",
    )
    require(config.vector_width != 0, "`vector_width` must be positive, unless `model` is ELMo.")
    return empty_word_vectors(config.vector_width or RANDOM_VECTOR_WIDTH)
