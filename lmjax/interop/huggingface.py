"""Reading a Hugging Face checkpoint from safetensors."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError
from safetensors.numpy import load_file

from lmjax import limits
from lmjax.arrays import SHORTEST_ROW, Params
from lmjax.errors import UserError, require
from lmjax.interop.checks import check_finite, check_setting, check_settings
from lmjax.interop.families import FAMILIES
from lmjax.interop.hf_settings import Settings, first_position, read_settings
from lmjax.interop.hf_tensors import link
from lmjax.model_files import read_json
from lmjax.models.parts import pretrained_shapes
from lmjax.models.readout import POOLERS, Pooling
from lmjax.models.transformer_config import FamilyName, TransformerConfig
from lmjax.text.loading import load_tokenizer
from lmjax.text.tokenizer import SETTINGS_FILE, Tokenizer

logger = logging.getLogger(__name__)

_IN_A_BLOCK = re.compile(r"(^|\.)(layer|layers|h|block)\.\d+\.(?!.*EncDecAttention.relative).*weight$")


class TaskHead(NamedTuple):
    """A head that transformers has a class for."""

    kind: Literal["label", "labels", "number", "tags", "span"]
    labels: tuple[str, ...]
    pooling: Pooling | None = None
    cut: int | None = None
    """The tokens after which a head for texts reads no further, if not the model's limit."""

    @property
    def layers(self) -> tuple[str, str]:
        """Its layer's name in our weights, and in a family's table."""
        level = "segment" if self.pooling else "token"
        return level, "span" if self.kind == "span" else level

    def parts(self, family: FamilyName) -> list[str]:
        """What lies between it and the encoder."""
        return ["neck"] if family == "modernbert" else ["pooler"] * (self.pooling in POOLERS)


class Checkpoint(NamedTuple):
    config: TransformerConfig
    vocab_size: int
    weights: Params
    tokenizer: Tokenizer
    head: TaskHead | None


def read_config(path: Path) -> tuple[Settings, TransformerConfig, int]:
    """config.json's content, the shape that it gives, and the vocabulary's size."""
    settings = read_json(path)
    name: Any = str(settings.get("model_type", "bert" if "num_hidden_layers" in settings else None))
    require(name in FAMILIES, f"{path}: the architecture {name!r} is not supported. Supported: {', '.join(FAMILIES)}.")
    if isinstance(layers := settings.get(theirs := FAMILIES[name].settings["layers"][0]), int):
        limits.check("layers", layers, path, theirs)  # ahead of the rest, since ModernBERT's layers are listed
    try:
        config, vocab_size = read_settings(name, settings), settings.get("vocab_size", 30522)
        require(first_position(name, settings) >= 0, "pad_token_id is negative")
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} cannot be followed: {str(error).rstrip('.')}.") from None
    check_settings(config, path)
    check_setting("vocab_size", vocab_size, int, path)
    require(vocab_size > 0, f"{path}: vocab_size cannot be {vocab_size}.")
    return settings, config, vocab_size


def import_model(folder: Path) -> Checkpoint:
    """With whichever heads the files hold."""
    settings, config, vocab_size = read_config(path := folder / "config.json")
    name: Any = config.family
    tensors = _read_tensors(folder, FAMILIES[name].prefix)
    if "predictions.decoder.bias" in tensors:  # ALBERT's published files have two, and transformers uses this one
        tensors["predictions.bias"] = tensors["predictions.decoder.bias"]
    if not any(x.startswith("decoder.block") for x in tensors):
        config = replace(config, decoder_layers=0)
    elif not config.tied:  # newer files leave out a table that equals the embeddings
        tensors.setdefault("lm_head.weight", tensors.get("shared.weight", np.zeros(0)))

    shapes, head = pretrained_shapes(config, vocab_size), read_head(name, settings, tensors, path)
    links = {x: link(x, name, config, first_position(name, settings)) for x in flatten_dict(shapes, sep="/")}
    parts = {"encoder"} | {ours.split("/")[0] for ours, found in links.items() if found and found.name in tensors}
    parts -= {"neck"} if settings.get("tie_word_embeddings", True) else {"neck", "masked_lm"}
    if head:
        (level, theirs), count = head.layers, len(head.labels)
        sizes = {"kernel": (config.width, count), "bias": (count,)}
        shapes["head"] = {level: {leaf: jax.ShapeDtypeStruct(size, np.float32) for leaf, size in sizes.items()}}
        links |= {f"head/{level}/{leaf}": link(f"{theirs}/{leaf}", name, config) for leaf in sizes}
        parts = {"encoder", "head", *head.parts(name)}
        tensors.setdefault("score.bias", np.zeros(count))  # GPT-2's has none

    weights, used = {}, set()
    for ours, like in flatten_dict({part: shapes[part] for part in sorted(parts)}, sep="/").items():
        found = links[ours]
        assert found
        require(found.name in tensors, f"{folder} lacks the tensor {found.name}. The checkpoint is incomplete.")
        shape, wanted = tensors[found.name].shape, found.their_shape(like.shape)
        require(shape == wanted, f"{folder}: {found.name} has shape {shape}, and config.json implies {wanted}.")
        weights[ours] = found.read(tensors[found.name])
        check_finite({found.name: weights[ours]}, folder)
        used.add(found.name)
    extra = next(filter(_IN_A_BLOCK.search, sorted(tensors.keys() - used)), None)
    require(extra is None, f"{folder} holds the tensor {extra}, for which config.json has no place.")
    tokenizer = load_tokenizer(folder, defaults=dict(FAMILIES[name].tokens))
    if not head:  # GPT-2 joins a pair's texts with nothing, from which a new head could not learn where they part
        tokenizer = tokenizer.with_framing(tokenizer.framing._replace(between=tokenizer.framing.between or 1))
    elif head.pooling:
        head = head._replace(cut=_read_cut(folder / SETTINGS_FILE, config))
    return Checkpoint(config, vocab_size, unflatten_dict(weights, sep="/"), tokenizer, head)


