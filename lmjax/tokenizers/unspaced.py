"""Splits the scripts that put no spaces between words: Chinese, Japanese, Thai, Lao, Khmer and Burmese."""

import re
from collections.abc import Callable

_HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_HIRAGANA = "\u3041-\u3096"
_CONSONANTS = "\u0e01-\u0e2e\u0e81-\u0eae\u1000-\u102a\u1780-\u17b3"
_LEADING_VOWELS = "\u0e40-\u0e44\u0ec0-\u0ec4"
_STACKERS = "\u1039\u17d2"
"""These Burmese and Khmer signs put the next consonant under the one before."""
_TRAILING_SIGNS = (
    "\u0e30-\u0e3a\u0e45\u0e47-\u0e4e\u0eb0-\u0ebd\u0ec8-\u0ece\u102b-\u103e\u17b4-\u17d3"
    "\u200c\u200d\u3099\u309a\ufe00-\ufe0f\U000e0100-\U000e01ef"
)
_LETTERS = _HAN + _HIRAGANA + _CONSONANTS + _LEADING_VOWELS

_UNSPACED = re.compile(f"[{_LETTERS}]")
_HAS_HAN = re.compile(f"[{_HAN}]")
# A cluster is a letter with its vowels and tone marks, or a run of another script, such as katakana or digits.
_CLUSTER = re.compile(
    f"[{_LEADING_VOWELS}]?[{_LETTERS}](?:[{_STACKERS}][{_CONSONANTS}]|[{_TRAILING_SIGNS}])*|[^{_LETTERS}]+"
)
# These lengths are in clusters.
_LONGEST_HAN_WORD = 4
_LONGEST_OTHER_WORD = 8
_LONGEST_MATCH = 12


def has_unspaced_script(text: str) -> bool:
    """Returns whether the text has a letter of a script that is written without spaces."""
    return not text.isascii() and _UNSPACED.search(text) is not None


def segment(run: str, is_known: Callable[[str], bool]) -> list[str]:
    """Splits a run of letters into the longest known words, and what lies between those into clusters.

    A run that holds no known word stays whole if it is as short as a word, so text that was split beforehand keeps its
    words. Concatenated, the parts always equal the run.
    """
    if not has_unspaced_script(run) or is_known(run):
        return [run]
    clusters = _CLUSTER.findall(run)
    parts = _longest_matches(clusters, is_known)
    if len(clusters) <= _max_word_length(run) and not any(map(is_known, parts)):
        return [run]
    return parts


def _longest_matches(clusters: list[str], is_known: Callable[[str], bool]) -> list[str]:
    """Joins the clusters from left to right into the longest known words. A cluster in none stays alone."""
    parts = []
    start = 0
    while start < len(clusters):
        end = min(start + _LONGEST_MATCH, len(clusters))
        while end > start + 1 and not is_known("".join(clusters[start:end])):
            end -= 1
        parts.append("".join(clusters[start:end]))
        start = end
    return parts


def is_spaced(text: str) -> bool:
    """Returns whether a segmenter has put spaces between a text's words, so that most runs of letters are short."""
    runs = [run for run in text.split() if has_unspaced_script(run)]
    num_short = sum(len(_CLUSTER.findall(run)) <= _max_word_length(run) for run in runs)
    return len(runs) > 1 and 2 * num_short >= len(runs)


def _max_word_length(run: str) -> int:
    if _HAS_HAN.search(run):
        return _LONGEST_HAN_WORD
    return _LONGEST_OTHER_WORD
