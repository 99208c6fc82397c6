"""Reading and writing the modules that follow the encoder in a sentence-transformers folder, each in a subfolder."""

import reprlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from lmjax.common.arrays import Params
from lmjax.common.errors import UserError, require
from lmjax.interop.checks import check_finite
from lmjax.interop.hf.weights import read_safetensors
from lmjax.interop.strict_settings import StrictSettings
from lmjax.io.model_files import referenced_path
from lmjax.io.storage import write_json
from lmjax.models.embedder_config import Activation, EmbedderConfig, EmbeddingLayer

SENTENCE = "sentence_embedding"
"""The name under which a module passes on a text's vector."""
SCORES = "scores"
"""The name under which a module passes on a cross-encoder's outputs."""

_POOLING_NAMES = {
    "cls": "cls",
    "max": "max",
    "mean": "mean",
    "sqrt_mean": "mean_sqrt_len_tokens",
    "weighted_mean": "weightedmean",
    "last": "lasttoken",
}
"""The name of each pooling mode in newer files, which list the modes under "pooling_mode"."""
_POOLING_SWITCHES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "sqrt_mean": "pooling_mode_mean_sqrt_len_tokens",
    "weighted_mean": "pooling_mode_weightedmean_tokens",
    "last": "pooling_mode_lasttoken",
}
"""The boolean key of each pooling mode in older files. The modes that are on are concatenated in this order."""

TORCH_ACTIVATIONS: dict[Activation, str] = {
    "identity": "torch.nn.modules.linear.Identity",
    "tanh": "torch.nn.modules.activation.Tanh",
    "sigmoid": "torch.nn.modules.activation.Sigmoid",
    "relu": "torch.nn.modules.activation.ReLU",
    "leaky_relu": "torch.nn.modules.activation.LeakyReLU",
    "elu": "torch.nn.modules.activation.ELU",
    "gelu": "torch.nn.modules.activation.GELU",
    "silu": "torch.nn.modules.activation.SiLU",
    "softplus": "torch.nn.modules.activation.Softplus",
}


@dataclass(frozen=True)
class Module:
    """A step after the pooling, with its weights."""

    layer: EmbeddingLayer
    weights: Params = field(default_factory=dict)
    residual_weights: Params = field(default_factory=dict)
    """The weights of the projection in a dense layer's residual connection, if it has one."""
    output_name: str = SENTENCE


def read_activation(name: object, setting: str, path: Path) -> Activation:
    """Returns lmjax's name for the PyTorch class that a file names."""
    for activation, torch_class in TORCH_ACTIVATIONS.items():
        if name in (torch_class, f"torch.nn.{torch_class.rpartition('.')[2]}"):
            return activation
    known = ", ".join(torch_class.rpartition(".")[2] for torch_class in TORCH_ACTIVATIONS.values())
    raise UserError(f"{path}: {setting}={name!r:.80} is not supported. Supported, from torch.nn: {known}.")


def read_pooling(path: Path) -> tuple[str, bool]:
    """Returns the pooling modes, joined by `+`, and whether a prompt's tokens are pooled too."""
    settings = StrictSettings.read(path)
    settings.ignore("embedding_dimension", "word_embedding_dimension")
    switched_on = [mode for mode, switch in _POOLING_SWITCHES.items() if settings.take(switch, bool, False)]
    named = settings.take("pooling_mode", Any)
    include_prompt = settings.take("include_prompt", bool, True)
    settings.refuse_others()
    if named is None:
        return "+".join(switched_on or ["mean"]), include_prompt
    mode_by_name = {name: mode for mode, name in _POOLING_NAMES.items()}
    names = named if isinstance(named, list) else [named]
    require(
        0 < len(names) <= len(mode_by_name) and all(str(name) in mode_by_name for name in names),
        f"{path}: pooling_mode={reprlib.repr(named)} is not supported. Supported: {', '.join(mode_by_name)}.",
    )
    return "+".join(mode_by_name[name] for name in names), include_prompt


