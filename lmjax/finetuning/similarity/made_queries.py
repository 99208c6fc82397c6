"""Makes queries from the documents themselves, for a collection that has none."""

import re
from typing import NamedTuple

import numpy as np

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?![a-z0-9])|(?<=[。！？])\s*|\s*\n\s*")
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\s\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+")
"""A run of characters between spaces, or one character of a script that has no spaces."""
TYPICAL_QUERY_TOKENS = 35
_MIN_QUERY_WORDS = 4
_MAX_QUERY_WORDS = 50
_READ_CHARACTERS = 3000  # A model reads only a document's start, so a query about its end could not be answered.


class MadeQuery(NamedTuple):
    """A part of a document as a query, and the document without that part."""

    text: str
    rest: str


def make_queries(document: str, count: int, random: np.random.Generator) -> list[MadeQuery]:
    """Returns up to `count` of the document's sentences. A document of one sentence gives one half of its words."""
    spans = _sentence_spans(document[:_READ_CHARACTERS])
    if len(spans) > 1:
        spans = [span for span in spans if _has_query_length(document[span])]
    else:
        spans = []
    spans = spans or _half_of_the_words(document[:_READ_CHARACTERS], random)
    chosen = [spans[index] for index in random.permutation(len(spans))[:count]]
    return [MadeQuery(document[span], _without(document, span)) for span in chosen]


def _sentence_spans(text: str) -> list[slice]:
    ends = list(_SENTENCE_END.finditer(text))
    starts = [0, *(end.end() for end in ends)]
    stops = [*(end.start() for end in ends), len(text)]
    return [slice(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]


def _has_query_length(sentence: str) -> bool:
    return _MIN_QUERY_WORDS <= len(_WORD.findall(sentence)) <= _MAX_QUERY_WORDS


def _half_of_the_words(text: str, random: np.random.Generator) -> list[slice]:
    """Returns one span of adjacent words, or none for a text of a single word."""
    words = list(_WORD.finditer(text))
    num_words = min(len(words) // 2, _MAX_QUERY_WORDS)
    if not num_words:
        return []
    first = random.integers(len(words) - num_words + 1)
    return [slice(words[first].start(), words[first + num_words - 1].end())]


def _without(text: str, span: slice) -> str:
    return f"{text[: span.start].rstrip()} {text[span.stop :].lstrip()}".strip()
