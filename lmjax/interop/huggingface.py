"""Hugging Face checkpoints, read from safetensors through a table of tensor names."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError
from safetensors.numpy import load_file

from lmjax.arrays import Inputs, Params
from lmjax.errors import UserError, require
from lmjax.models.heads import MaskedLanguageModel
from lmjax.models.transformer import TransformerConfig
from lmjax.models.weights import Blueprint
from lmjax.storage import read_json

# Our setting: theirs, and its default.
_BERT_SETTINGS: dict[str, tuple[str, Any]] = {
    "layers": ("num_hidden_layers", 12),
    "width": ("hidden_size", 768),
    "heads": ("num_attention_heads", 12),
    "feed_forward": ("intermediate_size", 3072),
    "max_length": ("max_position_embeddings", 512),
    "token_types": ("type_vocab_size", 2),
    "norm_epsilon": ("layer_norm_eps", 1e-12),
    "dropout": ("hidden_dropout_prob", 0.1),
    "attention_dropout": ("attention_probs_dropout_prob", 0.1),
    "init_std": ("initializer_range", 0.02),
}
_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}

# Our tensor or layer: theirs, without the `bert.` that a model with a head puts before it. `#` is a block's number.
BERT_NAMES = {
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
}
_LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias"}


def their_name(ours: str, names: dict[str, str]) -> str:
    """Their name for a tensor of ours. They store a `kernel` transposed."""
    pattern, block = re.sub(r"\d+", "#", ours), "".join(re.findall(r"\d+", ours))
    layer, _, leaf = pattern.rpartition("/")
    return (names.get(pattern) or f"{names[layer]}.{_LEAVES[leaf]}").replace("#", block)


def import_model(folder: Path) -> tuple[TransformerConfig, int, Params]:
    """The encoder's config, its vocabulary size, and its weights with whichever pretraining heads the files hold."""
    settings = read_json(folder / "config.json")
    config, vocab_size = _read_config(settings, folder / "config.json"), settings.get("vocab_size", 30522)
    tensors = _read_tensors(folder)
    columns = np.zeros((1, 1), np.int32)
    shapes = Blueprint(MaskedLanguageModel(config, vocab_size=vocab_size), Inputs.blank(), columns, columns).shapes
    names = {ours: their_name(ours, BERT_NAMES) for ours in flatten_dict(shapes, sep="/")}
    parts = {"encoder"} | {ours.split("/")[0] for ours, theirs in names.items() if theirs in tensors}
    if not settings.get("tie_word_embeddings", True):  # our head has no output table of its own
        parts.discard("masked_lm")

    weights = {}
    for ours, like in flatten_dict({part: shapes[part] for part in sorted(parts)}, sep="/").items():
        theirs, transposed = names[ours], ours.endswith("/kernel")
        shape = like.shape[::-1] if transposed else like.shape
        require(theirs in tensors, f"{folder} lacks the tensor {theirs}. The checkpoint is incomplete.")
        tensor = tensors.pop(theirs)
        require(tensor.shape == shape, f"{folder}: {theirs} has shape {tensor.shape}, and config.json implies {shape}.")
        weights[ours] = np.ascontiguousarray(tensor.T if transposed else tensor, np.float32)
    extra = next((name for name in sorted(tensors) if name.startswith("encoder.layer.")), None)
    require(extra is None, f"{folder} holds the tensor {extra}, for which config.json has no place.")
    return config, vocab_size, unflatten_dict(weights, sep="/")


def _read_config(settings: dict[str, Any], path: Path) -> TransformerConfig:
    family = settings.get("model_type", "bert" if "num_hidden_layers" in settings else None)
    require(family == "bert", f"{path}: the architecture {family!r} is not supported. Supported: bert.")
    for name, plain in (("position_embedding_type", "absolute"), ("is_decoder", False)):
        require(settings.get(name, plain) == plain, f"{path}: {name}={settings.get(name)!r} is not supported.")
    activation = settings.get("hidden_act", "gelu")
    require(activation in _ACTIVATIONS, f"{path}: hidden_act={activation!r} is not one of {', '.join(_ACTIVATIONS)}.")
    values = {ours: settings.get(theirs, default) for ours, (theirs, default) in _BERT_SETTINGS.items()}
    values["activation"] = _ACTIVATIONS[activation]
    try:
        return TransformerConfig(**values)
    except (TypeError, UserError) as error:
        raise UserError(f"{path} describes no valid model: {error}") from None


def _read_tensors(folder: Path) -> dict[str, np.ndarray]:
    files = sorted(folder.glob("model.safetensors")) or sorted(folder.glob("model-*.safetensors"))
    require(files, f"{folder} has no model.safetensors. Pickled weights are not read: save the model as safetensors.")
    tensors: dict[str, np.ndarray] = {}
    for file in files:
        try:
            tensors |= load_file(file)
        except (SafetensorError, OSError) as error:
            raise UserError(f"{file} is damaged or cut short ({error}). Download it again.") from None
    return {_modern(name): tensor for name, tensor in tensors.items()}


def _modern(name: str) -> str:
    """Checkpoints converted from TensorFlow call a norm's tensors gamma and beta."""
    return name.removeprefix("bert.").replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
