"""ModernBERT (Warner et al., 2024)."""

from pathlib import Path
from typing import Any

import numpy as np

from lmjax.common.arrays import Params
from lmjax.common.errors import require
from lmjax.config.validation import check_type
from lmjax.interop.hf.architectures import HfConfig
from lmjax.interop.hf.families.base import ConfigKey, Family, Fused, block_names
from lmjax.interop.hf.rope_parameters import read_rotary_base
from lmjax.interop.hf.tensor_layout import Tensors
from lmjax.models.encoder_config import Pooling
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tokenizers.tokenizer import Tokenizer

_BIAS_KEYS = ("attention_bias", "mlp_bias", "classifier_bias")
"""lmjax has one switch for all biases, so each of these must equal norm_bias."""
_GLOBAL = "full_attention"
_LOCAL = "sliding_attention"


class ModernBert(Family):
    """A pre-norm encoder with rotary positions, gated MLPs, and local attention between its global layers."""

    model_type = "modernbert"
    class_prefix = "ModernBert"
    base_model_prefix = "model"
    ignores_stated_tokenizer_class = True

    default_vocab_size = 50368
    config_keys = {
        "layers": ConfigKey("num_hidden_layers", 22),
        "width": ConfigKey("hidden_size", 768),
        "heads": ConfigKey("num_attention_heads", 12),
        "feed_forward": ConfigKey("intermediate_size", 1152),
        "max_length": ConfigKey("max_position_embeddings", 8192),
        "init_std": ConfigKey("initializer_range", 0.02),
        "tied": ConfigKey("tie_word_embeddings", True),
        "norm_epsilon": ConfigKey("norm_eps", 1e-5),
        "activation": ConfigKey("hidden_activation", "gelu"),
        "bias": ConfigKey("norm_bias", False),
        "head_activation": ConfigKey("classifier_activation", "gelu"),
        "dropout": ConfigKey("mlp_dropout", 0.0),
        "embedding_dropout": ConfigKey("embedding_dropout", 0.0),
        "attention_dropout": ConfigKey("attention_dropout", 0.0),
    }
    fixed_fields = {"positions": "rotary", "token_types": 0, "norm": "pre", "gated": True}
    head_dropout_keys = {
        "sequence_classification": ConfigKey("classifier_dropout", 0.0),
        "token_classification": ConfigKey("classifier_dropout", 0.0),
        "question_answering": ConfigKey("classifier_dropout", 0.0),
    }
    other_keys = (
        *_BIAS_KEYS,
        "decoder_bias",
        "classifier_pooling",
        "local_attention",
        "layer_types",
        "global_attn_every_n_layers",
        "global_rope_theta",
        "local_rope_theta",
        "rope_parameters",
    )

    base_model_names = {
        "encoder/embeddings/tokens": "embeddings.tok_embeddings.weight",
        "encoder/embeddings/norm": "embeddings.norm",
        **block_names(
            "encoder",
            "layers.{n}",
            query=Fused("attn.Wqkv", part=0, num_parts=3),
            key=Fused("attn.Wqkv", part=1, num_parts=3),
            value=Fused("attn.Wqkv", part=2, num_parts=3),
            output="attn.Wo",
            attention_norm="attn_norm",
            up=Fused("mlp.Wi", part=0, num_parts=2),
            gate=Fused("mlp.Wi", part=1, num_parts=2),
            down="mlp.Wo",
            feed_forward_norm="mlp_norm",
        ),
        "encoder/final_norm": "final_norm",
    }
    head_names = {
        "masked_lm/transform": "head.dense",
        "masked_lm/norm": "head.norm",
        "masked_lm/table": "decoder.weight",
        "masked_lm/bias": "decoder.bias",
        "neck/transform": "head.dense",
        "neck/norm": "head.norm",
    }
    classifier_names = {
        "sequence_classification": "classifier",
        "token_classification": "classifier",
        "question_answering": "classifier",
    }

    default_pooling = "mean"
    other_poolings = ("cls",)
    has_head_transform = True
    supports_multiple_choice = True

    def read_config(self, hf_config: HfConfig) -> dict[str, Any]:
        fields = super().read_config(hf_config)
        if hf_config.get("head_dim"):  # transformers would size the rotary embedding by it, but not the heads.
            is_own_size = fields["heads"] and hf_config["head_dim"] == fields["width"] / fields["heads"]
            require(is_own_size, "its head_dim is not hidden_size over num_attention_heads, which is not supported")
        for key in _BIAS_KEYS:
            matches = hf_config.get(key, False) == fields["bias"]
            require(matches, f"{key} differs from norm_bias, which is not supported")
        fields["global_every"] = _global_layer_period(hf_config, fields["layers"])
        fields["local_window"] = hf_config.get("local_attention", 128) // 2
        require(fields["local_window"] > 0, "local_attention must be 2 or more")
        global_base = _rotary_base(hf_config, _GLOBAL, default=hf_config.get("global_rope_theta", 160_000.0))
        local_base = _rotary_base(hf_config, _LOCAL, default=hf_config.get("local_rope_theta", 10_000.0))
        fields["rotary_base"] = global_base
        fields["local_rotary_base"] = local_base or global_base
        return fields

    def write_config(self, config: TransformerConfig, pad_token_id: int) -> HfConfig:
        hf_config = super().write_config(config, pad_token_id)
        hf_config |= dict.fromkeys(_BIAS_KEYS, config.bias)
        hf_config["decoder_bias"] = True
        hf_config["global_rope_theta"] = config.rotary_base
        hf_config["local_rope_theta"] = config.local_rotary_base
        if config.local_window:
            hf_config["local_attention"] = 2 * config.local_window
            hf_config["global_attn_every_n_layers"] = config.global_every
        else:
            hf_config["local_attention"] = 2 * config.max_length
            hf_config["global_attn_every_n_layers"] = 1
        return hf_config

    def read_pooling(self, hf_config: HfConfig, path: Path) -> Pooling:
        pooling = hf_config.get("classifier_pooling", "cls")
        check_type("classifier_pooling", pooling, Pooling, path)
        return pooling

    def prepare_import(self, config: TransformerConfig, hf_config: HfConfig, tensors: Tensors) -> TransformerConfig:
        has_head = "head.dense.weight" in tensors and self.embeddings_name in tensors
        if has_head and not hf_config.get("decoder_bias", True):  # lmjax's masked-LM head always has a bias.
            tensors["decoder.bias"] = np.zeros(tensors[self.embeddings_name].shape[:1])
        return config

    def prepare_export(
        self, hf_config: HfConfig, params: Params, tokenizer: Tokenizer, pooling: Pooling | None
    ) -> None:
        hf_config["cls_token_id"] = tokenizer.specials.cls
        hf_config["sep_token_id"] = tokenizer.specials.sep
        if pooling:
            hf_config["classifier_pooling"] = pooling


def _global_layer_period(hf_config: HfConfig, num_layers: int) -> int:
    """Returns the distance between layers with global attention. Newer files list each layer's type instead."""
    layer_types = hf_config.get("layer_types")
    if not layer_types:
        return hf_config.get("global_attn_every_n_layers", 3)
    after_first = [*layer_types[1:], _GLOBAL]  # The added item is found if only the first layer is global.
    period = after_first.index(_GLOBAL) + 1
    regular = [_LOCAL if layer % period else _GLOBAL for layer in range(num_layers)]
    require(layer_types == regular, "its layer_types are not num_hidden_layers long, or have no regular period")
    return period


def _rotary_base(hf_config: HfConfig, layer_type: str, default: float) -> float:
    """Returns the rope_theta of one type of layer. Newer files state it under rope_parameters."""
    by_layer_type = hf_config.get("rope_parameters") or {}
    return read_rotary_base(by_layer_type.get(layer_type), default)
