"""Writing a model as a folder that transformers reads."""

from collections import defaultdict
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from safetensors import SafetensorError
from safetensors.numpy import save_file

from lmjax.common.arrays import Params
from lmjax.common.errors import RunError, UserError, require
from lmjax.interop.hf.architectures import HeadType, HfConfig
from lmjax.interop.hf.config import family_of, supports_masked_lm_head, unsupported_fields
from lmjax.interop.hf.families import FAMILIES
from lmjax.interop.hf.families.base import Family, HfClass
from lmjax.interop.hf.generation_config import write_generation
from lmjax.interop.hf.heads import TaskHead
from lmjax.interop.hf.reading import Checkpoint
from lmjax.interop.hf.tensor_layout import TensorLayout, Tensors
from lmjax.interop.hf.tokenizer import write_tokenizer
from lmjax.io.storage import write_json
from lmjax.models.transformer_config import TransformerConfig

WITHOUT_HEAD_HINT = "`head=false` writes the encoder alone."

_TASK_SUFFIXES: dict[HeadType, str] = {
    "sequence_classification": "ForSequenceClassification",
    "token_classification": "ForTokenClassification",
    "question_answering": "ForQuestionAnswering",
}


def export_model(folder: Path, model: Checkpoint) -> str:
    """Writes the model into a new folder, and returns the name of the class that loads it."""
    config, vocab_size, weights, tokenizer, head = model
    weights = jax.device_get(weights)
    family = _exportable_family(config)
    if head:
        hf_class = _task_class(family, head, weights)
    else:
        hf_class = _pretrained_class(family, config, weights)
    architecture = family.class_prefix + hf_class.suffix

    specials = tokenizer.specials
    hf_config = family.write_config(config, specials.pad) | {
        "architectures": [architecture],
        "vocab_size": vocab_size,
        "bos_token_id": specials.sep if config.causal else specials.cls,
        "eos_token_id": specials.sep,
    }
    exported = {part: weights[part] for part in ("encoder", *hf_class.parts)}
    pooling = None
    max_length = tokenizer.model_max_length
    if head:
        hf_config |= head.config_entries()
        exported[head.head_type] = weights["head"][head.layer_name]
        pooling = head.pooling
        max_length = head.max_length
    params = flatten_dict(exported, sep="/")
    family.prepare_export(hf_config, params, tokenizer, pooling)
    tensors = _to_tensors(params, family, config, hf_config, hf_class)

    folder.mkdir()
    write_tokenizer(folder, tokenizer, max_length or config.max_length, has_token_types=config.token_types > 1)
    if hf_class.generates:
        write_generation(folder, tokenizer, config)
    write_json(folder / "config.json", hf_config)
    _write_tensors(folder, tensors)
    return architecture


def _exportable_family(config: TransformerConfig) -> Family:
    """Returns the model's family, or raises an error that names the fields which transformers cannot express."""
    family = family_of(config)
    relation = "family"
    if family is None:
        family = min(FAMILIES.values(), key=lambda candidate: len(unsupported_fields(candidate, config)))
        relation = "nearest family"
    if fields := unsupported_fields(family, config):
        raise UserError(
            f"transformers cannot express this model. Its {relation} is {family.model_type},"
            f" which does not allow: {', '.join(fields)}."
        )
    return family


def _pretrained_class(family: Family, config: TransformerConfig, weights: Params) -> HfClass:
    """Returns the first of the family's classes without a task head for which the model has all the weights."""
    for hf_class in family.pretrained_classes:
        parts = hf_class.parts
        if config.tied:  # The embeddings serve as the output layer.
            parts = tuple(part for part in parts if part != "output")
        if "masked_lm" in parts and not supports_masked_lm_head(family, config):
            continue
        if all(part in weights for part in parts):
            return hf_class._replace(parts=parts)
    if "pooler" in family.base_model_names and "pooler" in weights:
        return HfClass("Model", ("pooler",), has_prefix=False)
    return HfClass("Model", has_prefix=False)


def _task_class(family: Family, head: TaskHead, weights: Params) -> HfClass:
    """Returns the family's class for a task head, or raises an error if that class computes something else."""
    suffix = _TASK_SUFFIXES[head.head_type]
    name = family.class_prefix + suffix
    require(
        head.head_type in family.classifier_names,
        f"This model's head cannot be written as that of {name}. {WITHOUT_HEAD_HINT}",
    )
    require(
        head.pooling in (None, family.default_pooling, *family.other_poolings),
        f"{name} has no `pooling={head.pooling}`."
        f" Fine-tune with `pooling={family.default_pooling}`, or {WITHOUT_HEAD_HINT}",
    )
    require(
        ("neck" in weights) == family.has_head_transform,
        f"{name} has a dense layer before its head, which a frozen encoder's head lacks. {WITHOUT_HEAD_HINT}",
    )
    return HfClass(suffix, head.hidden_parts(family))


def _to_tensors(
    params: Params, family: Family, config: TransformerConfig, hf_config: HfConfig, hf_class: HfClass
) -> Tensors:
    """Converts parameters, given by their paths, to tensors under the full names that the class gives them."""
    layouts: dict[str, TensorLayout] = {}
    parts_by_name: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for path, param in params.items():
        layout = family.tensor_layout(path, config, hf_config)
        assert layout, f"The family {family.model_type} has no name for the parameter {path}."
        name = layout.name
        if layout.in_base_model and hf_class.has_prefix:
            name = f"{family.base_model_prefix}.{name}"
        layouts[name] = layout
        parts_by_name[name][layout.part] = param

    tensors = {}
    for name, layout in layouts.items():
        parts = [parts_by_name[name][part] for part in range(layout.num_parts)]
        tensors[name] = layout.to_tensor(parts)
    if "masked_lm" in hf_class.parts and not config.tied:  # An untied decoder uses a bias of its own.
        tensors[family.output_bias_name] = tensors[family.head_names["masked_lm/bias"]].copy()
    return tensors


def _write_tensors(folder: Path, tensors: Tensors) -> None:
    path = folder / "model.safetensors"
    try:
        save_file(tensors, path, metadata={"format": "pt"})
    except SafetensorError as error:
        raise RunError(f"model.safetensors could not be written: {error}") from None
    path.chmod((folder / "config.json").stat().st_mode)  # safetensors makes the file readable by its owner alone.
