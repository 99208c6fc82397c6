"""The base class of the families in which each token sees only those before it."""

from pathlib import Path

import numpy as np

from lmjax.common.errors import require
from lmjax.interop.hf.architectures import HfConfig, head_type_of
from lmjax.interop.hf.families.base import Family
from lmjax.interop.hf.tensor_layout import Tensors
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tokenizers.published import ModelTokenizer


class CausalFamily(Family):
    """A causal transformer. Its sequence classifier is a layer without a bias, named score, on a text's last token."""

    head_names = {"output": "lm_head"}
    default_pooling = "last"

    def required_values(self, hf_config: HfConfig) -> HfConfig:
        required = super().required_values(hf_config)
        required["is_causal"] = True
        del required["is_decoder"]  # The model is causal whatever this says.
        return required

    def prepare_import(self, config: TransformerConfig, hf_config: HfConfig, tensors: Tensors) -> TransformerConfig:
        if head_type_of(hf_config) == "sequence_classification" and "score.weight" in tensors:
            tensors.setdefault("score.bias", np.zeros(tensors["score.weight"].shape[:1]))  # lmjax's head has one.
        return config

    def check_tokenizer(self, loaded: ModelTokenizer, hf_config: HfConfig, path: Path) -> None:
        tokenizer = loaded.tokenizer
        if head_type_of(hf_config) == "sequence_classification" and tokenizer.template.closing:
            # transformers pools the last token that is not padding, so it would skip the closing token.
            require(
                hf_config.get("pad_token_id") != tokenizer.specials.sep,
                f"{path}: pad_token_id is also the token that closes each text, which is not supported for"
                f" {self.class_prefix}ForSequenceClassification.",
            )
