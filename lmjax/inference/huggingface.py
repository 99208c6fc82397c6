"""Converts between a `Model` and a transformers or sentence-transformers folder, matching our tasks to their heads."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from lmjax.common.arrays import Params
from lmjax.common.errors import UserError, require
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.inference.squad_settings import imported_squad, squad_settings
from lmjax.interop.hf.export import HEADLESS, export_model
from lmjax.interop.hf.heads import TaskHead
from lmjax.interop.hf.reading import Checkpoint, config_file, import_model
from lmjax.interop.sentence_transformers.cross_encoder import activation_settings, read_output_activation
from lmjax.interop.sentence_transformers.pipeline import (
    Pipeline,
    encoder_folder,
    label_settings,
    read_pipeline,
    read_pipeline_head,
    write_pipeline,
)
from lmjax.io.model_files import read_json
from lmjax.io.storage import write_json
from lmjax.models.encoders import NOUNS
from lmjax.models.pooling import Pooling
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.task import Task
from lmjax.tasks.classify import Classify
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tasks.regress import Regress
from lmjax.tasks.squad import Squad
from lmjax.tasks.tagging.tag import Tag
from lmjax.tokenizers.lowercasing import with_lowercasing
from lmjax.training.precision import DTypeName


def from_huggingface(folder: Path, dtype: DTypeName) -> Model:
    pipeline = read_pipeline(folder)
    checkpoint = import_model(encoder_folder(folder))
    config_path = config_file(encoder_folder(folder))
    config = checkpoint.config
    if pipeline.max_length and config.positions in ("relative", "rotary"):  # no table of positions limits these
        config = replace(config, max_length=max(config.max_length, pipeline.max_length))
    max_length = min(pipeline.max_length or config.max_length, config.max_length)
    tokenizer = with_lowercasing(checkpoint.tokenizer) if pipeline.lowercase else checkpoint.tokenizer
    weights = dict(checkpoint.weights)
    if pipeline.weights:
        weights["embedding"] = pipeline.weights

    head = None
    if pipeline.embedding and pipeline.head:
        embedding = pipeline.embedding
        task = _our_task(read_pipeline_head(config_path, len(pipeline.head["bias"])))
        head = HeadConfig(task, embedding.pooling, max_length, embedding=embedding)
        # Our head multiplies its input by this scale, and theirs does not.
        kernel = pipeline.head["kernel"] / np.float32(embedding.head_scale(config.width))
        weights["head"] = {"segment": {"kernel": kernel, "bias": pipeline.head["bias"]}}
    elif theirs := checkpoint.head:
        task = _our_task(theirs)
        if theirs.kind == "span":
            task = imported_squad(config_path)
            max_length = min(task.finetune_defaults.max_length, theirs.cut or config.max_length)
        elif not pipeline.max_length:
            max_length = theirs.cut or max_length
        head = HeadConfig(task, theirs.pooling, max_length, neck="neck" in weights)
    if head and head.pooling:
        head = _with_activation(head, config_path, pipeline)
    return Model(ModelDescription(config, checkpoint.vocab_size, head, pipeline.embedding), tokenizer, weights, dtype)


def _our_task(theirs: TaskHead) -> Task:
    match theirs.kind:
        case "label":
            return Classify("classify", any_texts=True, labels=theirs.labels)
        case "labels":
            return MultiLabel("classify", any_texts=True, labels=theirs.labels)
        case "number":
            return Regress("regress", any_texts=True)
        case "tags":
            return Tag("tag", labels=theirs.labels, constrained=False)
        case "span":
            return Squad("squad")


def _with_activation(head: HeadConfig, config_path: Path, pipeline: Pipeline) -> HeadConfig:
    """Follows a cross-encoder's activation. With several outputs, a sigmoid makes each label a decision of its own."""
    labels = getattr(head.task, "labels", ())
    activation = read_output_activation(config_path, pipeline, outputs=len(labels) or 1)
    if activation is None or not labels:
        return replace(head, activation=activation)
    require(
        activation in ("identity", "sigmoid"),
        f"{config_path.parent}: the activation_fn {activation} is not supported for a model with several outputs.",
    )
    if activation == "sigmoid":
        head = replace(head, task=_our_task(TaskHead("labels", labels)))
    return replace(head, activation="identity")


