"""Words with their places in a text, for tasks whose labels belong to words."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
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
_UNSPACED_SCRIPTS = ("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_SYLLABIC_SCRIPTS = ("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA")
# A part of a word, in the letters that `_character_class` gives.
_PART = re.compile(r"(?:A[Am]*)?a[am]*|A[Am]*|0[0m]*|h[hm]*|\Sm*")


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


@cache
def _character_class(character: str) -> str:
    """Gives one letter for the kind of a character.

    It is `A` for a capital, `a` for another letter, `0` for a digit, `h` for Hangul, `m` for a combining mark, a space
    for white space, and `*` for a character that stands alone.
    """
    category = unicodedata.category(character)
    name = unicodedata.name(character, "")
    if character.isspace() or character in "\u200b\ufeff":
        return " "
    if category in ("Mn", "Mc", "Me", "Cf"):
        return "m"
    if category == "Nd":
        return "0"
    if not category.startswith("L") or name.startswith(_UNSPACED_SCRIPTS + _SYLLABIC_SCRIPTS):
        return "*"
    if name.startswith("HANGUL"):
        return "h"
    return "A" if category == "Lu" else "a"


@cache
def is_unspaced(character: str) -> bool:
    """Whether a character is of a script such as Thai, where `Words.split` takes a whole clause for one word."""
    return unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


def _spans_of(matches: Iterable[re.Match[str]]) -> np.ndarray:
    return np.fromiter((match.span() for match in matches), np.dtype((int, 2)))


class Words(NamedTuple):
    """A text, and where its words stand in it."""

    text: str
    spans: np.ndarray
    """[word, 2] Each word's start and end in the text."""

    @classmethod
    def split(cls, text: str) -> Self:
        """Splits as treebanks do, with each Chinese character a word."""
        plain = text if text.isascii() else "".join(map(_stand_in, text))
        return cls(text, _spans_of(_WORD.finditer(plain)))

    @classmethod
    def split_finely(cls, text: str) -> Self:
        """Splits wherever the characters show a seam: at punctuation, between digits and letters, and in camelCase.

        In a script that is written without spaces, each character with its marks is a word.
        """
        return cls(text, _spans_of(_PART.finditer("".join(map(_character_class, text)))))

    @classmethod
    def join(cls, words: Sequence[str]) -> Self:
        lengths = np.array([len(word) for word in words], int)
        ends = np.cumsum(lengths + 1) - 1
        return cls(" ".join(words), np.stack([ends - lengths, ends], axis=1))

    @property
    def strings(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans.tolist()]

    def cuts_among(self, offsets: Iterable[int]) -> np.ndarray:
        """Gives those of the character offsets that fall inside a word, in order and each once."""
        wanted = np.unique(np.fromiter(offsets, int))
        begun = np.searchsorted(self.spans[:, 0], wanted, side="left")
        ended = np.searchsorted(self.spans[:, 1], wanted, side="right")
        return wanted[begun > ended]

    def cut_at(self, offsets: Iterable[int]) -> Self:
        """Gives the words, with each that holds one of the character offsets split there."""
        cuts = self.cuts_among(offsets)
        spans = np.concatenate([self.spans, np.stack([cuts, cuts], axis=1)])
        return type(self)(self.text, np.sort(spans, axis=0))

    def covering(self, start: int, end: int) -> tuple[int, int]:
        """Gives the range of the words that overlap the characters from `start` to `end`. Neither includes its end."""
        first = np.searchsorted(self.spans[:, 1], start, side="right")
        after = np.searchsorted(self.spans[:, 0], end, side="left")
        return int(first), int(after)

    def mention(self, first: int, after: int) -> dict[str, Any]:
        """A run of words, as its characters."""
        start, end = int(self.spans[first, 0]), int(self.spans[after - 1, 1])
        return {"start": start, "end": end, "text": self.text[start:end]}

    def place(self, mention: dict[str, Any]) -> tuple[int, int]:
        """The inverse of `mention`."""
        first = np.searchsorted(self.spans[:, 0], mention["start"])
        return int(first), int(np.searchsorted(self.spans[:, 1], mention["end"])) + 1
