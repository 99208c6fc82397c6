"""Every part that a transformer's weights may have, short of a task's head."""

import numpy as np

from lmjax.common.arrays import Inputs, Params
from lmjax.models.language_model import GenerativeLM
from lmjax.models.pretraining_heads import Discriminator, MaskedLanguageModel, PredictionHeadTransform
from lmjax.models.sentence_embedding import EmbedderConfig, EmbeddingLayers
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.weights import ParameterSpec


def pretrained_shapes(config: TransformerConfig, vocab_size: int) -> Params:
    blank, columns, vector = Inputs.blank(), np.zeros((1, 1), np.int32), np.zeros((1, config.width), np.float32)
    if config.is_generative:
        return ParameterSpec(
            GenerativeLM(config, vocab_size=vocab_size), blank, None if config.causal else blank
        ).shapes
    shapes = ParameterSpec(MaskedLanguageModel(config, vocab_size=vocab_size), blank, columns, columns).shapes
    heads = {"discriminator": Discriminator(config), "neck": PredictionHeadTransform(config)}
    return shapes | {part: ParameterSpec(module, vector).shapes for part, module in heads.items()}


def embedding_shapes(embedding: EmbedderConfig, encoder_width: int) -> Params:
    """Gives the shapes of the part `embedding`: a sentence embedder's dense layers and norms."""
    pooled = np.zeros((1, embedding.widths(encoder_width)[0]), np.float32)
    return ParameterSpec(EmbeddingLayers(embedding), pooled).shapes
