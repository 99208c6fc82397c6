"""How each family of Hugging Face models names its settings and tensors."""

import re
from typing import Any, NamedTuple

from lmjax.models.readout import Pooling


class Family(NamedTuple):
    settings: dict[str, tuple[str | None, Any]]
    """Our setting: theirs, and its default."""
    names: dict[str, str]
    """Our tensor or layer: theirs, without the family's name, which a model with a head puts before it.

    `#` is a block's number.
    """
    pooling: Pooling
    """What its head for texts reads."""


BERT = Family(
    {
        "layers": ("num_hidden_layers", 12),
        "width": ("hidden_size", 768),
        "heads": ("num_attention_heads", 12),
        "feed_forward": ("intermediate_size", 3072),
        "max_length": ("max_position_embeddings", 512),
        "token_types": ("type_vocab_size", 2),
        "norm_epsilon": ("layer_norm_eps", 1e-12),
        "activation": ("hidden_act", "gelu"),
        "dropout": ("hidden_dropout_prob", 0.1),
        "attention_dropout": ("attention_probs_dropout_prob", 0.1),
        "init_std": ("initializer_range", 0.02),
    },
    {
        "encoder/embeddings/tokens": "embeddings.word_embeddings.weight",
        "encoder/embeddings/positions": "embeddings.position_embeddings.weight",
        "encoder/embeddings/token_types": "embeddings.token_type_embeddings.weight",
        "encoder/embeddings/norm": "embeddings.LayerNorm",
        "encoder/layer_#/query": "encoder.layer.#.attention.self.query",
        "encoder/layer_#/key": "encoder.layer.#.attention.self.key",
        "encoder/layer_#/value": "encoder.layer.#.attention.self.value",
        "encoder/layer_#/output": "encoder.layer.#.attention.output.dense",
        "encoder/layer_#/attention_norm": "encoder.layer.#.attention.output.LayerNorm",
        "encoder/layer_#/up": "encoder.layer.#.intermediate.dense",
        "encoder/layer_#/down": "encoder.layer.#.output.dense",
        "encoder/layer_#/feed_forward_norm": "encoder.layer.#.output.LayerNorm",
        "pooler": "pooler.dense",
        "masked_lm/transform": "cls.predictions.transform.dense",
        "masked_lm/norm": "cls.predictions.transform.LayerNorm",
        "masked_lm/bias": "cls.predictions.bias",
        "next_sentence": "cls.seq_relationship",
    },
    "pooler",
)
DISTILBERT = Family(
    {
        "layers": ("n_layers", 6),
        "width": ("dim", 768),
        "heads": ("n_heads", 12),
        "feed_forward": ("hidden_dim", 3072),
        "max_length": ("max_position_embeddings", 512),
        "token_types": (None, 0),
        "activation": ("activation", "gelu"),
        "dropout": ("dropout", 0.1),
        "attention_dropout": ("attention_dropout", 0.1),
        "init_std": ("initializer_range", 0.02),
    },
    {
        "encoder/embeddings/tokens": "embeddings.word_embeddings.weight",
        "encoder/embeddings/positions": "embeddings.position_embeddings.weight",
        "encoder/embeddings/norm": "embeddings.LayerNorm",
        "encoder/layer_#/query": "transformer.layer.#.attention.q_lin",
        "encoder/layer_#/key": "transformer.layer.#.attention.k_lin",
        "encoder/layer_#/value": "transformer.layer.#.attention.v_lin",
        "encoder/layer_#/output": "transformer.layer.#.attention.out_lin",
        "encoder/layer_#/attention_norm": "transformer.layer.#.sa_layer_norm",
        "encoder/layer_#/up": "transformer.layer.#.ffn.lin1",
        "encoder/layer_#/down": "transformer.layer.#.ffn.lin2",
        "encoder/layer_#/feed_forward_norm": "transformer.layer.#.output_layer_norm",
        "pooler": "pre_classifier",
        "masked_lm/transform": "vocab_transform",
        "masked_lm/norm": "vocab_layer_norm",
        "masked_lm/bias": "vocab_projector.bias",
    },
    "relu_pooler",
)
FAMILIES = {"bert": BERT, "distilbert": DISTILBERT}
_LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias"}


def their_name(ours: str, names: dict[str, str]) -> str | None:
    """Their name for a tensor of ours, if they have it. They store a `kernel` transposed."""
    pattern, block = re.sub(r"\d+", "#", ours), "".join(re.findall(r"\d+", ours))
    layer, _, leaf = pattern.rpartition("/")
    name = f"{names[layer]}.{_LEAVES[leaf]}" if layer in names else names.get(pattern)
    return name and name.replace("#", block)
