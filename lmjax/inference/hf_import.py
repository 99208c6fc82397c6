"""Making a `Model` from a transformers or sentence-transformers folder."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lmjax.common.errors import require
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.inference.squad_settings import read_squad_task
from lmjax.interop.hf.heads import TaskHead
from lmjax.interop.hf.reading import config_file, import_model
from lmjax.interop.sentence_transformers.cross_encoder import read_output_activation
from lmjax.interop.sentence_transformers.listing import encoder_folder
from lmjax.interop.sentence_transformers.pipeline import Pipeline, read_pipeline, read_pipeline_head
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.task import Task
from lmjax.tasks.classify import Classify
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tasks.regress import Regress
from lmjax.tasks.tagging.tag import Tag
from lmjax.tokenizers.lowercasing import with_lowercasing
from lmjax.training.precision import DTypeName


def from_huggingface(folder: Path, dtype: DTypeName) -> Model:
    """Loads the folder's model. A task head becomes the head of the lmjax task that computes the same."""
    pipeline = read_pipeline(folder)
    config, vocab_size, weights, tokenizer, hf_head = import_model(encoder_folder(folder))
    config_path = config_file(encoder_folder(folder))
    if pipeline.max_length and config.positions in ("relative", "rotary"):  # No table of positions limits these.
        config = replace(config, max_length=max(config.max_length, pipeline.max_length))
    max_length = min(pipeline.max_length or config.max_length, config.max_length)
    if pipeline.lowercase:
        tokenizer = with_lowercasing(tokenizer)
    if pipeline.weights:
        weights["embedding"] = pipeline.weights

    head = None
    if pipeline.embedding and pipeline.head:
        embedding = pipeline.embedding
        task = _task_for(read_pipeline_head(config_path, len(pipeline.head["bias"])), config_path)
        head = HeadConfig(task, embedding.pooling, max_length, embedding=embedding)
        # lmjax's head multiplies its input by this scale, and a Dense module does not.
        kernel = pipeline.head["kernel"] / np.float32(embedding.head_scale(config.width))
        weights["head"] = {"segment": {"kernel": kernel, "bias": pipeline.head["bias"]}}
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
