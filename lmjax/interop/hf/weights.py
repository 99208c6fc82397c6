"""Reading a transformers model's tensors from safetensors, and converting them to lmjax's weights."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError
from safetensors.numpy import load_file

from lmjax.common.arrays import Params
from lmjax.common.errors import UserError, require
from lmjax.interop.checks import check_finite
from lmjax.interop.hf.architectures import HfConfig, architecture_of, head_type_of
from lmjax.interop.hf.config import ConfigFile
from lmjax.interop.hf.families import FAMILIES
from lmjax.interop.hf.families.base import Family
from lmjax.interop.hf.heads import ENCODER_ALONE_HINT, TaskHead
from lmjax.interop.hf.tensor_layout import Tensors
from lmjax.models.pretrained_shapes import pretrained_shapes
from lmjax.models.transformer_config import TransformerConfig

_BLOCK_WEIGHT = re.compile(r"(^|\.)(layer|layers|h|block)\.\d+\.(?!.*EncDecAttention.relative).*weight$")
"""The weights of a transformer block, but for a cross-attention position bias that old files hold and no model uses."""
_TASK_CLASS = re.compile("(.+)For(SequenceClassification|TokenClassification|QuestionAnswering|MultipleChoice)")
_UNUSED_BY_TASK_HEADS = re.compile(
    r"(pooler|cls|lm_head|predictions|decoder|vocab_\w+|\w+_predictions|generator_lm_head)\."
    r"|.*(_ids|embed_tokens\.weight|attn\.(masked_)?bias|inv_freq|pos_weight|class_weights?|loss\w*\.weight)$"
)
"""A fine-tuned model's file may still hold pretraining heads, buffers and a loss's weights."""


def weight_files(folder: Path) -> list[Path]:
    """Lists the safetensors files. Shards are found by name, since their index could name any path."""
    return sorted(folder.glob("model.safetensors")) or sorted(folder.glob("model-*.safetensors"))


def read_safetensors(files: Iterable[Path]) -> Tensors:
    """Returns the tensors of all the files, under the names that the files give them."""
    tensors: Tensors = {}
    for file in files:
        require(file.is_file(), f"{file} is not a regular file, or is a link to one that is gone.")
        try:
            tensors |= load_file(file)
        except (SafetensorError, AttributeError, OSError, TypeError, ValueError) as error:
            # A tensor of a type that NumPy lacks also ends here.
            raise UserError(f"{file} is damaged or cut short ({error}). Download it again.") from None
    return tensors


def read_tensors(folder: Path, family: Family) -> Tensors:
    """Reads all of a folder's tensors, each under its `canonical_name`."""
    files = weight_files(folder)
    require(files, f"{folder} has no model.safetensors. Pickled weights are not read: save the model as safetensors.")
    tensors = {canonical_name(name, family): tensor for name, tensor in read_safetensors(files).items()}
    # Of tensors that are tied, a file may keep any one.
    for name in (*family.embedding_aliases, family.output_weight_name):
        if name in tensors:
            tensors.setdefault(family.embeddings_name, tensors[name])
    return tensors


def canonical_name(name: str, family: Family) -> str:
    """Drops the base model's prefix, such as "bert.", and renames TensorFlow's gamma and beta to weight and bias."""
    name = name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
    return name.removeprefix(f"{family.base_model_prefix}.")


def resolve_tied_tensors(family: Family, config: TransformerConfig, tensors: Tensors) -> TransformerConfig:
    """Follows transformers where a file holds two copies of a tied tensor, and returns the config that results."""
    if "masked_lm/bias" in family.head_names and family.output_bias_name in tensors:
        tensors[family.head_names["masked_lm/bias"]] = tensors[family.output_bias_name]  # This copy is the one used.
    embeddings = tensors.get(family.embeddings_name, np.zeros(0))
    output_weight = tensors.get(family.output_weight_name, embeddings)
    if config.tied and not np.array_equal(output_weight, embeddings):  # transformers ties no tensors that differ.
        return replace(config, tied=False)
    return config


def convert_weights(model: ConfigFile, tensors: Tensors, head: TaskHead | None, folder: Path) -> Params:
    """Returns lmjax's weights for the encoder and the task head, or else for the pretraining heads in the files."""
    params = {}
    used_names = set()
    for path, shape in _param_shapes(model, tensors, head).items():
        layout = model.family.tensor_layout(path, model.config, model.hf_config)
        assert layout, f"The family {model.family.model_type} has no name for the parameter {path}."
        require(layout.name in tensors, f"{folder} lacks the tensor {layout.name}. The checkpoint is incomplete.")
        tensor = tensors[layout.name]
        require(
            tensor.shape == layout.hf_shape(shape),
            f"{folder}: {layout.name} has shape {tensor.shape}, and config.json implies {layout.hf_shape(shape)}.",
        )
        params[path] = layout.to_param(tensor)
        check_finite({layout.name: params[path]}, folder)
        used_names.add(layout.name)
    _check_unused(sorted(tensors.keys() - used_names), model.hf_config, folder)

    weights = unflatten_dict(params, sep="/")
    if head:
        weights["head"] = {head.layer_name: weights.pop(head.head_type)}
    return weights


def _param_shapes(model: ConfigFile, tensors: Tensors, head: TaskHead | None) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each parameter to import, by its path. A task head's paths start with its `HeadType`."""
    every_part = pretrained_shapes(model.config, model.vocab_size)
    if head:
        parts = {"encoder", *head.hidden_parts(model.family)}
    else:
        parts = _pretrained_parts_in_files(model, every_part, tensors)
    wanted = flatten_dict({part: every_part[part] for part in sorted(parts)}, sep="/")
    shapes = {path: param.shape for path, param in wanted.items()}
    if head:
        shapes[f"{head.head_type}/kernel"] = (model.config.width, len(head.labels))
        shapes[f"{head.head_type}/bias"] = (len(head.labels),)
    return shapes


def _pretrained_parts_in_files(model: ConfigFile, every_part: Params, tensors: Tensors) -> set[str]:
    """Returns the top-level keys of the weights for which the files hold any tensor."""
    parts = {"encoder"}
    for path in flatten_dict(every_part, sep="/"):
        layout = model.family.tensor_layout(path, model.config, model.hf_config)
        if layout and layout.name in tensors:
            parts.add(path.split("/")[0])
    parts.discard("neck")  # Without a task head, these tensors are the masked-LM head's transform.
    if not model.config.tied and model.family.output_weight_name not in tensors:
        parts.discard("masked_lm")
    return parts


def _check_unused(names: list[str], hf_config: HfConfig, folder: Path) -> None:
    """Refuses an unused tensor of a block, and one of a layer that a custom class adds to its head, such as a CRF."""
    architecture = architecture_of(hf_config)
    has_custom_head = head_type_of(hf_config) is not None and not _is_transformers_task_class(architecture)
    for name in names:
        require(
            not _BLOCK_WEIGHT.search(name), f"{folder} holds the tensor {name}, for which config.json has no place."
        )
        require(
            not has_custom_head or _UNUSED_BY_TASK_HEADS.match(name),
            f"{folder}: the head of {architecture:.80} has the tensor {name}, and is not supported."
            f" {ENCODER_ALONE_HINT}",
        )


def _is_transformers_task_class(architecture: str) -> bool:
    """Returns whether the class is one of transformers' own, which skip a tensor that they have no use for."""
    match = _TASK_CLASS.fullmatch(architecture)
    return match is not None and any(match[1] == family.class_prefix for family in FAMILIES.values())
