"""Matches labels that people spell in several ways, such as "billing" and "Billing"."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from lmjax.common.errors import UserError

logger = logging.getLogger(__name__)

_MIN_LETTERS_TO_IGNORE_CASE = 3  # In shorter labels the case may matter, as in the grades A and a, or in Co and CO.
_MAX_MERGES_SHOWN = 10
_MAX_LABELS_SHOWN = 20


def fold_case(label: str) -> str:
    """Returns the form that all spellings of a label share: its lower case, unless it has very few letters."""
    label = unicodedata.normalize("NFC", label)
    num_letters = sum(map(str.isalpha, label))
    if num_letters < _MIN_LETTERS_TO_IGNORE_CASE:
        return label
    return label.casefold()


def normalize_label(label: str) -> str:
    """Returns a looser form than `fold_case`: "not_duplicate" for "Not-Duplicate", and "1" for "LABEL_1" or "1.0"."""
    if whole_number := re.fullmatch(r"(-?\d+)\.0+", label):
        return whole_number[1]
    if not label[:1].isalpha():
        return label
    return re.sub(r"[\s-]+", "_", label.casefold()).removeprefix("label_")


def distinct_labels(labels: Iterable[str]) -> tuple[str, ...]:
    """Returns the different labels, sorted, each in its commonest spelling, and logs which spellings were merged."""
    spellings: dict[str, list[str]] = {}
    for label, _ in Counter(labels).most_common():
        spellings.setdefault(fold_case(label), []).append(label)
    merged = [alike for alike in spellings.values() if len(alike) > 1]
    if merged:
        notes = [f"{' and '.join(map(repr, others))} as {usual!r}" for usual, *others in merged[:_MAX_MERGES_SHOWN]]
        logger.info(f"Reading {'; '.join(notes)}. To keep such spellings apart, name them all with `labels`.")
    return tuple(sorted(alike[0] for alike in spellings.values()))


def warn_of_lookalikes(labels: Sequence[str]) -> None:
    """Names the labels that are kept apart although they may mean the same, such as "1" and "1.0"."""
    spellings: dict[str, list[str]] = {}
    for label in labels:
        spellings.setdefault(normalize_label(label), []).append(repr(label))
    lookalikes = [" and ".join(alike) for alike in spellings.values() if len(alike) > 1]
    if lookalikes:
        shown = "; ".join(lookalikes[:_MAX_LABELS_SHOWN])
        logger.warning(f"{shown} count as different labels. Spell them alike if they are not.")


def same_labels(labels: Sequence[str], other_labels: Sequence[str]) -> dict[int, int]:
    """Maps the index of each label that both lists spell alike, to its index in the other list."""
    other_indices = {label: index for index, label in enumerate(other_labels)}
    return {index: other_indices[label] for index, label in enumerate(labels) if label in other_indices}


def unknown_label_error(where: str, label: str, labels: Sequence[str]) -> UserError:
    """Returns the error for a label in the data, at the file and line `where`, that is not one of the model's."""
    known = ", ".join(map(repr, labels[:_MAX_LABELS_SHOWN]))
    if len(labels) > _MAX_LABELS_SHOWN:
        known += ", ..."
    return UserError(
        f"{where}: the label {label!r} is not one of {known}. Correct it, or name the model's labels with `labels`."
    )
