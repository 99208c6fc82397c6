"""Reading a Hugging Face model's tensors from safetensors, and making our weights of them."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError
from safetensors.numpy import load_file

from lmjax.common.arrays import Params
from lmjax.common.errors import UserError, require
from lmjax.interop.checks import check_finite
from lmjax.interop.hf.config import Settings, first_position
from lmjax.interop.hf.families import FAMILIES, Family
from lmjax.interop.hf.heads import ENCODER_ALONE, TaskHead, architecture_of, head_layer
from lmjax.interop.hf.tensors import link
from lmjax.models.pretrained_shapes import pretrained_shapes
from lmjax.models.transformer_config import FamilyName, TransformerConfig

Tensors = dict[str, np.ndarray]

_IN_A_BLOCK = re.compile(r"(^|\.)(layer|layers|h|block)\.\d+\.(?!.*EncDecAttention.relative).*weight$")
"""The weights of a transformer block, but for a cross-attention position bias that old T5 files hold and none uses."""
_TASK_CLASS = re.compile(
    f"({'|'.join(family.title for family in FAMILIES.values())})"
    "For(SequenceClassification|TokenClassification|QuestionAnswering|MultipleChoice)"
)
"""transformers' own classes, which pass over a tensor that they have no use for."""
_UNUSED_BY_TASK_HEADS = re.compile(
    r"(pooler|cls|lm_head|predictions|decoder|vocab_\w+|\w+_predictions|generator_lm_head)\."
    r"|.*(_ids|embed_tokens\.weight|attn\.(masked_)?bias|inv_freq|pos_weight|class_weights?|loss\w*\.weight)$"
)
"""A fine-tuned model's file may still hold pretraining heads, buffers and a loss's weights."""


def weight_files(folder: Path) -> list[Path]:
    """Lists the safetensors files. Shards are found by name, since their index could name any path."""
    return sorted(folder.glob("model.safetensors")) or sorted(folder.glob("model-*.safetensors"))


def read_safetensors(files: Iterable[Path]) -> Tensors:
    tensors: Tensors = {}
    for file in files:
        require(file.is_file(), f"{file} is not a regular file, or is a link to one that is gone.")
        try:
            tensors |= load_file(file)
        except (SafetensorError, AttributeError, OSError, TypeError, ValueError) as error:  # or a type that NumPy lacks
            raise UserError(f"{file} is damaged or cut short ({error}). Download it again.") from None
    return tensors


def read_tensors(folder: Path, family: Family) -> Tensors:
    """Reads all of a folder's tensors, each under its `canonical_name`."""
    files = weight_files(folder)
    require(files, f"{folder} has no model.safetensors. Pickled weights are not read: save the model as safetensors.")
    tensors = {canonical_name(name, family): tensor for name, tensor in read_safetensors(files).items()}
    # Of tensors that are tied, a file may keep any one.
    for twin in ("encoder.embed_tokens.weight", family.output_table):
        if twin in tensors:
            tensors.setdefault(family.embeddings, tensors[twin])
    return tensors


def canonical_name(name: str, family: Family) -> str:
    """Drops the base model's prefix, such as `bert.`, and renames TensorFlow's gamma and beta to weight and bias."""
    name = name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
    return name.removeprefix(f"{family.prefix}.")


def fit_to_tensors(name: FamilyName, config: TransformerConfig, tensors: Tensors) -> TransformerConfig:
    """Adds to the config what only the tensors show: whether T5 has a decoder, and whether the output is tied.

    It adds to `tensors` those that files may leave out.
    """
    family = FAMILIES[name]
    embeddings = tensors.get(family.embeddings, np.zeros(0))
    if not any(key.startswith("decoder.block") for key in tensors):
        config = replace(config, decoder_layers=0)
    if config.decoder_layers and not config.tied:
        tensors.setdefault(family.output_table, embeddings)
    # transformers ties no tensors that differ, whatever the config says.
    if config.tied and not np.array_equal(tensors.get(family.output_table, embeddings), embeddings):
        config = replace(config, tied=False)
        if config.decoder_layers:  # Our tied T5 scales its logits, and our untied one does not.
            tensors[family.output_table] = tensors[family.output_table].astype(np.float32) * config.width**-0.5
    if "masked_lm/bias" in family.heads and family.output_bias in tensors:  # Of two biases, this one is used.
        tensors[family.heads["masked_lm/bias"]] = tensors[family.output_bias]
    return config


def convert_weights(
    name: FamilyName,
    config: TransformerConfig,
    vocab_size: int,
    settings: Settings,
    tensors: Tensors,
    head: TaskHead | None,
    folder: Path,
) -> Params:
    """Gives our weights for the encoder and the task's head, or else for the pretraining heads in the files."""
    shapes = pretrained_shapes(config, vocab_size)
    links = {ours: link(ours, name, config, first_position(name, settings)) for ours in flatten_dict(shapes, sep="/")}
    if head:
        level, theirs = head.layers
        sizes = {"kernel": (config.width, len(head.labels)), "bias": (len(head.labels),)}
        shapes["head"] = {level: {leaf: jax.ShapeDtypeStruct(size, np.float32) for leaf, size in sizes.items()}}
        links |= {f"head/{level}/{leaf}": link(f"{theirs}/{leaf}", name, config) for leaf in sizes}
        parts = {"encoder", "head", *head.parts(name)}
        if name == "gpt2" and head.pooling:  # This head has no bias.
            tensors.setdefault("score.bias", np.zeros(len(head.labels)))
    else:
        parts = {"encoder"} | {ours.split("/")[0] for ours, found in links.items() if found and found.name in tensors}
        parts.discard("neck")
        if not config.tied and FAMILIES[name].output_table not in tensors:
            parts.discard("masked_lm")
        if name == "modernbert" and not settings.get("decoder_bias", True):
            tensors["decoder.bias"] = np.zeros(vocab_size)

    weights = {}
    used = set()
    for ours, like in flatten_dict({part: shapes[part] for part in sorted(parts)}, sep="/").items():
        found = links[ours]
        assert found
        require(found.name in tensors, f"{folder} lacks the tensor {found.name}. The checkpoint is incomplete.")
        shape = tensors[found.name].shape
        wanted = found.their_shape(like.shape)
        require(shape == wanted, f"{folder}: {found.name} has shape {shape}, and config.json implies {wanted}.")
        weights[ours] = found.read(tensors[found.name])
        check_finite({found.name: weights[ours]}, folder)
        used.add(found.name)
    _check_unused(sorted(tensors.keys() - used), settings, folder)
    return unflatten_dict(weights, sep="/")


def _check_unused(names: list[str], settings: Settings, folder: Path) -> None:
    """Refuses a tensor of a block, and one of a layer that a task's own class adds, such as a CRF."""
    has_own_head = head_layer(settings) and not _TASK_CLASS.fullmatch(architecture_of(settings))
    for name in names:
        require(not _IN_A_BLOCK.search(name), f"{folder} holds the tensor {name}, for which config.json has no place.")
        require(
            not has_own_head or _UNUSED_BY_TASK_HEADS.match(name),
            f"{folder}: the head of {architecture_of(settings):.80} has the tensor {name}, and is not supported."
            f" {ENCODER_ALONE}",
        )
