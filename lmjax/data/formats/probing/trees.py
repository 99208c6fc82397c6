"""Reads dependency trees from CoNLL-U."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import require
from lmjax.data.formats.tagging.conllu import is_conllu, read_conllu
from lmjax.data.formats.tagging.tagged_file import Sentence

ROOT = -1
"""The head of the word at the top of a tree."""


class Tree(NamedTuple):
    """A sentence's words, with the head of each and its relation to that head."""

    words: tuple[str, ...]
    heads: tuple[int, ...]
    """Each word's head, counted from 0, or `ROOT`."""
    relations: tuple[str, ...]
    where: str


def read_trees(path: Path, encoding: str | None = None) -> Iterator[Tree]:
    """Streams the trees, and refuses a sentence that has a wrong head or not exactly one root."""
    require(
        is_conllu(path, encoding),
        f"{path} is not CoNLL-U. Give ten columns for each word, with its head in the seventh and its relation in the"
        " eighth, and an empty line after each sentence.",
    )
    with_heads = read_conllu(path, encoding, "head")
    with_relations = read_conllu(path, encoding, "deprel")
    for sentence, related in zip(with_heads, with_relations, strict=True):
        yield Tree(sentence.words, _parse_heads(sentence), related.tags or (), sentence.where)


def _parse_heads(sentence: Sentence) -> tuple[int, ...]:
    """Returns the heads, counted from 0, of a sentence whose tags are the cells of its HEAD column."""
    heads = []
    for number, (word, cell) in enumerate(zip(sentence.words, sentence.tags or (), strict=True), 1):
        require(
            cell.isdecimal() and int(cell) != number and int(cell) <= len(sentence.words),
            f"{sentence.where}: word {number}, {word!r}, has the head {cell!r}. Give another word's number, or 0.",
        )
        heads.append(int(cell) - 1)
    num_roots = heads.count(ROOT)
    require(
        num_roots == 1,
        f"{sentence.where}: {num_roots} words have the head 0. Give each sentence one, and an empty line after it.",
    )
    return tuple(heads)
