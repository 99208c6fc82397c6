"""The configs of the kinds of encoder. Unlike the encoders themselves, they are imported without JAX."""

from typing import Literal

from lmjax.models.cove_config import CoveConfig
from lmjax.models.elmo_config import ElmoConfig
from lmjax.models.static_config import StaticEmbedderConfig, VectorsConfig
from lmjax.models.transformer_config import TransformerConfig

Pooling = Literal["mean", "cls", "last", "pooler", "relu_pooler", "gelu_pooler", "max", "sum"]
"""The mean of a text's tokens, its first or its last token, a pooler over the first, or their maximum or sum."""

EncoderConfig = TransformerConfig | VectorsConfig | ElmoConfig | CoveConfig
"""Each of these configs has the members below, so that no caller needs to test which one it holds.

- `noun` is what error messages call the encoder.
- `is_contextual` says whether a token's vector depends on the tokens around it. It does not in word vectors, nor in a
  static embedder, whose `StaticEmbedderConfig` is a `VectorsConfig` of subwords.
- `reads_words` says whether its tokens are whole words, and not subwords.
- `is_feature_extractor` says whether it is made to be frozen, with a mix of its layers joined to word vectors.
  ELMo and CoVe are.
- `word_width` says how many of the last features of a token's vector are a plain word vector. CoVe has its own there.
- `supports_lora` and `uses_attention` are true for a transformer.
- `layers`, `causal`, `token_types`, `family`, `with_dropout` and `without_decoder` are as in `TransformerConfig`.
"""

ENCODER_CONFIGS: dict[str, type[EncoderConfig]] = {
    "transformer": TransformerConfig,
    "static_embedder": StaticEmbedderConfig,
    "vectors": VectorsConfig,
    "elmo": ElmoConfig,
    "cove": CoveConfig,
}
"""The config classes, by the name that a saved model stores. A subclass stands before its base."""


def is_word_vectors(config: EncoderConfig) -> bool:
    """Returns whether the encoder is a table of whole words' vectors, and so neither contextual nor of subwords."""
    return config.reads_words and not config.is_contextual


def takes_word_vectors(config: EncoderConfig) -> bool:
    """Returns whether fine-tuning sets a table of word vectors beside the encoder: ELMo, but not CoVe with its own."""
    return config.is_feature_extractor and not config.word_width
