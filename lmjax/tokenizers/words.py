"""Splits text into words and keeps their character offsets, for tasks whose labels belong to words."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Int

# As treebanks and CoNLL split: "U.S." and "long-term" are one word, and "Ann's" and "don't" two.
_WORD = re.compile(
    r"(?:[A-Za-z]\.){2,}|(?:Mrs?|Ms|Dr|St)\.|\w+(?=n't\b)|n't\b|'(?:s|t|re|ve|ll|d|m)\b"
    r"|\d+(?:[.,:/]\d+)+|\w+(?:(?:[-&]|'(?!(?:s|re|ve|ll|d|m)\b))\w+)*|\.\.\.|--|\S"
)
_SENTENCE_END = re.compile(r"""(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St))(?<!\bMrs)[.!?]["'”’)\]]*\s+(?=[^\sa-z])|[。！？]""")
_UNSPACED_SCRIPTS = ("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_SYLLABIC_SCRIPTS = ("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA")
# A part of a word, in the letters that `_character_class` returns.
_WORD_PART = re.compile(r"(?:A[Am]*)?a[am]*|A[Am]*|0[0m]*|h[hm]*|\Sm*")


def split_sentences(text: str) -> list[str]:
    """Splits a text after each punctuation mark that ends a sentence. The dot of an initial or a title ends none."""
    boundaries = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]
    return [text[start:end] for start, end in pairwise(boundaries)]


def split_words(text: str) -> list[str]:
    """Splits a text into words and punctuation as treebanks do."""
    if text.isascii():
        return _WORD.findall(text)
    return Words.split(text).strings


@cache
def _substitute_character(character: str) -> str:
    """Returns a stand-in for the character, which makes `_WORD` treat it as a space, a letter or a lone sign."""
    if character in "\u200b\ufeff":
        return " "
    if unicodedata.name(character, "").startswith(("CJK", "HIRAGANA")):  # These are written without spaces.
        return "*"
    if unicodedata.category(character) in ("Mn", "Mc", "Me", "Cf"):
        return "a"
    return character.replace("’", "'")


@cache
def _character_class(character: str) -> str:
    """Returns one letter for the class of a character.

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
    """Returns whether a character is of a script such as Thai, in which `Words.split` takes a clause for one word."""
    return unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


def _spans_of(matches: Iterable[re.Match[str]]) -> np.ndarray:
    return np.fromiter((match.span() for match in matches), np.dtype((int, 2)))


class Words(NamedTuple):
    """A text, and where its words stand in it."""

    text: str
    spans: Int[np.ndarray, "word 2"]
    """Each word's start and end in the text."""

    @classmethod
    def split(cls, text: str) -> Self:
        """Splits as treebanks do, with each Chinese character a word."""
        simplified = text
        if not text.isascii():
            simplified = "".join(map(_substitute_character, text))
        return cls(text, _spans_of(_WORD.finditer(simplified)))

    @classmethod
    def split_finely(cls, text: str) -> Self:
        """Splits also inside words: at punctuation, between digits and letters, and in camelCase.

        In a script that is written without spaces, each character with its marks is a word.
        """
        classes = "".join(map(_character_class, text))
        return cls(text, _spans_of(_WORD_PART.finditer(classes)))

    @classmethod
    def join(cls, words: Sequence[str]) -> Self:
        """Returns the text that has these words with one space between them."""
        lengths = np.array([len(word) for word in words], int)
        ends = np.cumsum(lengths + 1) - 1
        return cls(" ".join(words), np.stack([ends - lengths, ends], axis=1))

    @property
    def strings(self) -> list[str]:
        """The text of each word."""
        return [self.text[start:end] for start, end in self.spans.tolist()]

    def cuts_among(self, offsets: Iterable[int]) -> np.ndarray:
        """Returns the character offsets, of those given, that fall inside a word. They are sorted and distinct."""
        candidates = np.unique(np.fromiter(offsets, int))
        num_words_begun = np.searchsorted(self.spans[:, 0], candidates, side="left")
        num_words_ended = np.searchsorted(self.spans[:, 1], candidates, side="right")
        return candidates[num_words_begun > num_words_ended]

    def cut_at(self, offsets: Iterable[int]) -> Self:
        """Returns the words, with each that holds one of the character offsets split there."""
        cuts = self.cuts_among(offsets)
        # Each cut is a new start and a new end. Sorting the two columns apart pairs them up again.
        spans = np.concatenate([self.spans, np.stack([cuts, cuts], axis=1)])
        return type(self)(self.text, np.sort(spans, axis=0))

    def covering(self, start: int, end: int) -> tuple[int, int]:
        """Returns the range of the words that overlap the characters from `start` to `end`. Both exclude their end."""
        first_word = np.searchsorted(self.spans[:, 1], start, side="right")
        end_word = np.searchsorted(self.spans[:, 0], end, side="left")
        return int(first_word), int(end_word)

    def mention(self, first_word: int, end_word: int) -> dict[str, Any]:
        """Returns the "start", "end" and "text" of the characters from `first_word` up to, but without, `end_word`."""
        start = int(self.spans[first_word, 0])
        end = int(self.spans[end_word - 1, 1])
        return {"start": start, "end": end, "text": self.text[start:end]}

    def word_range(self, mention: dict[str, Any]) -> tuple[int, int]:
        """Returns the range of words between a mention's "start" and "end". It is the inverse of `mention`."""
        first_word = np.searchsorted(self.spans[:, 0], mention["start"])
        last_word = np.searchsorted(self.spans[:, 1], mention["end"])
        return int(first_word), int(last_word) + 1
