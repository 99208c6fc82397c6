"""Chooses the kind of teacher for a model."""

from lmjax.common.errors import UserError, require
from lmjax.finetuning.distillation.teachers.base import Teacher
from lmjax.finetuning.distillation.teachers.embedder import EmbedderTeacher
from lmjax.finetuning.distillation.teachers.head import HeadTeacher
from lmjax.finetuning.distillation.teachers.tagger import TaggerTeacher
from lmjax.inference.model import Model
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.classify import Classify
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tasks.regress import Regress
from lmjax.tasks.tagging.tag import Tag


def make_teacher(model: Model, name: str, options: ReadOptions) -> Teacher:
    """Wraps the model in the `Teacher` of its kind, and refuses a model that cannot be distilled."""
    require(
        isinstance(model.config, TransformerConfig),
        f"`model={name}` is {model.config.noun}, and only a transformer can be distilled. Give one.",
    )
    head = model.description.head
    if head is None:
        require(
            model.description.embedding,
            f"`model={name}` is no classifier, tagger or embedder. Train it into one with `lmjax finetune` first.",
        )
        return EmbedderTeacher(model)
    require(not head.prompt, f"`model={name}` writes its answers. Fine-tune it with `as_text=false` to distil it.")
    if not isinstance(head.task, Classify | MultiLabel | Regress | Tag):
        raise UserError(
            f"`model={name}` was trained for {head.task.name}, which cannot be distilled."
            " Give a classifier, a regressor, a tagger or an embedder."
        )
    task = head.task.with_options(options)
    if isinstance(task, Tag):
        return TaggerTeacher(model, task)
    require(
        task.with_head_of(head.task),
        f"`model={name}` was trained on single texts, and not on pairs. Leave out `text_pair`.",
    )
    return HeadTeacher(model, task)
