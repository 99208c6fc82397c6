"""Between a `Model` and a Hugging Face folder: which of our tasks are which of their heads."""

from pathlib import Path

import numpy as np

from lmjax.errors import UserError
from lmjax.interop.hf_export import HEADLESS, export_model
from lmjax.interop.huggingface import Checkpoint, TaskHead, import_model
from lmjax.interop.sentence_transformers import read_embedding, write_embedding
from lmjax.models.encoders import NOUNS
from lmjax.models.transformer_config import TransformerConfig
from lmjax.pretrained.model import Model
from lmjax.pretrained.saved import Description
from lmjax.tasks.classify import Classify
from lmjax.tasks.head import Head
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tasks.regress import Regress
from lmjax.tasks.squad import Squad
from lmjax.tasks.tag import Tag
from lmjax.tasks.task import Task
from lmjax.training.devices import DTypeName


def from_huggingface(folder: Path, dtype: DTypeName) -> Model:
    config, vocab_size, weights, tokenizer, theirs = import_model(folder)
    head = None
    if theirs:
        task = {
            "label": Classify("classify", any_texts=True, labels=theirs.labels),
            "labels": MultiLabel("classify", any_texts=True, labels=theirs.labels),
            "number": Regress("regress", any_texts=True),
            "tags": Tag("tag", labels=theirs.labels, constrained=False),
            "span": Squad("squad"),
        }[theirs.kind]
        length = min(task.recipe.max_length, config.max_length) if theirs.kind == "span" else config.max_length
        head = Head(task, theirs.pooling, theirs.cut or length, neck="neck" in weights)
    return Model(Description(config, vocab_size, head, read_embedding(folder)), tokenizer, weights, dtype)


def their_head(task: Task) -> TaskHead | None:
    """Without its pooling. None if transformers has no head for the task."""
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
    config, description, weights, theirs = model.config, model.description, model.weights, None
    if not isinstance(config, TransformerConfig):
        raise UserError(f"--format=hf takes a transformer, and this model is {NOUNS[type(config)]}.")
    if (head := description.head) and with_head and not head.prompt:
        theirs = their_head(head.task)
        lacking = "a CRF" if isinstance(head.task, Tag) else f"a head for the task {head.task.name}"
        lacking = "a readout" if head.readout else "a mix of layers" if head.mix else lacking
        if head.readout or head.mix or not theirs:
            raise UserError(f"transformers has no class with {lacking}. {HEADLESS}")
        theirs = theirs._replace(pooling=head.pooling, cut=head.max_length if head.pooling else None)
        if isinstance(task := head.task, Regress):  # our head gives standardised values
            kernel, bias = (np.asarray(weights["head"]["segment"][leaf]) * task.std for leaf in ("kernel", "bias"))
            weights = weights | {"head": {"segment": {"kernel": kernel, "bias": bias + task.mean}}}
    elif not with_head:
        weights = {part: weights[part] for part in ("encoder", "pooler") if part in weights}
    name = export_model(folder, Checkpoint(config, description.vocab_size, weights, model.tokenizer, theirs))
    if description.embedding:
        write_embedding(folder, description.embedding, config.width)
    return name
