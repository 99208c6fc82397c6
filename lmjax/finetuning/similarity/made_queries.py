"""Makes queries and passages from the documents themselves, for a collection that has no queries."""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?![a-z0-9])|(?<=[。！？])\s*|\s*\n\s*")
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\s\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+")
"""A run of characters between spaces, or one character of a script that has no spaces."""
PHRASE_WORDS = range(6, 18)
_MIN_QUERY_WORDS = 4
_MAX_QUERY_WORDS = 50
_READ_CHARACTERS = 3000  # A model reads only a document's start, so a query about its end could not be answered.


class MadeQuery(NamedTuple):
    """A part of a document as a query, and the document without that part."""

    text: str
    rest: str


def make_queries(document: str, count: int, random: np.random.Generator) -> list[MadeQuery]:
    """Returns up to `count` of the document's sentences.

    One without two sentences, or without any of a query's length, gives one span of up to half of its words.
    """
    spans = _sentence_spans(document[:_READ_CHARACTERS])
    if len(spans) > 1:
        spans = [span for span in spans if _has_query_length(document[span])]
    else:
        spans = []
    spans = spans or _random_words(document[:_READ_CHARACTERS], _MAX_QUERY_WORDS, random)
    chosen = [spans[index] for index in random.permutation(len(spans))[:count]]
    return [MadeQuery(document[span], _without(document, span)) for span in chosen]


def split_into_passages(document: str, passage_words: int) -> list[str]:
    """Cuts a document into equal parts of about that many words. One of a single word gives none."""
    word_starts = [word.start() for word in _WORD.finditer(document)]
    if len(word_starts) < 2:
        return []
    num_passages = max(round(len(word_starts) / passage_words), 1)
    starts = [word_starts[number * len(word_starts) // num_passages] for number in range(num_passages)]
    return [document[start:stop].strip() for start, stop in pairwise([*starts, len(document)])]


def make_phrases(passage: str, count: int, random: np.random.Generator) -> list[str]:
    """Returns `count` random runs of a passage's words. None has more than half of them."""
    return [passage[_random_words(passage, int(random.choice(PHRASE_WORDS)), random)[0]] for _ in range(count)]


def _sentence_spans(text: str) -> list[slice]:
    ends = list(_SENTENCE_END.finditer(text))
    starts = [0, *(end.end() for end in ends)]
    stops = [*(end.start() for end in ends), len(text)]
    return [slice(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]


def _has_query_length(sentence: str) -> bool:
    return _MIN_QUERY_WORDS <= len(_WORD.findall(sentence)) <= _MAX_QUERY_WORDS


def _random_words(text: str, max_words: int, random: np.random.Generator) -> list[slice]:
    """Returns one span of at most half of the text's words, or none for a text of a single word."""
    words = list(_WORD.finditer(text))
    num_words = min(len(words) // 2, max_words)
    if not num_words:
        return []
    first = random.integers(len(words) - num_words + 1)
    return [slice(words[first].start(), words[first + num_words - 1].end())]


def _without(text: str, span: slice) -> str:
    return f"{text[: span.start].rstrip()} {text[span.stop :].lstrip()}".strip()
