"""Helpers for testing files of tagged text. No model runs: a stand-in gives the wanted tags' logits."""

import csv
import io
import json

import numpy as np

from lmjax.common.arrays import NamedArrays
from lmjax.data.reading import ReadingContext
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.catalog import TASKS

NER = TASKS["ner"]

NAMES = ("O", "B-PER", "I-PER", "B-LOC", "I-LOC")

ENTITIES = [
    [("Mira van Holt", "PER"), ("Oslo", "LOC")],
    [("Port Ellen", "LOC"), ("Tomas Reed", "PER")],
    [("Lima", "LOC")],
]


def read(path, task=NER, labelled=True, reading=None, **options):
    return list(task.read(path, ReadOptions(**options), reading or ReadingContext(), labelled))


def save(path, content):
    if isinstance(content, list):
        content = "".join(json.dumps(row) + "\n" for row in content)
    path.write_bytes(content.encode())
    return path


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def found(passages):
    return [[(x.words.text[start:end], kind) for start, end, kind in x.character_entities()] for x in passages]


def best_answers(task, passages, tokenizer, max_length=16):
    """What a model answers whose best label is always the true one."""
    answers = []
    for passage, windows in zip(passages, task.featurize(passages, tokenizer, max_length), strict=True):
        outputs = [
            NamedArrays({"logits": np.eye(len(task.labels))[window.features.token["tag"]]}) for window in windows
        ]
        answers.append(task.decode(passage, windows, outputs))
    return answers


def label_studio(text, spans, **more):
    values = [{"start": a, "end": b, "text": text[a:b].replace("\n", "\\n"), "labels": [kind]} for a, b, kind in spans]
    results = [{"type": "labels", "from_name": "ner", "value": value} for value in values]
    return {"result": [{"type": "choices", "value": {"choices": ["a"]}}, *results], **more}
