"""Qwen3 (Yang et al., 2025), on which Qwen3-Embedding is built."""

from typing import Any

from lmjax.common.arrays import Params
from lmjax.common.errors import require
from lmjax.interop.hf.architectures import HfConfig
from lmjax.interop.hf.families.base import ConfigKey, HfClass, block_names
from lmjax.interop.hf.families.causal import CausalFamily
from lmjax.interop.hf.rope_parameters import read_rotary_base
from lmjax.models.encoder_config import Pooling
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tokenizers.tokenizer import Tokenizer


class Qwen3(CausalFamily):
    """A causal pre-norm transformer with rotary positions, gated MLPs, RMS norms and grouped-query attention."""

    model_type = "qwen3"
    class_prefix = "Qwen3"
    base_model_prefix = "model"
    tokenizer_class = "Qwen2Tokenizer"

    default_vocab_size = 151936
    config_keys = {
        "layers": ConfigKey("num_hidden_layers", 32),
        "width": ConfigKey("hidden_size", 4096),
        "heads": ConfigKey("num_attention_heads", 32),
        "key_value_heads": ConfigKey("num_key_value_heads", 32),
        "head_size": ConfigKey("head_dim", 128),
        "feed_forward": ConfigKey("intermediate_size", 22016),
        "max_length": ConfigKey("max_position_embeddings", 32768),
        "init_std": ConfigKey("initializer_range", 0.02),
        "tied": ConfigKey("tie_word_embeddings", False),
        "norm_epsilon": ConfigKey("rms_norm_eps", 1e-6),
        "activation": ConfigKey("hidden_act", "silu"),
        "attention_dropout": ConfigKey("attention_dropout", 0.0),
    }
    fixed_fields = {
        "causal": True,
        "positions": "rotary",
        "token_types": 0,
        "norm": "pre",
        "rms_norm": True,
        "query_key_norm": True,
        "embedding_norm": False,
        "gated": True,
        "bias": False,
    }
    fixed_keys = {"attention_bias": False, "use_sliding_window": False}
    head_dropout_keys = {"token_classification": ConfigKey("classifier_dropout", 0.1)}
    other_keys = ("rope_theta", "rope_parameters", "layer_types", "sliding_window", "max_window_layers", "is_decoder")

    base_model_names = {
        "encoder/embeddings/tokens": "embed_tokens.weight",
        **block_names(
            "encoder",
            "layers.{n}",
            query="self_attn.q_proj",
            key="self_attn.k_proj",
            value="self_attn.v_proj",
            query_norm="self_attn.q_norm",
            key_norm="self_attn.k_norm",
            output="self_attn.o_proj",
            attention_norm="input_layernorm",
            up="mlp.gate_proj",  # In lmjax, `up` is the projection that passes through the activation.
            gate="mlp.up_proj",
            down="mlp.down_proj",
            feed_forward_norm="post_attention_layernorm",
        ),
        "encoder/final_norm": "norm",
    }
    classifier_names = {"sequence_classification": "score", "token_classification": "score"}

    pretrained_classes = (HfClass("ForCausalLM", ("output",), generates=True),)

    def read_config(self, hf_config: HfConfig) -> dict[str, Any]:
        fields = super().read_config(hf_config)
        fields["dropout"] = 0.0
        fields["rotary_base"] = read_rotary_base(
            hf_config.get("rope_parameters"), hf_config.get("rope_theta", 10_000.0)
        )
        is_global = hf_config.get("layer_types") in (None, ["full_attention"] * fields["layers"])
        require(is_global, "its layer_types are not num_hidden_layers times full_attention")
        return fields

    def write_config(self, config: TransformerConfig, pad_token_id: int) -> HfConfig:
        return super().write_config(config, pad_token_id) | {"rope_theta": config.rotary_base}

    def prepare_export(
        self, hf_config: HfConfig, params: Params, tokenizer: Tokenizer, pooling: Pooling | None
    ) -> None:
        if not pooling:
            return
        bias = params.pop("sequence_classification/bias")
        require(
            not bias.any(), "Qwen3's head has no place for this head's bias. `head=false` writes the encoder alone."
        )
        if tokenizer.template.closing and tokenizer.specials.pad == tokenizer.specials.sep:
            hf_config["pad_token_id"] = None  # transformers would skip the closing token, which the head reads.
