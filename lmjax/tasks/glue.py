"""The nine tasks of the GLUE benchmark, with the columns, labels and metrics of its official files."""

from dataclasses import replace

from lmjax.tasks.base.task import Task
from lmjax.tasks.classify import Classify
from lmjax.tasks.regress import Regress
from lmjax.tasks.winograd.wnli import Wnli

_TWO_WAY_LABELS = ("entailment", "not_entailment")
_THREE_WAY_LABELS = ("contradiction", "entailment", "neutral")


def _binary(task: Classify, meanings: tuple[str, str], ranked_by: tuple[str, ...]) -> Classify:
    """Returns the task with the labels "0" and "1", which have these `meanings`."""
    return replace(task, labels=("0", "1"), meanings=meanings, positive="1", ranked_by=ranked_by)


# GLUE's files have no quoting. That of QQP is left to detection, since copies of it exist in both forms.
GLUE: list[Task] = [
    _binary(
        Classify("cola", text="sentence", header=("source", "label", "mark", "sentence"), quoted=False),
        meanings=("unacceptable", "acceptable"),
        ranked_by=("matthews",),
    ),
    _binary(
        Classify("sst2", text="sentence", quoted=False),
        meanings=("negative", "positive"),
        ranked_by=("accuracy",),
    ),
    _binary(
        Classify("mrpc", text="#1 String", text_pair="#2 String", label="Quality", quoted=False),
        meanings=("not_equivalent", "equivalent"),
        ranked_by=("accuracy", "f1"),
    ),
    Regress("stsb", text="sentence1", text_pair="sentence2", label="score", quoted=False),
    _binary(
        Classify("qqp", text="question1", text_pair="question2", label="is_duplicate"),
        meanings=("not_duplicate", "duplicate"),
        ranked_by=("accuracy", "f1"),
    ),
    Classify(
        "mnli",
        text="sentence1",
        text_pair="sentence2",
        label="gold_label",
        quoted=False,
        no_label="-",
        labels=_THREE_WAY_LABELS,
    ),
    Classify("qnli", text="question", text_pair="sentence", quoted=False, labels=_TWO_WAY_LABELS),
    Classify("rte", text="sentence1", text_pair="sentence2", quoted=False, labels=_TWO_WAY_LABELS),
    Wnli(
        "wnli",
        text="sentence1",
        text_pair="sentence2",
        quoted=False,
        labels=("0", "1"),
        meanings=("not_entailment", "entailment"),
    ),
]
