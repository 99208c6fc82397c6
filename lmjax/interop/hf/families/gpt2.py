"""GPT-2 (Radford et al., 2019)."""

from pathlib import Path
from typing import Any

import numpy as np

from lmjax.common.arrays import Params
from lmjax.common.errors import require
from lmjax.interop.hf.architectures import HfConfig, head_type_of
from lmjax.interop.hf.families.base import ConfigKey, Fused, HfClass, block_names
from lmjax.interop.hf.families.causal import CausalFamily
from lmjax.models.encoder_config import Pooling
from lmjax.tokenizers.published import ModelTokenizer
from lmjax.tokenizers.tokenizer import Tokenizer


class GPT2(CausalFamily):
    """A causal pre-norm transformer with learned positions."""

    model_type = "gpt2"
    class_prefix = "GPT2"
    base_model_prefix = "transformer"
    tokenizer_class = "GPT2Tokenizer"

    default_vocab_size = 50257
    config_keys = {
        "layers": ConfigKey("n_layer", 12),
        "width": ConfigKey("n_embd", 768),
        "heads": ConfigKey("n_head", 12),
        "feed_forward": ConfigKey("n_inner", None),
        "max_length": ConfigKey("n_positions", 1024),
        "norm_epsilon": ConfigKey("layer_norm_epsilon", 1e-5),
        "activation": ConfigKey("activation_function", "gelu_new"),
        "tied": ConfigKey("tie_word_embeddings", True),
        "dropout": ConfigKey("resid_pdrop", 0.1),
        "embedding_dropout": ConfigKey("embd_pdrop", 0.1),
        "attention_dropout": ConfigKey("attn_pdrop", 0.1),
        "init_std": ConfigKey("initializer_range", 0.02),
    }
    fixed_fields = {"causal": True, "token_types": 0, "norm": "pre", "embedding_norm": False}
    fixed_keys = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False}
    key_aliases = {
        "hidden_size": "n_embd",
        "num_attention_heads": "n_head",
        "num_hidden_layers": "n_layer",
        "max_position_embeddings": "n_positions",
    }
    head_dropout_keys = {
        "sequence_classification": ConfigKey("classifier_dropout", None),
        "token_classification": ConfigKey("classifier_dropout", None),
    }
    other_keys = ("is_decoder",)

    base_model_names = {
        "encoder/embeddings/tokens": "wte.weight",
        "encoder/embeddings/positions": "wpe.weight",
        **block_names(
            "encoder",
            "h.{n}",
            query=Fused("attn.c_attn", part=0, num_parts=3),
            key=Fused("attn.c_attn", part=1, num_parts=3),
            value=Fused("attn.c_attn", part=2, num_parts=3),
            output="attn.c_proj",
            attention_norm="ln_1",
            up="mlp.c_fc",
            down="mlp.c_proj",
            feed_forward_norm="ln_2",
        ),
        "encoder/final_norm": "ln_f",
    }
    classifier_names = {
        "sequence_classification": "score",
        "token_classification": "classifier",
        "question_answering": "qa_outputs",
    }

    pretrained_classes = (HfClass("LMHeadModel", ("output",), generates=True),)

    def read_config(self, hf_config: HfConfig) -> dict[str, Any]:
        fields = super().read_config(hf_config)
        if not fields["feed_forward"]:
            fields["feed_forward"] = 4 * fields["width"]
        return fields

    def is_conv1d(self, name: str) -> bool:
        return name.startswith("h.")

    def check_tokenizer(self, loaded: ModelTokenizer, hf_config: HfConfig, path: Path) -> None:
        require(
            head_type_of(hf_config) is None or not loaded.passes_token_types,
            f"{path.parent}: token_type_ids in the tokenizer's model_input_names are not supported for GPT-2.",
        )
        super().check_tokenizer(loaded, hf_config, path)

    def prepare_export(
        self, hf_config: HfConfig, params: Params, tokenizer: Tokenizer, pooling: Pooling | None
    ) -> None:
        if pooling:
            _fold_classifier_bias(params)


def _fold_classifier_bias(params: Params) -> None:
    """Removes the sequence classifier's bias, and shifts the last norm's bias so that the logits stay the same."""
    kernel = params["sequence_classification/kernel"].astype(np.float64)
    bias = params.pop("sequence_classification/bias")
    shift = np.linalg.lstsq(kernel.T, bias)[0]
    require(
        np.allclose(shift @ kernel, bias, atol=1e-6),
        "GPT-2's head has no place for the biases of so many labels. `head=false` writes the encoder alone.",
    )
    params["encoder/final_norm/bias"] = (params["encoder/final_norm/bias"] + shift).astype(np.float32)