def hf_head_for(task: Task) -> TaskHead | None:
    """Gives transformers' head for the task, without its pooling, or None if it has none."""
    match task:
        case Classify():
            return TaskHead("label", task.labels)
        case MultiLabel():
            return TaskHead("labels", task.labels)
        case Regress():
            return TaskHead("number", (task.label,))
        case Tag(crf=False):
            return TaskHead("tags", task.labels)
        case Squad():
            return TaskHead("span", ("start", "end"))
    return None


def to_huggingface(folder: Path, model: Model, with_head: bool) -> str:
    """Fills a new folder, and gives the name of the class that loads it."""
    config = model.config
    if not isinstance(config, TransformerConfig):
        raise UserError(f"`format=hf` takes a transformer, and this model is {NOUNS[type(config)]}.")
    checkpoint = Checkpoint(config, model.description.vocab_size, model.weights, model.tokenizer, None)
    encoder_parts = {part: model.weights[part] for part in ("encoder", "pooler") if part in model.weights}
    head = model.description.head
    if head and with_head and not head.prompt:
        if head.embedding:
            return _export_with_dense_head(folder, checkpoint._replace(weights=encoder_parts), head, model.weights)
        return _export_with_their_head(folder, checkpoint, head)
    architecture = export_model(folder, checkpoint if with_head else checkpoint._replace(weights=encoder_parts))
    if embedding := model.description.embedding:
        max_length = min(embedding.max_length or config.max_length, config.max_length)
        pipeline = Pipeline(embedding, model.weights.get("embedding", {}), max_length=max_length)
        write_pipeline(folder, pipeline, config.width)
    return architecture


def _export_with_their_head(folder: Path, checkpoint: Checkpoint, head: HeadConfig) -> str:
    """Writes the model as one of transformers' classes for a task."""
    theirs = _exportable_head(head)
    if head.pooling:
        theirs = theirs._replace(pooling=cast(Pooling, head.pooling), cut=head.max_length)
    if isinstance(head.task, Regress):
        layer = _in_data_units(checkpoint.weights["head"]["segment"], head.task)
        checkpoint = checkpoint._replace(weights=checkpoint.weights | {"head": {"segment": layer}})
    architecture = export_model(folder, checkpoint._replace(head=theirs))
    if isinstance(head.task, Regress):  # CrossEncoder would otherwise apply a sigmoid
        _add_to_config(folder, activation_settings(head.activation or "identity"))
    elif head.activation and isinstance(head.task, MultiLabel):
        _add_to_config(folder, activation_settings("sigmoid"))
    elif isinstance(head.task, Squad):
        _add_to_config(folder, squad_settings(head.task))
    return architecture


def _export_with_dense_head(folder: Path, encoder: Checkpoint, head: HeadConfig, weights: Params) -> str:
    """Writes a sentence-transformers folder whose last module is the head, and names its outputs in config.json."""
    assert head.embedding is not None
    width = encoder.config.width
    layer = _in_data_units(weights["head"]["segment"], head.task)
    layer["kernel"] = layer["kernel"] * head.embedding.head_scale(width)
    activation = head.activation
    if activation and isinstance(head.task, MultiLabel):
        activation = "sigmoid"
    pipeline = Pipeline(
        head.embedding,
        weights.get("embedding", {}),
        head=layer,
        max_length=head.max_length,
        activation=activation,
        is_cross_encoder=activation is not None,
    )
    export_model(folder, encoder)
    _add_to_config(folder, label_settings(_exportable_head(head)))
    write_pipeline(folder, pipeline, width)
    return "CrossEncoder" if pipeline.is_cross_encoder else "SentenceTransformer"


def _exportable_head(head: HeadConfig) -> TaskHead:
    """Gives transformers' head for this one, or raises an error that names what transformers lacks."""
    theirs = hf_head_for(head.task)
    if head.readout:
        lacking = "a readout"
    elif head.mix:
        lacking = "a mix of layers"
    elif theirs:
        return theirs
    elif isinstance(head.task, Tag):
        lacking = "a CRF"
    else:
        lacking = f"a head for the task {head.task.name}"
    raise UserError(f"transformers has no class with {lacking}. {HEADLESS}")


def _in_data_units(layer: Params, task: Task) -> Params:
    """Gives a head's last layer. That of a regressor is rescaled from standardised values to the data's own."""
    kernel = np.asarray(layer["kernel"])
    bias = np.asarray(layer["bias"])
    if isinstance(task, Regress):
        return {"kernel": kernel * task.std, "bias": bias * task.std + task.mean}
    return {"kernel": kernel, "bias": bias}


def _add_to_config(folder: Path, settings: dict[str, Any]) -> None:
    path = folder / "config.json"
    write_json(path, read_json(path) | settings)