def read_head(name: FamilyName, settings: Settings, tensors: Params, path: Path) -> TaskHead | None:
    """Heads for texts and for tokens name their tensors alike, so only the config tells them apart."""
    family, classes = FAMILIES[name], settings.get("architectures") or []
    architecture = " ".join(map(str, classes if isinstance(classes, list) else [classes]))
    kinds = {"QuestionAnswering": "span", "TokenClassification": "token", "SequenceClassification": "segment"}
    layer = next((layer for suffix, layer in kinds.items() if suffix in architecture), None)
    if not layer or layer not in family.heads:
        if layer:
            logger.warning(f"{path}: the head of {architecture} is not supported, and is left out.")
        return None
    if layer == "span":
        return TaskHead("span", ("start", "end"))
    count = len(np.atleast_1d(tensors.get(f"{family.heads[layer]}.weight", [0, 1])))
    limits.check("dimension", count, path.parent, "the number of labels")
    names = settings.get("id2label") or {str(index): f"LABEL_{index}" for index in range(count)}
    require(isinstance(names, dict), f"{path}: id2label is not a JSON object.")
    labels = tuple(str(names[str(index)]) for index in range(len(names)) if str(index) in names)
    require(len(labels) == len(names), f"{path}: id2label does not number its labels from 0.")
    if layer == "token":
        return TaskHead("tags", labels)
    pooling = settings.get("classifier_pooling", "cls") if name == "modernbert" else family.pooling
    check_setting("classifier_pooling", pooling, Pooling, path)
    if settings.get("problem_type") == "multi_label_classification":
        return TaskHead("labels", labels, pooling)
    if len(labels) > 1 and settings.get("problem_type") == "regression":  # several numbers at once: the encoder alone
        return None
    return TaskHead("label" if len(labels) > 1 else "number", labels, pooling)


def _read_cut(path: Path, config: TransformerConfig) -> int | None:
    """A tokenizer without a limit states a huge one."""
    length = read_json(path).get("model_max_length") if path.exists() else None
    return length if type(length) is int and SHORTEST_ROW <= length < config.max_length else None


def _read_tensors(folder: Path, prefix: str) -> dict[str, np.ndarray]:
    """Shards are found by their names. Their index, which could name any path, is not read."""
    files = sorted(folder.glob("model.safetensors")) or sorted(folder.glob("model-*.safetensors"))
    require(files, f"{folder} has no model.safetensors. Pickled weights are not read: save the model as safetensors.")
    tensors: dict[str, np.ndarray] = {}
    for file in files:
        require(file.is_file(), f"{file} is not a regular file, or is a link to one that is gone.")
        try:
            tensors |= load_file(file)
        except (SafetensorError, AttributeError, OSError, TypeError, ValueError) as error:  # or a type that NumPy lacks
            raise UserError(f"{file} is damaged or cut short ({error}). Download it again.") from None
    return {_modern(name).removeprefix(f"{prefix}."): tensor for name, tensor in tensors.items()}


def _modern(name: str) -> str:
    """Checkpoints converted from TensorFlow call a norm's tensors gamma and beta."""
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
