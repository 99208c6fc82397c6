"""The tasks by name, and as a saved model stores them."""

import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lmjax.common.errors import require
from lmjax.tasks.base.task import Task
from lmjax.tasks.classify import Classify
from lmjax.tasks.coreference import Coreference
from lmjax.tasks.custom import FileTask, task_in_file
from lmjax.tasks.gap import Gap
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tasks.natural_questions import NaturalQuestions
from lmjax.tasks.regress import Regress
from lmjax.tasks.squad import Squad
from lmjax.tasks.tagging.tag import Tag
from lmjax.tasks.winograd import Winograd, Wnli

_ENTAILMENT = ("entailment", "not_entailment")
_THREE_WAY = ("contradiction", "entailment", "neutral")


def _binary(task: Classify, no: str, yes: str, *ranked_by: str) -> Classify:
    return replace(task, labels=("0", "1"), meanings=(no, yes), positive="1", ranked_by=ranked_by)


# GLUE's files have no quoting. QQP is left to detection, since copies of it exist in both forms.
GLUE: list[Task] = [
    _binary(
        Classify("cola", "sentence", header=("source", "label", "mark", "sentence"), quoted=False),
        *("unacceptable", "acceptable", "matthews"),
    ),
    _binary(Classify("sst2", "sentence", quoted=False), "negative", "positive", "accuracy"),
    _binary(
        Classify("mrpc", "#1 String", "#2 String", "Quality", quoted=False),
        *("not_equivalent", "equivalent", "accuracy", "f1"),
    ),
    Regress("stsb", "sentence1", "sentence2", "score", quoted=False),
    _binary(Classify("qqp", "question1", "question2", "is_duplicate"), "not_duplicate", "duplicate", "accuracy", "f1"),
    Classify("mnli", "sentence1", "sentence2", "gold_label", quoted=False, no_label="-", labels=_THREE_WAY),
    Classify("qnli", "question", "sentence", quoted=False, labels=_ENTAILMENT),
    Classify("rte", "sentence1", "sentence2", quoted=False, labels=_ENTAILMENT),
    Wnli("wnli", "sentence1", "sentence2", quoted=False, labels=("0", "1"), meanings=_ENTAILMENT[::-1]),
]
_OTHERS: list[Task] = [
    Classify("classify"),
    Regress("regress"),
    Tag("ner"),
    Tag("tag"),
    Squad("squad", max_question_tokens=None),
    NaturalQuestions("nq"),
    Coreference("coref"),
    Gap("gap"),
    Winograd("wsc"),
]
TASKS = {task.name: task for task in GLUE + _OTHERS}
KINDS: dict[str, Any] = {
    "classify": Classify,
    "multilabel": MultiLabel,
    "regress": Regress,
    "wnli": Wnli,
    "tag": Tag,
    "squad": Squad,
    "nq": NaturalQuestions,
    "coref": Coreference,
    "gap": Gap,
    "wsc": Winograd,
    "custom": FileTask,
}


def normalize_task_name(name: str) -> str:
    """`SST-2` as `sst2`."""
    return re.sub(r"[-_]", "", name.lower())


def find_task(name: str) -> Task:
    if str(name).endswith(".py"):
        return task_in_file(Path(name).expanduser())
    problem = f"`task={name}` is unknown" if name else "`task` is missing"
    require(
        normalize_task_name(name) != "glue", "`task=glue` is for `finetune` and `sweep`. Name one of its tasks here."
    )
    require(
        normalize_task_name(name) in TASKS,
        f"{problem}. Choose from: {', '.join(TASKS)}, glue; or give a Python file."
        " `evaluate` also takes similarity and analogy, for word vectors.",
    )
    return TASKS[normalize_task_name(name)]


def task_to_json(task: Task) -> dict[str, Any]:
    task = replace(task, code=None) if isinstance(task, FileTask) else task
    return {"kind": next(kind for kind, cls in KINDS.items() if type(task) is cls), **asdict(task)}


def task_from_json(content: dict[str, Any]) -> Task:
    fields = {name: tuple(value) if isinstance(value, list) else value for name, value in content.items()}
    return KINDS[str(fields.pop("kind"))](**fields)
