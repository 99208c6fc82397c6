"""Keeps a question-answering model's no-answer threshold and longest answer in transformers' config.json."""

from pathlib import Path
from typing import Any

from lmjax.data.formats.json_records import JsonRecord
from lmjax.interop.hf.model_card import was_trained_to_abstain
from lmjax.io.model_files import read_json
from lmjax.tasks.base.task import Task
from lmjax.tasks.squad.squad_task import Squad

_CONFIG_KEY = "task_specific_params"  # transformers preserves any content under this key.
_LMJAX_KEY = "lmjax_squad"


def read_squad_task(config_path: Path) -> Squad:
    """Returns the task with the settings that an export stored. Another SQuAD 2.0 model gets a threshold of 0."""
    by_task = read_json(config_path).get(_CONFIG_KEY)
    if not isinstance(by_task, dict) or _LMJAX_KEY not in by_task:
        threshold = 0.0 if was_trained_to_abstain(config_path.parent) else None
        return Squad("squad", threshold=threshold, max_question_tokens=None)
    stored = JsonRecord(by_task, str(config_path), "Export the model again.").child(_LMJAX_KEY)
    return Squad(
        "squad",
        threshold=stored.get("threshold", float) if "threshold" in stored else None,
        max_question_tokens=None,
        max_answer_characters=stored.get("max_answer_characters", int),
    )


def task_config_entries(task: Task) -> dict[str, Any]:
    """Returns the entries of config.json from which `read_squad_task` restores the task. Other tasks need none."""
    if not task.exported_settings:
        return {}
    return {_CONFIG_KEY: {_LMJAX_KEY: task.exported_settings}}
