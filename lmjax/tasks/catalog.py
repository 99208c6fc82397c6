"""The list of tasks, by the name that the user gives as `task`, and their form in a saved model's JSON."""

import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lmjax.common.errors import require
from lmjax.config.validation import dataclass_from_json
from lmjax.tasks.base.task import Task
from lmjax.tasks.classify import Classify
from lmjax.tasks.coreference.coref import Coreference
from lmjax.tasks.custom import FileTask, load_task_file
from lmjax.tasks.gap import Gap
from lmjax.tasks.glue import GLUE
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tasks.natural_questions.nq import NaturalQuestions
from lmjax.tasks.regress import Regress
from lmjax.tasks.squad.squad_task import Squad
from lmjax.tasks.tagging.tag import Tag
from lmjax.tasks.text_to_text import TextToText
from lmjax.tasks.winograd.wsc import Winograd

# A new task needs one line here.
_TASK_LIST: list[Task] = [
    *GLUE,
    Classify("classify"),
    Regress("regress"),
    Tag("ner"),
    Tag("tag"),
    Squad("squad", max_question_tokens=None),  # A question may fill half of a window. BERT's limit is 64 tokens.
    NaturalQuestions("nq"),
    Coreference("coref"),
    Gap("gap"),
    Winograd("wsc"),
    TextToText("text_to_text"),
]
TASKS = {task.name: task for task in _TASK_LIST}
"""The tasks by name. `find_task` ignores their letter case, and any "-" or "_"."""

_UNLISTED_CLASSES: list[type[Task]] = [MultiLabel, FileTask]
"""The classes that have no name in `TASKS`, since the user's data or a Python file chooses them."""


def normalize_task_name(name: str) -> str:
    """Returns a task's name in lower case and without "-" or "_", such as "sst2" for "SST-2"."""
    return re.sub(r"[-_]", "", name.lower())


def find_task(name: str) -> Task:
    """Returns the task that has this name, or the one in a user's Python file if the name ends in ".py"."""
    if str(name).endswith(".py"):
        return load_task_file(Path(name).expanduser())
    key = normalize_task_name(name)
    require(key != "glue", "`task=glue` is for `finetune` and `sweep`. Name one of its tasks here.")
    require(
        key not in ("translate", "translation"),
        "`lmjax evaluate` scores translations with `task=translate`. To train on them, give `lmjax finetune`"
        " `task=text_to_text`, or give `lmjax pretrain` the preset translation_tiny.",
    )
    task_by_key = {normalize_task_name(task_name): task for task_name, task in TASKS.items()}
    problem = f"`task={name}` is unknown" if name else "`task` is missing"
    require(
        key in task_by_key,
        f"{problem}. Choose from: {', '.join(TASKS)}, glue; or give a Python file."
        " `finetune` also takes embedding and rerank. `evaluate` also takes retrieval, sts and translate, and for word"
        " vectors similarity and analogy.",
    )
    return task_by_key[key]


def task_classes() -> dict[str, type[Task]]:
    """Returns every task's class by its `stored_name`."""
    classes: dict[str, type[Task]] = {}
    for cls in [type(task) for task in TASKS.values()] + _UNLISTED_CLASSES:
        if classes.setdefault(cls.stored_name, cls) is not cls:
            raise TypeError(f"{cls.__name__} needs a stored_name of its own, and {cls.stored_name!r} is taken.")
    return classes


def task_to_json(task: Task) -> dict[str, Any]:
    """Returns a task as a saved model stores it: its fields, and under "kind" the `stored_name` of its class."""
    if isinstance(task, FileTask):
        task = replace(task, code=None)
    return {"kind": task.stored_name, **asdict(task)}


def task_from_json(content: dict[str, Any], where: object = "the task") -> Task:
    """Rebuilds a task from what `task_to_json` gave. `where` names the source in the message of an error."""
    fields = dict(content)
    stored_name = str(fields.pop("kind", None))
    classes = task_classes()
    require(stored_name in classes, f"{where}: kind cannot be {stored_name!r:.60}. If a newer lmjax saved it, upgrade.")
    return dataclass_from_json(classes[stored_name], fields, where)
