"""The files that show where a tagger fails: its worst errors, and which types it takes for which."""

from collections.abc import Iterable
from pathlib import Path

from lmjax.metrics.entities import Entity
from lmjax.tasks.base.confusion import draw_confusions
from lmjax.tasks.base.error_reports import write_errors
from lmjax.tasks.tagging.passages import Passage

_NO_ENTITY = "(none)"


def write_tagging_report(folder: Path, compared: Iterable[tuple[Passage, set[Entity], set[Entity]]]) -> None:
    """Writes `errors.csv` and `confusion.png` from each passage with its true and its predicted entities."""
    errors = []
    type_pairs = []
    for passage, true, predicted in compared:
        true_by_span = {(start, end): kind for start, end, kind in true}
        predicted_by_span = {(start, end): kind for start, end, kind in predicted}
        for span in true_by_span | predicted_by_span:
            type_pairs.append((true_by_span.get(span, _NO_ENTITY), predicted_by_span.get(span, _NO_ENTITY)))
        if true != predicted:
            text = passage.words.text
            row = [text, _listed(text, true - predicted), _listed(text, predicted - true), passage.where]
            errors.append((len(true ^ predicted), row))
    write_errors(folder, ["text", "missed", "wrongly added", "source"], errors)
    if types := sorted({kind for pair in type_pairs for kind in pair}):
        draw_confusions(folder, type_pairs, types)


def _listed(text: str, found: Iterable[Entity]) -> str:
    return "; ".join(f"{text[start:end]} ({kind})" for start, end, kind in sorted(found))
