"""The fields of these classes are keys in a saved model's lmjax.json, so renaming one would make old models unreadable.

The samples in v1/ and v2/ cover only some tasks. stored_keys.json lists the keys of all of them.
"""

import dataclasses
import json
from pathlib import Path

import pytest

from lmjax.models.embedder_config import EmbedderConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.catalog import task_classes

STORED_KEYS = json.loads(Path(__file__).with_name("stored_keys.json").read_text())
STORED_CLASSES = {
    **{f"task {name}": task_class for name, task_class in task_classes().items()},
    "head": HeadConfig,
    "embedding": EmbedderConfig,
}


@pytest.mark.parametrize("name", STORED_KEYS)
def test_a_stored_class_keeps_its_fields(name):
    fields = {field.name for field in dataclasses.fields(STORED_CLASSES[name])}
    assert set(STORED_KEYS[name]) <= fields
