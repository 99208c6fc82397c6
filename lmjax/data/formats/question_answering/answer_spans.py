"""Finds where an answer that a file gives as text stands in its context."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from lmjax.data.formats import Span

_PLAIN_QUOTES = str.maketrans("‘’“”", "''\"\"")
_WORD_CHARACTER = re.compile(r"\w")

Search = Callable[[str, str], Iterator[Span]]


class _Folded(NamedTuple):
    """A text in a normal form that ignores letter case, Unicode form, and kinds of white space and quotes."""

    text: str
    places: dict[int, int]
    """For each place between two letters of the folded text, the same place in the original."""


def find_answer(context: str, answer: str, start: int | None, exact_only: bool = False) -> Span | None:
    """The answer's characters in the context, or None if it is not there.

    Unless `exact_only`, the context may spell it in another case, white space or Unicode form. The occurrence nearest
    to `start` is taken. Without a start, it is the first that consists of whole words, or else the first of all.
    """
    if start is not None and start >= 0 and context.startswith(answer, start):
        return start, start + len(answer)
    searches: list[Search] = [_exact_spans] if exact_only else [_exact_spans, _folded_spans]
    if start is None:
        return _first_span(context, answer, searches)
    found = [list(search(context, answer)) for search in searches]
    at_start = [span for spans in found for span in spans if span[0] == start]
    # A match at the given start is best, then the nearest exact one, and then the nearest in another spelling.
    for spans in (at_start, *found):
        if spans:
            return min(spans, key=lambda span: abs(span[0] - start))
    return None


def _first_span(context: str, answer: str, searches: list[Search]) -> Span | None:
    inside_a_word = None
    for search in searches:
        for start, end in search(context, answer):
            neighbours = context[max(start - 1, 0) : start] + context[end : end + 1]
            if not _WORD_CHARACTER.search(neighbours):
                return start, end
            inside_a_word = inside_a_word or (start, end)
    return inside_a_word


def _exact_spans(context: str, answer: str) -> Iterator[Span]:
    start = context.find(answer)
    while start >= 0:
        yield start, start + len(answer)
        start = context.find(answer, start + 1)


def _folded_spans(context: str, answer: str) -> Iterator[Span]:
    folded = _fold(context)
    wanted = _fold(answer).text.strip()
    if not wanted:
        return
    for start, end in _exact_spans(folded.text, wanted):
        if start in folded.places and end in folded.places:
            yield folded.places[start], folded.places[end]


@lru_cache(maxsize=4)  # the questions on one context follow each other
def _fold(text: str) -> _Folded:
    """Normalises a text. A letter is taken together with its accents, so that no match ends between them."""
    starts = [index for index, character in enumerate(text) if index == 0 or not unicodedata.combining(character)]
    parts: list[str] = []
    places: dict[int, int] = {}
    length = 0
    for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
        part = unicodedata.normalize("NFKD", text[start:end]).casefold().translate(_PLAIN_QUOTES)
        if part.isspace():
            part = " "
        is_invisible = unicodedata.category(text[start]) == "Cf"
        if is_invisible or (part == " " and parts[-1:] == [" "]):
            continue
        places[length] = start
        parts.append(part)
        length += len(part)
    places[length] = len(text)
    return _Folded("".join(parts), places)
