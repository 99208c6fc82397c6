"""Finds where an answer that a file gives as text stands in its context."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

from lmjax.data.formats import Span

_TO_PLAIN_QUOTES = str.maketrans("‘’“”", "''\"\"")
_WORD_CHARACTER = re.compile(r"\w")

_Search = Callable[[str, str], Iterator[Span]]


class _NormalizedText(NamedTuple):
    """A text in a form that ignores letter case, Unicode form, and kinds of white space and quotes."""

    text: str
    original_offsets: dict[int, int]
    """For each offset between two letters of the normalized text, the offset of the same place in the original."""


def find_answer(context: str, answer: str, start: int | None, exact_only: bool = False) -> Span | None:
    """Returns the character span of the answer in the context, or None if it is not there.

    Unless `exact_only`, the context may spell it in another case, white space or Unicode form. The occurrence nearest
    to `start` is taken. Without a start, it is the first that consists of whole words, or else the first of all.
    """
    if start is not None and start >= 0 and context.startswith(answer, start):
        return start, start + len(answer)
    searches: list[_Search] = [_find_exact]
    if not exact_only:
        searches.append(_find_normalized)
    if start is None:
        return _first_span(context, answer, searches)

    spans_by_search = [list(search(context, answer)) for search in searches]
    at_start = [span for span in chain(*spans_by_search) if span[0] == start]
    # A match at the given start is best, then the nearest exact one, and then the nearest in another spelling.
    for spans in (at_start, *spans_by_search):
        if spans:
            return min(spans, key=lambda span: abs(span[0] - start))
    return None


def _first_span(context: str, answer: str, searches: list[_Search]) -> Span | None:
    first_inside_word = None
    for search in searches:
        for start, end in search(context, answer):
            neighbours = context[max(start - 1, 0) : start] + context[end : end + 1]
            if not _WORD_CHARACTER.search(neighbours):
                return start, end
            first_inside_word = first_inside_word or (start, end)
    return first_inside_word


def _find_exact(context: str, answer: str) -> Iterator[Span]:
    start = context.find(answer)
    while start >= 0:
        yield start, start + len(answer)
        start = context.find(answer, start + 1)


def _find_normalized(context: str, answer: str) -> Iterator[Span]:
    normalized_context, original_offsets = _normalize(context)
    normalized_answer = _normalize(answer).text.strip()
    if not normalized_answer:
        return
    for start, end in _find_exact(normalized_context, normalized_answer):
        if start in original_offsets and end in original_offsets:
            yield original_offsets[start], original_offsets[end]


@lru_cache(maxsize=4)  # The questions on one context follow each other.
def _normalize(text: str) -> _NormalizedText:
    """Normalizes a text. A letter is taken together with its accents, so that no match ends between them."""
    starts = [index for index, character in enumerate(text) if index == 0 or not unicodedata.combining(character)]
    letters: list[str] = []
    original_offsets: dict[int, int] = {}
    length = 0
    for start, end in pairwise([*starts, len(text)]):
        letter = unicodedata.normalize("NFKD", text[start:end]).casefold().translate(_TO_PLAIN_QUOTES)
        if letter.isspace():
            letter = " "
        is_invisible = unicodedata.category(text[start]) == "Cf"
        is_second_space = letter == " " and letters[-1:] == [" "]
        if is_invisible or is_second_space:
            continue
        original_offsets[length] = start
        letters.append(letter)
        length += len(letter)
    original_offsets[length] = len(text)
    return _NormalizedText("".join(letters), original_offsets)
