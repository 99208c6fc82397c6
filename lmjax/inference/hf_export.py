"""Writing a `Model` as a transformers or sentence-transformers folder."""

from pathlib import Path
from typing import Any, cast

import numpy as np

from lmjax.common.arrays import Params
from lmjax.common.errors import UserError, require
from lmjax.inference.model import Model
from lmjax.inference.squad_settings import task_config_entries
from lmjax.interop.hf.export import WITHOUT_HEAD_HINT, export_model
from lmjax.interop.hf.heads import TaskHead
from lmjax.interop.hf.reading import Checkpoint
from lmjax.interop.sentence_transformers.cross_encoder import activation_settings
from lmjax.interop.sentence_transformers.pipeline import Pipeline, write_pipeline
from lmjax.interop.static_embedder import StaticCheckpoint, write_static_embedder
from lmjax.io.storage import write_json
from lmjax.models.embedder_config import Activation, EmbedderConfig
from lmjax.models.encoder_config import Pooling
from lmjax.models.static_config import StaticEmbedderConfig
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.task import Task
from lmjax.tokenizers.static_tokenizer import StaticTokenizer
from lmjax.tokenizers.tokenizer_settings import read_optional_json


def to_huggingface(folder: Path, model: Model, with_head: bool) -> str:
    """Writes the model into a new folder, and returns the name of the class that loads it."""
    config = model.config
    if isinstance(config, StaticEmbedderConfig):
        return _export_static_embedder(folder, model, with_head)
    if not isinstance(config, TransformerConfig):
        raise UserError(f"`format=hf` takes a transformer or a static embedder, and this model is {config.noun}.")
    checkpoint = Checkpoint(config, model.description.vocab_size, model.weights, model.tokenizer, head=None)
    head = model.description.head
    if not with_head:
        architecture = export_model(folder, _without_heads(checkpoint))
    elif head is None or head.prompt:  # With a prompt, the decoder writes the answers, and there is no head to export.
        architecture = export_model(folder, checkpoint)
    elif head.embedding:
        return _export_with_dense_head(folder, checkpoint, head)
    else:
        architecture = _export_with_task_class(folder, checkpoint, head)

    if embedding := model.description.embedding:
        max_length = min(embedding.max_length or config.max_length, config.max_length)
        pipeline = Pipeline(embedding, model.weights.get("embedding", {}), max_length=max_length)
        write_pipeline(folder, pipeline, config.width)
    return architecture


def steps_not_exported(model: Model, with_head: bool) -> list[str]:
    """Lists what lmjax does around the model's weights, and the library that loads the export does not."""
    steps: list[str] = []
    head = model.description.head
    if head and with_head:
        steps += head.task.steps_not_exported
    if isinstance(model.config, StaticEmbedderConfig) and model.config.drops_unknown:
        # An unknown token's vector is zeros, so it only shortens the mean, which normalising undoes.
        embedding = model.description.embedding or EmbedderConfig()
        if embedding.layers or not embedding.normalize:
            steps.append("removal of unknown tokens")
    return steps


def _export_static_embedder(folder: Path, model: Model, with_head: bool) -> str:
    """Writes a sentence-transformers folder whose first module is a StaticEmbedding, and whose last is any head."""
    config = model.config
    assert isinstance(config, StaticEmbedderConfig) and isinstance(model.tokenizer, StaticTokenizer)
    embedding = model.description.embedding or EmbedderConfig()
    pipeline = Pipeline(embedding, model.weights.get("embedding", {}), max_length=embedding.max_length)
    head = model.description.head if with_head else None
    if head:
        require(head.embedding, f"sentence-transformers has no module for this model's head. {WITHOUT_HEAD_HINT}")
        pipeline = _pipeline_with_head(head, model.weights, config.width)

    table = model.params["tokens"]
    normalize = embedding.normalize and not embedding.layers
    write_static_embedder(folder, StaticCheckpoint(config, table, model.tokenizer, pipeline.max_length, normalize))
    if head:
        _add_to_config(folder, _hf_head(head).config_entries())
    write_pipeline(folder, pipeline, config.width, is_static=True)
    return "SentenceTransformer"


