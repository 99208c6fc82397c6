"""The kinds of encoder. Each maps `Inputs` to a list of hidden states, one for each layer."""

from jax.typing import DTypeLike

from lmjax.common.arrays import Params
from lmjax.models import lora
from lmjax.models.elmo import Elmo, ElmoConfig
from lmjax.models.static_encoder import StaticEmbedderConfig, StaticEncoder, VectorsConfig
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.vocabulary_subset import merge_rows

Encoder = Transformer | StaticEncoder | Elmo
EncoderConfig = TransformerConfig | VectorsConfig | ElmoConfig
"""Each of these configs has the members below, so that no caller needs to test which one it holds.

- `noun` is what error messages call the encoder.
- `is_contextual` says whether a token's vector depends on the tokens around it. It does not in word vectors, nor in a
  static embedder, whose `StaticEmbedderConfig` is a `VectorsConfig` of subwords.
- `reads_words` says whether its tokens are whole words, and not subwords.
- `is_feature_extractor` says whether it is made to be frozen, with a mix of its layers joined to word vectors.
- `supports_lora` and `uses_attention` are true for a transformer.
- `layers`, `causal`, `token_types`, `family`, `with_dropout` and `without_decoder` are as in `TransformerConfig`.
"""

ENCODER_CONFIGS: dict[str, type[EncoderConfig]] = {
    "transformer": TransformerConfig,
    "static_embedder": StaticEmbedderConfig,
    "vectors": VectorsConfig,
    "elmo": ElmoConfig,
}
"""The config classes, by the name that a saved model stores. A subclass stands before its base."""


def is_word_vectors(config: EncoderConfig) -> bool:
    """Returns whether the encoder is a table of whole words' vectors, and so neither ELMo nor a static embedder."""
    return config.reads_words and not config.is_contextual


def make_encoder(config: EncoderConfig, dtype: DTypeLike, vocab_size: int) -> Encoder:
    """Returns the Flax module that the config describes."""
    if isinstance(config, VectorsConfig):
        return StaticEncoder(config, dtype, vocab_size)
    if isinstance(config, ElmoConfig):
        return Elmo(config, dtype, vocab_size)
    return Transformer(config, dtype, vocab_size)


def merge_trained_weights(weights: Params) -> Params:
    """Merges LoRA's adapters and the trained token embeddings, which fine-tuning keeps apart, into a plain model."""
    return merge_rows(lora.merge_adapters(weights))
