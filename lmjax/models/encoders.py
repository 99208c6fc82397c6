"""The kinds of encoder. Each maps `Inputs` to a list of layers, and its config gives `width` and `max_length`."""

from jax.typing import DTypeLike

from lmjax.common.arrays import Params
from lmjax.models import lora
from lmjax.models.elmo import Elmo, ElmoConfig
from lmjax.models.static_encoder import StaticEncoder, VectorsConfig
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.vocabulary_subset import merge_rows

Encoder = Transformer | StaticEncoder | Elmo
EncoderConfig = TransformerConfig | VectorsConfig | ElmoConfig

ENCODER_CONFIGS: dict[str, type[EncoderConfig]] = {
    "transformer": TransformerConfig,
    "vectors": VectorsConfig,
    "elmo": ElmoConfig,
}
"""By the name that a saved model gives."""
NOUNS = {TransformerConfig: "a transformer", VectorsConfig: "word vectors", ElmoConfig: "an ELMo encoder"}


def make_encoder(config: EncoderConfig, dtype: DTypeLike, vocab_size: int) -> Encoder:
    if isinstance(config, VectorsConfig):
        return StaticEncoder(config, dtype, vocab_size)
    if isinstance(config, ElmoConfig):
        return Elmo(config, dtype, vocab_size)
    return Transformer(config, dtype, vocab_size)


def merge_trained_weights(weights: Params) -> Params:
    """The weights as a saved model has them, from those that fine-tuning keeps apart."""
    return merge_rows(lora.merge_adapters(weights))