def _without_heads(checkpoint: Checkpoint) -> Checkpoint:
    weights: Params = {part: checkpoint.weights[part] for part in ("encoder", "pooler") if part in checkpoint.weights}
    return checkpoint._replace(weights=weights)


def _export_with_task_class(folder: Path, checkpoint: Checkpoint, head: HeadConfig) -> str:
    """Writes the model as one of transformers' classes for a task, such as BertForSequenceClassification."""
    hf_head = _hf_head(head)
    weights = checkpoint.weights
    if head.pooling:
        hf_head = hf_head._replace(pooling=cast(Pooling, head.pooling), max_length=head.max_length)
        weights = weights | {"head": {"segment": _output_layer(weights["head"]["segment"], head.task)}}
    architecture = export_model(folder, checkpoint._replace(weights=weights, head=hf_head))

    entries = task_config_entries(head.task)
    if hf_head.kind == "regression":  # Where none is stated, CrossEncoder applies a sigmoid.
        entries |= activation_settings(head.activation or "identity")
    elif _output_activation(head) == "sigmoid":
        entries |= activation_settings("sigmoid")
    _add_to_config(folder, entries)
    return architecture


def _export_with_dense_head(folder: Path, checkpoint: Checkpoint, head: HeadConfig) -> str:
    """Writes a sentence-transformers folder whose last module is the head, and names its outputs in config.json."""
    width = checkpoint.config.width
    pipeline = _pipeline_with_head(head, checkpoint.weights, width)
    export_model(folder, _without_heads(checkpoint))
    _add_to_config(folder, _hf_head(head).config_entries())
    write_pipeline(folder, pipeline, width)
    return "CrossEncoder" if pipeline.is_cross_encoder else "SentenceTransformer"


def _pipeline_with_head(head: HeadConfig, weights: Params, encoder_width: int) -> Pipeline:
    """Returns the modules of the embedder that a head reads, with that head as a last Dense module."""
    assert head.embedding is not None
    layer = _output_layer(weights["head"]["segment"], head.task)
    layer["kernel"] = layer["kernel"] * head.embedding.head_scale(encoder_width)
    return Pipeline(
        head.embedding,
        weights.get("embedding", {}),
        head=layer,
        max_length=head.max_length,
        activation=_output_activation(head),
        is_cross_encoder=head.activation is not None,
    )


def _hf_head(head: HeadConfig) -> TaskHead:
    """Returns transformers' counterpart of a head, or raises an error that names what transformers lacks."""
    if head.readout:
        lacking = "a readout"
    elif head.mix:
        lacking = "a mix of layers"
    elif head.task.transformers_head:
        kind, labels = head.task.transformers_head
        return TaskHead(kind, labels)
    elif head.task.is_tagger:
        lacking = "a CRF"
    else:
        lacking = f"a head for the task {head.task.name}"
    raise UserError(f"transformers has no class with {lacking}. {WITHOUT_HEAD_HINT}")


def _output_activation(head: HeadConfig) -> Activation | None:
    """Returns what CrossEncoder must apply to the logits. In lmjax, a multi-label task applies its sigmoid itself."""
    if head.activation and head.task.is_multi_label:
        return "sigmoid"
    return head.activation


def _output_layer(layer: Params, task: Task) -> Params:
    """Returns a head's last layer, rescaled to give a classifier's calibrated logits or a regressor's own units."""
    factor, offset = task.exported_scaling
    return {"kernel": np.asarray(layer["kernel"]) * factor, "bias": np.asarray(layer["bias"]) * factor + offset}


def _add_to_config(folder: Path, entries: dict[str, Any]) -> None:
    path = folder / "config.json"
    write_json(path, read_optional_json(path) | entries)
