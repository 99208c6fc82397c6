"""Character spans of tokens, made the same for every back end."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import chain

import numpy as np

_SURROGATE = re.compile("[\ud800-\udfff]")


def without_surrogates(text: str) -> str:
    """Replaces lone surrogates, which JSON can hold and UTF-8 cannot, with U+FFFD. Offsets do not move."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def as_offsets(spans: Sequence[tuple[int, int]]) -> np.ndarray:
    return np.fromiter(chain.from_iterable(spans), np.int32, 2 * len(spans)).reshape(-1, 2)


def trim_blanks(text: str, spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Moves each start past spaces and invisible characters. A token that holds nothing else gets an empty span."""
    blanks = "".join(filter(_is_blank, set(text)))
    return [(end - len(text[start:end].lstrip(blanks)), end) for start, end in spans]


def cover_accents(text: str, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Moves each end past the combining marks that normalisation dropped, so that a span keeps its last accent."""
    marks = "" if text.isascii() else "".join(filter(_is_mark, set(text)))
    if not marks or not spans:
        return spans
    limits = [start for start, _ in spans[1:]] + [len(text)]
    return [
        (start, max(end, limit - len(text[end:limit].lstrip(marks))))
        for (start, end), limit in zip(spans, limits, strict=True)
    ]


def letter_cases(text: str, offsets: np.ndarray) -> np.ndarray:
    """For each span, 1 if it begins with a capital, 2 if it also ends with one, and else 0."""
    capitals = np.strings.isupper(np.frombuffer(f"{text} ".encode("utf-32-le", "replace"), "<U1"))
    first = capitals[offsets[:, 0]] & (offsets[:, 0] < offsets[:, 1])
    return first.astype(np.uint8) + (first & capitals[offsets[:, 1] - 1])


@cache
def _is_blank(character: str) -> bool:
    return character.isspace() or unicodedata.category(character) in ("Cc", "Cf")


@cache
def _is_mark(character: str) -> bool:
    """Whether normalisation may drop it, or join it to the letter before, as it does a Hangul vowel or final."""
    return unicodedata.category(character) in ("Mn", "Mc") or "\u1160" <= character <= "\u11ff"
