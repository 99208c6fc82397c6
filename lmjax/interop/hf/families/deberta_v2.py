"""DeBERTa-v2 (He et al., 2021). DeBERTa-v3 and mDeBERTa were pretrained otherwise, and have the same `model_type`."""

from dataclasses import replace
from typing import Any

from lmjax.common.errors import require
from lmjax.interop.hf.activations import activation_to_hf
from lmjax.interop.hf.architectures import HfConfig
from lmjax.interop.hf.families.base import ConfigKey, Family, block_names
from lmjax.interop.hf.families.bert import EMBEDDING_NAMES, Bert
from lmjax.interop.hf.tensor_layout import Tensors
from lmjax.models.transformer_config import TransformerConfig

_DISTANCE_TERMS = ["c2p", "p2c"]
"""The terms that disentangled attention adds to a logit: content to position, and position to content."""
_LEGACY_HEAD_NAMES = {
    "lm_predictions.lm_head.dense.weight": "cls.predictions.transform.dense.weight",
    "lm_predictions.lm_head.dense.bias": "cls.predictions.transform.dense.bias",
    "lm_predictions.lm_head.LayerNorm.weight": "cls.predictions.transform.LayerNorm.weight",
    "lm_predictions.lm_head.LayerNorm.bias": "cls.predictions.transform.LayerNorm.bias",
    "lm_predictions.lm_head.bias": "cls.predictions.bias",
}
"""Maps the names that the masked-LM head has with legacy=false to those that it has by default."""


class DebertaV2(Family):
    """BERT with disentangled attention. The largest models of v2 also have a convolution beside their first block."""

    model_type = "deberta-v2"
    class_prefix = "DebertaV2"
    base_model_prefix = "deberta"
    tokenizer_class = "DebertaV2Tokenizer"

    default_vocab_size = 128100
    config_keys = {
        **Bert.config_keys,
        "layers": ConfigKey("num_hidden_layers", 24),
        "width": ConfigKey("hidden_size", 1536),
        "heads": ConfigKey("num_attention_heads", 24),
        "feed_forward": ConfigKey("intermediate_size", 6144),
        "token_types": ConfigKey("type_vocab_size", 0),
        "norm_epsilon": ConfigKey("layer_norm_eps", 1e-7),
    }
    fixed_keys = {"pooler_hidden_act": "gelu", "conv_groups": 1}
    head_dropout_keys = {"sequence_classification": ConfigKey("cls_dropout", None)}
    other_keys = (
        "relative_attention",
        "position_biased_input",
        "pos_att_type",
        "position_buckets",
        "max_relative_positions",
        "norm_rel_ebd",
        "share_att_key",
        "conv_kernel_size",
        "conv_act",
        "attention_head_size",
        "pooler_hidden_size",
        "pooler_dropout",
        "legacy",
        "z_steps",
    )

    base_model_names = {
        **EMBEDDING_NAMES,
        "encoder/distances": "encoder.rel_embeddings.weight",
        "encoder/distance_norm": "encoder.LayerNorm",
        **block_names(
            "encoder",
            "encoder.layer.{n}",
            query="attention.self.query_proj",
            key="attention.self.key_proj",
            value="attention.self.value_proj",
            distance_query="attention.self.pos_query_proj",
            distance_key="attention.self.pos_key_proj",
            output="attention.output.dense",
            attention_norm="attention.output.LayerNorm",
            up="intermediate.dense",
            down="output.dense",
            feed_forward_norm="output.LayerNorm",
        ),
        **block_names("encoder", "encoder.conv", convolution="conv", convolution_norm="LayerNorm"),
    }
    head_names = {
        **{path: name for path, name in Bert.head_names.items() if path.startswith("masked_lm/")},
        "pooler": "pooler.dense",
    }
    classifier_names = Bert.classifier_names

    default_pooling = "gelu_pooler"
    supports_multiple_choice = True
    allows_no_token_types = True

    def read_config(self, hf_config: HfConfig) -> dict[str, Any]:
        fields = super().read_config(hf_config)
        _check_widths(hf_config, fields["width"], fields["heads"])
        fields |= _read_positions(hf_config, fields["max_length"])
        fields["convolution_size"] = max(hf_config.get("conv_kernel_size", 0), 0)
        if fields["convolution_size"]:
            require(fields["convolution_size"] % 2, "conv_kernel_size must be odd")
            matches = hf_config.get("conv_act", "tanh") == hf_config.get("hidden_act", "gelu")
            require(matches, "conv_act differs from hidden_act, which is not supported")
        return fields

    def write_config(self, config: TransformerConfig, pad_token_id: int) -> HfConfig:
        hf_config = super().write_config(config, pad_token_id)
        if config.is_disentangled:
            hf_config |= {
                "relative_attention": True,
                "position_biased_input": config.has_learned_positions,
                "pos_att_type": _DISTANCE_TERMS,
                "position_buckets": config.relative_buckets or -1,
                "max_relative_positions": config.relative_distance,
                "norm_rel_ebd": "layer_norm" if config.distance_norm else "none",
                "share_att_key": not config.distance_projections,
            }
        if config.convolution_size:
            hf_config["conv_kernel_size"] = config.convolution_size
            hf_config["conv_act"] = activation_to_hf(config.activation)
        return hf_config

    def prepare_import(self, config: TransformerConfig, hf_config: HfConfig, tensors: Tensors) -> TransformerConfig:
        if hf_config.get("legacy", True):
            return config
        for name in [name for name in tensors if name.startswith("cls.")]:
            del tensors[name]
        for name, legacy_name in _LEGACY_HEAD_NAMES.items():
            if name in tensors:
                tensors[legacy_name] = tensors.pop(name)
        return replace(config, tied=True)  # This head has no table of its own.


def _check_widths(hf_config: HfConfig, width: int, heads: int) -> None:
    """Refuses a stated size that differs from the one which follows from hidden_size."""
    usual_sizes = {"embedding_size": width, "pooler_hidden_size": width, "attention_head_size": width // heads}
    for key, size in usual_sizes.items():
        require(hf_config.get(key, size) == size, f"{key} must be {size}, which follows from hidden_size")


def _read_positions(hf_config: HfConfig, max_length: int) -> dict[str, Any]:
    """Returns the fields of `TransformerConfig` that say how the model knows word order."""
    has_learned_positions = hf_config.get("position_biased_input", True)
    stated_terms = hf_config.get("pos_att_type") or []
    if isinstance(stated_terms, str):
        stated_terms = _split_options(stated_terms)
    terms = [term for term in _DISTANCE_TERMS if term in stated_terms]
    if not hf_config.get("relative_attention", False):
        require(has_learned_positions, "position_biased_input or relative_attention must be true")
        require(not terms, "pos_att_type without relative_attention is not supported")  # It would scale the logits.
        return {"positions": "learned"}

    require(terms == _DISTANCE_TERMS, "with relative_attention, pos_att_type must have both c2p and p2c")
    max_distance = hf_config.get("max_relative_positions", -1)
    if max_distance < 1:
        max_distance = max_length
    return {
        "positions": "learned_and_disentangled" if has_learned_positions else "disentangled",
        "relative_buckets": max(hf_config.get("position_buckets", -1), 0),
        "relative_distance": max_distance,
        "distance_norm": "layer_norm" in _split_options(hf_config.get("norm_rel_ebd", "none")),
        "distance_projections": not hf_config.get("share_att_key", False),
    }


def _split_options(options: str) -> list[str]:
    """Splits a value such as "p2c|c2p"."""
    return [option.strip() for option in options.lower().split("|")]
