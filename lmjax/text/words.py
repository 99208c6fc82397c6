"""Words with their places in a text, for tasks whose labels belong to words."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

# As treebanks and CoNLL split: "U.S." and "long-term" are one word, and "Ann's" and "don't" two.
_WORD = re.compile(
    r"(?:[A-Za-z]\.){2,}|(?:Mrs?|Ms|Dr|St)\.|\w+(?=n't\b)|n't\b|'(?:s|t|re|ve|ll|d|m)\b"
    r"|\d+(?:[.,:/]\d+)+|\w+(?:(?:[-&]|'(?!(?:s|re|ve|ll|d|m)\b))\w+)*|\.\.\.|--|\S"
)
_SENTENCE_END = re.compile(r"""(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St))(?<!\bMrs)[.!?]["'”’)\]]*\s+(?=[^\sa-z])|[。！？]""")


def sentences_of(text: str) -> list[str]:
    """Its parts between marks that end a sentence. The dot of an initial or a title ends none."""
    return [text[a:b] for a, b in pairwise([0, *(end.end() for end in _SENTENCE_END.finditer(text)), len(text)])]


def split_words(text: str) -> list[str]:
    return _WORD.findall(text) if text.isascii() else Words.split(text).strings


@cache
def _stand_in(character: str) -> str:
    """An ASCII character that plays the same part in a word."""
    if character in "\u200b\ufeff":
        return " "
    if unicodedata.name(character, "").startswith(("CJK", "HIRAGANA")):  # written without spaces
        return "*"
    return "a" if unicodedata.category(character) in ("Mn", "Mc", "Me", "Cf") else character.replace("’", "'")


class Words(NamedTuple):
    text: str
    spans: np.ndarray
    """[word, 2] Each word's start and end in the text."""

    @classmethod
    def split(cls, text: str) -> Self:
        plain = text if text.isascii() else "".join(map(_stand_in, text))
        return cls(text, np.array([match.span() for match in _WORD.finditer(plain)], int).reshape(-1, 2))

    @classmethod
    def join(cls, words: Sequence[str]) -> Self:
        lengths = np.array([len(word) for word in words], int)
        ends = np.cumsum(lengths + 1) - 1
        return cls(" ".join(words), np.stack([ends - lengths, ends], axis=1))

    @property
    def strings(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans.tolist()]

    def mention(self, first: int, after: int) -> dict[str, Any]:
        """A run of words, as its characters."""
        start, end = int(self.spans[first, 0]), int(self.spans[after - 1, 1])
        return {"start": start, "end": end, "text": self.text[start:end]}

    def place(self, mention: dict[str, Any]) -> tuple[int, int]:
        """The inverse of `mention`."""
        first = np.searchsorted(self.spans[:, 0], mention["start"])
        return int(first), int(np.searchsorted(self.spans[:, 1], mention["end"])) + 1
