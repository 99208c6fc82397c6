"""RoBERTa (Liu et al., 2019)."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lmjax.common.errors import require
from lmjax.interop.hf.architectures import HfConfig
from lmjax.interop.hf.families.base import HfClass
from lmjax.interop.hf.families.bert import BLOCK_NAMES, EMBEDDING_NAMES, Bert
from lmjax.interop.hf.tensor_layout import TensorLayout
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tokenizers.published import ModelTokenizer


class Roberta(Bert):
    """BERT with other heads, and with positions that count from after the padding token's id.

    lmjax counts positions from 0, so its table lacks the rows before RoBERTa's first position.
    """

    model_type = "roberta"
    class_prefix = "Roberta"
    base_model_prefix = "roberta"
    tokenizer_class = "RobertaTokenizer"

    default_vocab_size = 50265

    base_model_names = {**EMBEDDING_NAMES, **BLOCK_NAMES}
    head_names = {
        "masked_lm/transform": "lm_head.dense",
        "masked_lm/norm": "lm_head.layer_norm",
        "masked_lm/table": "lm_head.decoder.weight",
        "masked_lm/bias": "lm_head.bias",
        "pooler": "classifier.dense",
    }
    classifier_names = {**Bert.classifier_names, "sequence_classification": "classifier.out_proj"}

    pretrained_classes = (HfClass("ForMaskedLM", ("masked_lm",)),)
    masked_lm_activation = "gelu"
    supports_multiple_choice = False

    def padding_id(self, hf_config: HfConfig) -> int:
        """Returns the id of the token to which transformers gives no position."""
        return hf_config.get("pad_token_id", 1)

    def first_position(self, hf_config: HfConfig) -> int:
        """Returns the row of transformers' table of positions that a text's first token reads."""
        return self.padding_id(hf_config) + 1

    def read_config(self, hf_config: HfConfig) -> dict[str, Any]:
        fields = super().read_config(hf_config)
        require(self.first_position(hf_config) >= 0, "pad_token_id is negative")
        fields["max_length"] -= self.first_position(hf_config)
        return fields

    def write_config(self, config: TransformerConfig, pad_token_id: int) -> HfConfig:
        hf_config = super().write_config(config, pad_token_id)
        hf_config["max_position_embeddings"] += self.first_position(hf_config)
        return hf_config

    def tensor_layout(self, param_path: str, config: TransformerConfig, hf_config: HfConfig) -> TensorLayout | None:
        layout = super().tensor_layout(param_path, config, hf_config)
        if layout and param_path == "encoder/embeddings/positions":
            return replace(layout, skipped_rows=self.first_position(hf_config))
        return layout

    def check_tokenizer(self, loaded: ModelTokenizer, hf_config: HfConfig, path: Path) -> None:
        pad_token_id = self.padding_id(hf_config)  # Texts must not hold this token.
        specials = loaded.tokenizer.specials
        (token,) = loaded.tokenizer.pieces([max(pad_token_id, 0)])
        require(
            pad_token_id in (-1, specials.pad, specials.unk) or token.startswith("[unused"),
            f"{path}: pad_token_id={pad_token_id} is the token {token!r}, and not the tokenizer's padding.",
        )
