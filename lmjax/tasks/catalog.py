"""The tasks by name, and as a saved model stores them."""

import re
from dataclasses import asdict
from typing import Any

from lmjax.errors import require
from lmjax.tasks.classify import Classify, Regress
from lmjax.tasks.task import Task

_BINARY = ("0", "1")
_ENTAILMENT = ("entailment", "not_entailment")
_THREE_WAY = ("contradiction", "entailment", "neutral")
_COLA_HEADER = ("source", "label", "mark", "sentence")

# GLUE's files have no quoting. QQP is left to detection, since copies of it exist in both forms.
_TASKS: list[Task] = [
    Classify("cola", "sentence", header=_COLA_HEADER, quoted=False, labels=_BINARY, positive="1"),
    Classify("sst2", "sentence", quoted=False, labels=_BINARY, positive="1"),
    Classify("mrpc", "#1 String", "#2 String", "Quality", quoted=False, labels=_BINARY, positive="1"),
    Regress("stsb", "sentence1", "sentence2", "score", quoted=False),
    Classify("qqp", "question1", "question2", "is_duplicate", labels=_BINARY, positive="1"),
    Classify("mnli", "sentence1", "sentence2", "gold_label", quoted=False, labels=_THREE_WAY),
    Classify("qnli", "question", "sentence", quoted=False, labels=_ENTAILMENT),
    Classify("rte", "sentence1", "sentence2", quoted=False, labels=_ENTAILMENT),
    Classify("wnli", "sentence1", "sentence2", quoted=False, labels=_BINARY),
    Classify("classify"),
    Regress("regress"),
]
TASKS = {task.name: task for task in _TASKS}
_KINDS: dict[str, Any] = {"classify": Classify, "regress": Regress}


def plain_name(name: str) -> str:
    """`SST-2` as `sst2`."""
    return re.sub(r"[-_]", "", name.lower())


def find_task(name: str) -> Task:
    problem = f"--task={name} is unknown" if name else "--task is missing"
    require(plain_name(name) in TASKS, f"{problem}. Choose from: {', '.join(TASKS)}.")
    return TASKS[plain_name(name)]


def task_to_json(task: Any) -> dict[str, Any]:
    return {"kind": next(kind for kind, cls in _KINDS.items() if type(task) is cls), **asdict(task)}


def task_from_json(content: dict[str, Any]) -> Task:
    fields = {name: tuple(value) if isinstance(value, list) else value for name, value in content.items()}
    return _KINDS[str(fields.pop("kind"))](**fields)