def read_dense(path: Path, listing: Path) -> Module:
    """Reads a Dense module. `path` is its config.json, and `listing` the modules.json that names it."""
    settings = StrictSettings.read(path)
    inputs = settings.take("in_features", int, 0)
    outputs = settings.take("out_features", int, 0)
    require(inputs > 0 and outputs > 0, f"{path} must give a positive in_features and out_features.")
    activation = settings.take("activation_function", str, TORCH_ACTIVATIONS["tanh"])
    layer = EmbeddingLayer(
        "dense",
        width=outputs,
        bias=settings.take("bias", bool, True),
        activation=read_activation(activation, "activation_function", path),
        residual=settings.take("use_residual", bool, False),
    )
    settings.take_one_of("module_input_name", SENTENCE)
    output_name = settings.take_one_of("module_output_name", SENTENCE, SCORES)
    settings.refuse_others()

    shapes: dict[str, tuple[int, ...]] = {"linear.weight": (outputs, inputs)}
    if layer.bias:
        shapes["linear.bias"] = (outputs,)
    if layer.residual and inputs != outputs:
        shapes["residual.weight"] = (outputs, inputs)
    tensors = _read_tensors(path, listing, shapes)
    weights = {"kernel": tensors["linear.weight"].T.copy()}
    if layer.bias:
        weights["bias"] = tensors["linear.bias"]
    residual_weights = {}
    if "residual.weight" in tensors:
        residual_weights["kernel"] = tensors["residual.weight"].T.copy()
    return Module(layer, weights, residual_weights, output_name)


def read_layer_norm(path: Path, listing: Path) -> Module:
    """Reads a LayerNorm module. `path` is its config.json, and `listing` the modules.json that names it."""
    settings = StrictSettings.read(path)
    shape = (settings.take("dimension", int, 0),)
    settings.refuse_others()
    tensors = _read_tensors(path, listing, {"norm.weight": shape, "norm.bias": shape})
    return Module(EmbeddingLayer("layer_norm"), {"scale": tensors["norm.weight"], "bias": tensors["norm.bias"]})


def read_normalize(path: Path, listing: Path) -> Module:
    """Reads a Normalize module, which need not have a config.json."""
    settings = StrictSettings.read_if_present(path)
    settings.take_one_of("module_input_name", SENTENCE)
    settings.take_one_of("module_output_name", SENTENCE)
    settings.refuse_others()
    return Module(EmbeddingLayer("normalize"))


def _read_tensors(config_path: Path, listing: Path, shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    """Returns the tensors beside a module's config.json in float32. They must be exactly those in `shapes`."""
    folder = config_path.parent
    path = referenced_path(listing, str(folder.relative_to(listing.parent) / "model.safetensors"))
    require(path.is_file(), f"{folder} has no model.safetensors. Download or save the model again.")
    tensors = read_safetensors([path])
    for name in sorted(tensors.keys() | shapes.keys()):
        require(name in tensors, f"{path} lacks the tensor {name}.")
        require(name in shapes, f"{path} holds the tensor {name}, for which config.json has no place.")
        require(
            tensors[name].shape == shapes[name],
            f"{path}: the tensor {name} has shape {tensors[name].shape}, and config.json needs {shapes[name]}.",
        )
    tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    check_finite(tensors, path)
    return tensors


def write_pooling(folder: Path, embedding: EmbedderConfig, encoder_width: int) -> None:
    """Writes a Pooling module with the boolean keys that all versions read, unless they cannot express the order."""
    settings: dict[str, Any] = {"word_embedding_dimension": encoder_width}
    if embedding.modes == [mode for mode in _POOLING_SWITCHES if mode in embedding.modes]:
        settings |= {switch: mode in embedding.modes for mode, switch in _POOLING_SWITCHES.items()}
    else:
        settings["pooling_mode"] = [_POOLING_NAMES[mode] for mode in embedding.modes]
    if not embedding.include_prompt:
        settings["include_prompt"] = False
    write_json(folder / "config.json", settings)


def write_module(folder: Path, module: Module) -> None:
    """Writes a module's config.json, and its weights if it has any."""
    layer = module.layer
    weights = module.weights
    settings: dict[str, Any] = {}
    tensors = {}
    if layer.kind == "layer_norm":
        settings = {"dimension": len(weights["scale"])}
        tensors = {"norm.weight": weights["scale"], "norm.bias": weights["bias"]}
    elif layer.kind == "dense":
        settings = {
            "in_features": len(weights["kernel"]),
            "out_features": layer.width,
            "bias": bool(layer.bias),
            "activation_function": TORCH_ACTIVATIONS[layer.activation],
        }
        tensors = {"linear.weight": weights["kernel"].T}
        if layer.bias:
            tensors["linear.bias"] = weights["bias"]
        # Older versions refuse these settings, so they are written only where they matter.
        if layer.residual:
            settings["use_residual"] = True
        if module.residual_weights:
            tensors["residual.weight"] = module.residual_weights["kernel"].T
        if module.output_name != SENTENCE:
            settings["module_output_name"] = module.output_name
    write_json(folder / "config.json", settings)
    if tensors:
        contiguous = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()}
        (folder / "model.safetensors").write_bytes(save(contiguous, metadata={"format": "pt"}))
