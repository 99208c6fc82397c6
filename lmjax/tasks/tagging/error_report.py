"""Writes the files that show where a tagger fails: its worst errors, and which types it takes for which."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from lmjax.metrics.entities import Entity
from lmjax.tasks.base.confusion import draw_confusions
from lmjax.tasks.base.error_reports import ErrorRow, write_errors
from lmjax.tasks.tagging.passages import Passage

_NO_ENTITY = "(none)"


def write_tagging_report(folder: Path, compared: Iterable[tuple[Passage, set[Entity], set[Entity]]]) -> None:
    """Writes `errors.csv` and `confusion.png` from each passage with its true and its predicted entities."""
    errors = []
    type_pairs = []
    for passage, true, predicted in compared:
        true_by_span = {(start, end): label for start, end, label in true}
        predicted_by_span = {(start, end): label for start, end, label in predicted}
        for span in true_by_span | predicted_by_span:
            type_pairs.append((true_by_span.get(span, _NO_ENTITY), predicted_by_span.get(span, _NO_ENTITY)))
        if true != predicted:
            text = passage.words.text
            missed = _describe_entities(text, true - predicted)
            wrongly_added = _describe_entities(text, predicted - true)
            errors.append(ErrorRow(len(true ^ predicted), [text, missed, wrongly_added, passage.where]))
    write_errors(folder, ["text", "missed", "wrongly added", "source"], errors)
    if type_pairs:
        draw_confusions(folder, type_pairs, sorted(set(chain.from_iterable(type_pairs))))


def _describe_entities(text: str, entities: Iterable[Entity]) -> str:
    return "; ".join(f"{text[start:end]} ({label})" for start, end, label in sorted(entities))
