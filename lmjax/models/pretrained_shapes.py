"""The shapes that a published model's weights must have, against which a loaded file is checked."""

import numpy as np

from lmjax.common.arrays import Inputs, Params
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.models.language_model import GenerativeLM
from lmjax.models.pretraining_heads import Discriminator, MaskedLanguageModel, PredictionHeadTransform
from lmjax.models.sentence_embedding import EmbeddingLayers
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.weights import ParameterSpec


def pretrained_shapes(config: TransformerConfig, vocab_size: int) -> Params:
    """Returns the shapes of a transformer and of every pretraining head that it may have."""
    inputs = Inputs.blank()
    if config.causal:
        return ParameterSpec(GenerativeLM(config, vocab_size=vocab_size), inputs).shapes
    if config.decoder_layers:
        return ParameterSpec(GenerativeLM(config, vocab_size=vocab_size), inputs, inputs).shapes

    columns = np.zeros((1, 1), np.int32)
    vector = np.zeros((1, config.width), np.float32)
    return {
        **ParameterSpec(MaskedLanguageModel(config, vocab_size=vocab_size), inputs, columns, columns).shapes,
        "discriminator": ParameterSpec(Discriminator(config), vector).shapes,
        "neck": ParameterSpec(PredictionHeadTransform(config), vector).shapes,  # ModernBERT's layer before a head
    }


def embedding_shapes(embedder: EmbedderConfig, encoder_width: int) -> Params:
    """Returns the shapes of a sentence embedder's dense layers and norms."""
    pooled = np.zeros((1, embedder.widths(encoder_width)[0]), np.float32)
    return ParameterSpec(EmbeddingLayers(embedder), pooled).shapes
