"""The kinds of encoder. Each maps `Inputs` to a list of hidden states, one for each layer."""

from jax.typing import DTypeLike

from lmjax.common.arrays import Params
from lmjax.models import lora
from lmjax.models.cove import Cove
from lmjax.models.cove_config import CoveConfig
from lmjax.models.elmo import Elmo
from lmjax.models.elmo_config import ElmoConfig
from lmjax.models.encoder_config import EncoderConfig
from lmjax.models.static_config import VectorsConfig
from lmjax.models.static_encoder import StaticEncoder
from lmjax.models.transformer import Transformer
from lmjax.models.vocabulary_subset import merge_rows

Encoder = Transformer | StaticEncoder | Elmo | Cove


def make_encoder(config: EncoderConfig, dtype: DTypeLike, vocab_size: int) -> Encoder:
    """Returns the Flax module that the config describes."""
    if isinstance(config, VectorsConfig):
        return StaticEncoder(config, dtype, vocab_size)
    if isinstance(config, ElmoConfig):
        return Elmo(config, dtype, vocab_size)
    if isinstance(config, CoveConfig):
        return Cove(config, dtype, vocab_size)
    return Transformer(config, dtype, vocab_size)


def merge_trained_weights(weights: Params) -> Params:
    """Merges LoRA's adapters and the trained token embeddings, which fine-tuning keeps apart, into a plain model."""
    return merge_rows(lora.merge_adapters(weights))
