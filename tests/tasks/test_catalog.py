import json
import os
import threading
from pathlib import Path

import pytest

from lmjax.data.reading import ReadingContext
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.catalog import TASKS, task_from_json, task_to_json


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_a_task_survives_json(task):
    assert task_from_json(json.loads(json.dumps(task_to_json(task)))) == task


@pytest.mark.parametrize("name", ["classify", "ner", "coref", "squad", "nq", "gap", "wsc"])
def test_raw_lines_from_a_pipe_are_all_read(name):
    line = {"squad": "Who?\tAnn", "nq": "Who?\tAnn"}.get(name, "Ann met Sue as she left\tshe\tAnn\tSue")
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "w") as pipe:
        pipe.write(f"{line}\n" * 3)
        pipe.flush()
        examples = TASKS[name].read(Path(f"/dev/fd/{reading}"), ReadOptions(), ReadingContext(), labelled=False)
        threading.Timer(0.2, pipe.close).start()
        assert len(list(examples)) == 3
