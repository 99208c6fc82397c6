"""Making a `Model` from a transformers, sentence-transformers or model2vec folder."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lmjax.common.arrays import DTypeName, Params
from lmjax.common.errors import require
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.inference.squad_settings import read_squad_task
from lmjax.interop.hf.heads import TaskHead
from lmjax.interop.hf.pickled_weights import pickled_folders, refuse_pickled_weights
from lmjax.interop.hf.reading import check_small_files, config_file, import_model
from lmjax.interop.sentence_transformers.cross_encoder import read_output_activation
from lmjax.interop.sentence_transformers.listing import encoder_folder
from lmjax.interop.sentence_transformers.pipeline import Pipeline, read_pipeline, read_pipeline_head
from lmjax.interop.static_embedder import read_static_embedder
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.task import Task
from lmjax.tasks.classify import Classify
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tasks.regress import Regress
from lmjax.tasks.tagging.tag import Tag
from lmjax.tokenizers.lowercasing import with_lowercasing


def from_huggingface(folder: Path, dtype: DTypeName) -> Model:
    """Loads the folder's model. A task head becomes the head of the lmjax task that computes the same."""
    if pickled_folders(folder):
        check_small_files(encoder_folder(folder))  # Nobody should convert a model only to learn that it cannot load.
        refuse_pickled_weights(folder)
    pipeline = read_pipeline(folder)
    config, vocab_size, weights, tokenizer, hf_head = import_model(encoder_folder(folder))
    config_path = config_file(encoder_folder(folder))
    has_position_table = config.positions not in ("relative", "rotary", "disentangled")
    if pipeline.max_length and not has_position_table:
        config = replace(config, max_length=max(config.max_length, pipeline.max_length))
    max_length = min(pipeline.max_length or config.max_length, config.max_length)
    if pipeline.lowercase:
        tokenizer = with_lowercasing(tokenizer)
    if pipeline.weights:
        weights["embedding"] = pipeline.weights

    head = None
    if pipeline.embedding and pipeline.head:
        head, weights["head"] = _dense_head(pipeline.head, pipeline.embedding, config_path, config.width, max_length)
    elif hf_head:
        task = _task_for(hf_head, config_path)
        if hf_head.kind == "question_answering":
            max_length = min(task.finetune_defaults.max_length, hf_head.max_length or config.max_length)
        elif pipeline.embedding or not pipeline.max_length:  # An embedder's length is not that of the head beside it.
            max_length = hf_head.max_length or max_length
        head = HeadConfig(task, hf_head.pooling, max_length, neck="neck" in weights)
    if head and head.pooling:
        head = _with_output_activation(head, config_path, pipeline)
    return Model(ModelDescription(config, vocab_size, head, pipeline.embedding), tokenizer, weights, dtype)


def from_static_embedder(folder: Path, dtype: DTypeName) -> Model:
    """Loads a model2vec folder, or a sentence-transformers folder whose first module is a StaticEmbedding."""
    refuse_pickled_weights(folder)
    pipeline = read_pipeline(folder)
    config, table, tokenizer, max_length, normalize = read_static_embedder(encoder_folder(folder))
    embedding = replace(pipeline.embedding or EmbedderConfig(), max_length=max_length)
    if normalize is not None and not embedding.layers:  # model2vec follows its config.json, and reads no modules.
        embedding = replace(embedding, normalize=normalize)
    weights: Params = {"encoder": {"tokens": table}}
    if pipeline.weights:
        weights["embedding"] = pipeline.weights

    head = None
    if pipeline.head:
        config_path = encoder_folder(folder) / "config.json"
        head_length = max_length or config.max_length
        head, weights["head"] = _dense_head(pipeline.head, embedding, config_path, config.width, head_length)
    return Model(ModelDescription(config, len(table), head, embedding), tokenizer, weights, dtype)


def _dense_head(
    layer: Params, embedding: EmbedderConfig, config_path: Path, encoder_width: int, max_length: int
) -> tuple[HeadConfig, Params]:
    """Returns the head that computes the same as a last Dense module with the weights `layer`, and its weights."""
    task = _task_for(read_pipeline_head(config_path, len(layer["bias"])), config_path)
    head = HeadConfig(task, embedding.pooling, max_length, embedding=embedding)
    # lmjax's head multiplies its input by this scale, and a Dense module does not.
    kernel = layer["kernel"] / np.float32(embedding.head_scale(encoder_width))
    return head, {"segment": {"kernel": kernel, "bias": layer["bias"]}}


def _task_for(hf_head: TaskHead, config_path: Path) -> Task:
    match hf_head.kind:
        case "single_label_classification":
            return Classify("classify", any_texts=True, labels=hf_head.labels)
        case "multi_label_classification":
            return MultiLabel("classify", any_texts=True, labels=hf_head.labels)
        case "regression":
            return Regress("regress", any_texts=True)
        case "token_classification":
            return Tag("tag", labels=hf_head.labels, constrained=False)
        case "question_answering":
            return read_squad_task(config_path)


def _with_output_activation(head: HeadConfig, config_path: Path, pipeline: Pipeline) -> HeadConfig:
    """Follows a cross-encoder's activation. With several outputs, a sigmoid makes each label a decision of its own."""
    labels = head.task.output_labels
    activation = read_output_activation(config_path, pipeline, num_outputs=len(labels) or 1)
    if activation is None or not labels:
        return replace(head, activation=activation)
    require(
        activation in ("identity", "sigmoid"),
        f"{config_path.parent}: the activation_fn {activation} is not supported for a model with several outputs.",
    )
    if activation == "sigmoid":
        head = replace(head, task=_task_for(TaskHead("multi_label_classification", labels), config_path))
    return replace(head, activation="identity")
