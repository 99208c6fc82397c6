"""Labels that people spell in several ways, such as `billing` and `Billing`."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

logger = logging.getLogger(__name__)

_FEWEST_LETTERS = 3  # In shorter labels the case may matter, as in the grades A and a, or in Co and CO.
_SHOWN = 10


def folded(label: str) -> str:
    """Gives the form that all spellings of a label share: its lower case, unless it has very few letters."""
    label = unicodedata.normalize("NFC", label)
    is_word = sum(map(str.isalpha, label)) >= _FEWEST_LETTERS
    return label.casefold() if is_word else label


def distinct_labels(labels: Iterable[str]) -> tuple[str, ...]:
    """Gives the different labels, sorted, each in its commonest spelling, and logs which spellings were merged."""
    spellings: dict[str, list[str]] = {}
    for label, _ in Counter(labels).most_common():
        spellings.setdefault(folded(label), []).append(label)
    merged = [alike for alike in spellings.values() if len(alike) > 1]
    if merged:
        notes = [f"{' and '.join(map(repr, others))} as {usual!r}" for usual, *others in merged[:_SHOWN]]
        logger.info(f"Reading {'; '.join(notes)}. To keep such spellings apart, name them all with `labels`.")
    return tuple(sorted(alike[0] for alike in spellings.values()))


def same_labels(labels: Sequence[str], other_labels: Sequence[str]) -> dict[int, int]:
    """Maps the index of each label that both lists spell alike, to its index in the other list."""
    other_indices = {label: index for index, label in enumerate(other_labels)}
    return {index: other_indices[label] for index, label in enumerate(labels) if label in other_indices}
