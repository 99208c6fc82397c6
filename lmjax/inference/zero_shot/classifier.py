"""`lmjax.zero_shot`, which makes a classifier of an embedder or of an entailment model, without any example."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from lmjax.common.errors import require
from lmjax.inference.loading import load
from lmjax.inference.model import Model
from lmjax.inference.texts import list_texts
from lmjax.inference.zero_shot.by_embedding import UnlabelledTexts, embedding_classifier
from lmjax.inference.zero_shot.by_entailment import entailment_classifier, find_entailment_output
from lmjax.inference.zero_shot.candidates import Candidates, check_template, describe_candidates
from lmjax.tasks.base.inputs import has_text
from lmjax.tasks.classify import Classify


def zero_shot(
    model: str | Path | Model,
    candidates: Candidates,
    template: str | None = None,
    unlabelled: Iterable[str] | None = None,
) -> Model:
    """Returns a model whose `predict` chooses one of the candidates for each text.

    Args:
        model: A sentence embedder or an entailment model, or whatever `lmjax.load` takes to give one.
        candidates: The labels' names, or a dict of names and descriptions.
        template: The sentence into which each name or description is put, in the place of {}.
        unlabelled: For an embedder, texts like those to come, towards which the labels' vectors are moved.
    """
    text_by_label = describe_candidates(candidates)
    if template is not None:
        check_template(template)
    unlabelled_texts = None
    if unlabelled is not None:
        unlabelled_texts = UnlabelledTexts(list_texts(unlabelled), is_requested=True)
    if not isinstance(model, Model):
        model = load(model)
    return make_classifier(model, Classify("classify"), text_by_label, template, unlabelled_texts)


def make_classifier(
    model: Model,
    task: Classify,
    text_by_label: Mapping[str, str],
    template: str | None,
    unlabelled: UnlabelledTexts | None,
) -> Model:
    """Returns a model that answers the task, which says how files are read, with the labels of `text_by_label`."""
    task = replace(task, labels=tuple(text_by_label), meanings=())
    label_texts = list(text_by_label.values())
    if find_entailment_output(model.description.head) is not None:
        is_requested = unlabelled and unlabelled.is_requested
        require(not is_requested, "`unlabelled` is for an embedder, and this is an entailment model. Leave it out.")
        return entailment_classifier(model, task, label_texts, template)

    embedding = model.description.embedding
    require(
        embedding and embedding.is_supported,
        "This model cannot classify without examples. Give a sentence embedder, such as"
        " sentence-transformers/all-MiniLM-L6-v2, or an entailment model, such as cross-encoder/nli-MiniLM2-L6-H768."
        " If it is an entailment model whose outputs have only numbers, name them with `labels`.",
    )
    if unlabelled:
        unlabelled = unlabelled._replace(texts=[text for text in unlabelled.texts if has_text([text])])
        require(unlabelled.texts or not unlabelled.is_requested, "`unlabelled` holds no texts.")
    return embedding_classifier(model, task, label_texts, template, unlabelled)
