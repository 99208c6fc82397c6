"""Adjusts the character offsets of tokens, so that they mean the same for every kind of tokenizer."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import chain

import numpy as np
from jaxtyping import Int32, UInt8

_SURROGATE = re.compile("[\ud800-\udfff]")


def without_surrogates(text: str) -> str:
    """Returns the text with U+FFFD for each lone surrogate, which JSON can hold and UTF-8 cannot. No offset moves."""
    if text.isascii():
        return text
    return _SURROGATE.sub("\ufffd", text)


def as_offsets(spans: Sequence[tuple[int, int]]) -> Int32[np.ndarray, "token 2"]:
    """Returns pairs of a start and an end as an array."""
    return np.fromiter(chain.from_iterable(spans), np.int32, 2 * len(spans)).reshape(-1, 2)


def trim_blanks(text: str, spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Moves each start past spaces and invisible characters. A token that holds nothing else gets an empty span."""
    blanks = "".join(filter(_is_blank, set(text)))
    return [(end - len(text[start:end].lstrip(blanks)), end) for start, end in spans]


def cover_accents(text: str, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Moves each end past the combining marks that normalization dropped, so that a span keeps its last accent."""
    if text.isascii() or not spans:
        return spans
    accents = "".join(filter(_is_combining, set(text)))
    if not accents:
        return spans
    next_starts = [start for start, _ in spans[1:]] + [len(text)]
    extended = []
    for (start, end), next_start in zip(spans, next_starts, strict=True):
        gap = text[end:next_start]
        extended.append((start, end + len(gap) - len(gap.lstrip(accents))))
    return extended


def letter_cases(text: str, offsets: Int32[np.ndarray, "token 2"]) -> UInt8[np.ndarray, " token"]:
    """Returns for each span 1 if it begins with a capital, 2 if it also ends with one, and else 0."""
    # The added space gives an empty span at the text's end a character to index.
    characters = np.frombuffer(f"{text} ".encode("utf-32-le", "replace"), "<U1")
    is_capital = np.strings.isupper(characters)
    starts, ends = offsets.T
    begins_with_capital = is_capital[starts] & (starts < ends)
    cases = begins_with_capital.astype(np.uint8)
    cases[begins_with_capital & is_capital[ends - 1]] = 2
    return cases


@cache
def _is_blank(character: str) -> bool:
    return character.isspace() or unicodedata.category(character) in ("Cc", "Cf")


@cache
def _is_combining(character: str) -> bool:
    """Returns whether normalization may drop a character, or join it to the letter before, as it does Hangul vowels."""
    return unicodedata.category(character) in ("Mn", "Mc") or "\u1160" <= character <= "\u11ff"
