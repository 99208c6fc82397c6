"""MPNet (Song et al., 2020)."""

from lmjax.common.arrays import Params
from lmjax.common.errors import require
from lmjax.interop.hf.architectures import HfConfig
from lmjax.interop.hf.families.base import block_names
from lmjax.interop.hf.families.bert import EMBEDDING_NAMES
from lmjax.interop.hf.families.roberta import Roberta
from lmjax.models.encoder_config import Pooling
from lmjax.tokenizers.tokenizer import Tokenizer

_PADDING_ID = 1
"""transformers takes the token with this id for padding, whatever pad_token_id says."""


class MPNet(Roberta):
    """RoBERTa without token types, and with T5's relative position bias besides its learned positions."""

    model_type = "mpnet"
    class_prefix = "MPNet"
    base_model_prefix = "mpnet"
    tokenizer_class = "MPNetTokenizer"

    default_vocab_size = 30527
    config_keys = {field: key for field, key in Roberta.config_keys.items() if field != "token_types"}
    fixed_fields = {"positions": "learned_and_relative", "token_types": 0}
    fixed_keys = {"relative_attention_num_buckets": 32}  # transformers uses 32 buckets, however long the table is.
    head_dropout_keys = {}

    base_model_names = {
        **EMBEDDING_NAMES,
        "encoder/distances": "encoder.relative_attention_bias.weight",
        **block_names(
            "encoder",
            "encoder.layer.{n}",
            query="attention.attn.q",
            key="attention.attn.k",
            value="attention.attn.v",
            output="attention.attn.o",
            attention_norm="attention.LayerNorm",
            up="intermediate.dense",
            down="output.dense",
            feed_forward_norm="output.LayerNorm",
        ),
    }

    def padding_id(self, hf_config: HfConfig) -> int:
        return _PADDING_ID

    def prepare_export(
        self, hf_config: HfConfig, params: Params, tokenizer: Tokenizer, pooling: Pooling | None
    ) -> None:
        require(
            tokenizer.specials.pad == _PADDING_ID,
            f"MPNet needs a tokenizer whose padding has the id {_PADDING_ID}, and this one's has"
            f" {tokenizer.specials.pad}. Pretrain with an MPNet's tokenizer as `tokenizer.path`.",
        )
