"""Dependency trees, from CoNLL-U."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import require
from lmjax.data.formats.tagging.conllu import is_conllu, read_conllu

ROOT = -1


class Tree(NamedTuple):
    words: tuple[str, ...]
    heads: tuple[int, ...]
    """Each word's head, counted from 0, or `ROOT`."""
    relations: tuple[str, ...]
    where: str


def read_trees(path: Path, encoding: str | None = None) -> Iterator[Tree]:
    require(
        is_conllu(path, encoding),
        f"{path} is not CoNLL-U. Give ten columns for each word, with its head in the seventh and its relation in the"
        " eighth, and an empty line after each sentence.",
    )
    columns = (read_conllu(path, encoding, column) for column in ("head", "deprel"))
    for (words, cells, _, where), related in zip(*columns, strict=True):
        for number, (word, cell) in enumerate(zip(words, cells or (), strict=True), 1):
            require(
                cell.isdecimal() and number != int(cell) <= len(words),
                f"{where}: word {number}, {word!r}, has the head {cell!r}. Give another word's number, or 0.",
            )
        heads = tuple(int(cell) - 1 for cell in cells or ())
        require(
            heads.count(ROOT) == 1,
            f"{where}: {heads.count(ROOT)} words have the head 0. Give each sentence one, and an empty line after it.",
        )
        yield Tree(words, heads, related.tags or (), where)
