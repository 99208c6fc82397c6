"""CoNLL-U and CoNLL-X: ten columns for each word, of which the first is its number."""

import re
from collections.abc import Iterator
from itertools import dropwhile, takewhile
from pathlib import Path

from lmjax.common.errors import require
from lmjax.data.formats.tagging.conll import Sentence, read_blocks, read_head
from lmjax.data.formats.tagging.conll_layout import Line, split_at_tabs
from lmjax.data.formats.tagging.tagged_file import MissingTags

_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_FORM, _FEATS, _MISC = map(_COLUMNS.index, ("form", "feats", "misc"))
_TAG_COLUMNS = {key: index for index in range(_FORM + 1, len(_COLUMNS)) for key in (str(index + 1), _COLUMNS[index])}
_RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")


def is_conllu(path: Path, encoding: str | None = None) -> bool:
    """Whether the first sentence has ten columns, and numbers its words."""
    lines = (line.strip() for line in read_head(path, encoding) if not line.startswith(("#", "-DOCSTART-")))
    from_first_word = dropwhile(lambda line: not line, lines)
    rows = [_split(line) for line in takewhile(bool, from_first_word)]
    words = [row for row in rows if not _RANGE_OR_EMPTY_NODE.fullmatch(row[0])]
    if not words or len(words[0]) != len(_COLUMNS):
        return False
    return [row[0] for row in words[:2]] in (["1"], ["1", "2"], ["0", "1"])


def read_conllu(
    path: Path, encoding: str | None = None, column: str | None = None, labelled: bool = True
) -> Iterator[Sentence]:
    """Streams the sentences, without their multiword ranges and empty nodes.

    `column` is the name or the number of the column of tags, or a key in MISC or FEATS, as `name` is in `name=B-PER`.
    """
    key = (column or "upos").strip().lower()
    has_key = not labelled or key in _TAG_COLUMNS
    for document, lines in read_blocks(path, encoding, lambda line: line.startswith("#")):
        where = f"{path}, line {lines[0][0]}"
        rows = [_cells(path, line) for line in lines if not _RANGE_OR_EMPTY_NODE.fullmatch(_split(line[1])[0])]
        require(rows, f"{where}: the sentence has no words. Complete or remove it.")
        tags = None
        if labelled and key in _TAG_COLUMNS:
            tags = tuple(row[_TAG_COLUMNS[key]].strip() for row in rows)
        elif labelled:
            values = [_attributes(row).get(key) for row in rows]
            has_key = has_key or any(values)
            tags = tuple(value or "O" for value in values)
        yield Sentence(tuple(row[_FORM] for row in rows), tags, document, where)
    if not has_key:
        raise MissingTags(
            f"{path} has no tags in a column {column!r}. Choose one of {', '.join(_COLUMNS[_FORM + 1 :])}, "
            "or a key of MISC, as `label=name` is for name=B-PER."
        )


def _split(line: str) -> list[str]:
    if "\t" in line:
        return split_at_tabs(line)
    return re.split(" +", line.lstrip(" "))


def _cells(path: Path, line: Line) -> list[str]:
    number, text = line
    cells = _split(text)
    require(
        len(cells) == len(_COLUMNS),
        f"{path}, line {number}: {text[:60]!r} has {len(cells)} columns, not the 10 of CoNLL-U. "
        "Write _ in an empty one, and separate them by tabs.",
    )
    return cells


def _attributes(cells: list[str]) -> dict[str, str]:
    """The pairs in FEATS and MISC, by their keys in lower case."""
    pairs = (pair.partition("=") for index in (_FEATS, _MISC) for pair in cells[index].split("|"))
    return {key.lower(): value for key, _, value in pairs}
