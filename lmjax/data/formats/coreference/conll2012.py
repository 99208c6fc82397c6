"""Coreference documents in the layout of the CoNLL-2012 shared task, which OntoNotes and LitBank use."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.formats import Span
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.text_files import peek_text, read_lines

_BEGIN = re.compile(r"# ?begin document\b\s*+(?:\((.*)\)|([^;]*+));?\s*+(?:part\s*+(\S{0,100}+))?\s*+")
_END = re.compile(r"# ?end document\b")
_MARK = re.compile(r"(\(?)(\d{1,18})(\)?)")
_MARKS = re.compile(r"(?:(?:\(\d{1,18}+\)?|\d{1,18}+\))\|?)+")
_WORD_COLUMN = 3
_REPEATED_MENTION = SkipReason("repeated_mentions", "second marks of a mention, which stays in its first cluster")
_LAYOUT = (
    "A CoNLL-2012 document stands between '#begin document (NAME); part 0' and '#end document', "
    "with the word in the fourth column and marks such as (3, 3), (3) or - in the last."
)


class Document(NamedTuple):
    """Spans count words through the whole document. Clusters are in the order of their ids, and their spans sorted."""

    name: str
    part: str
    sentences: tuple[tuple[str, ...], ...]
    clusters: tuple[tuple[Span, ...], ...]
    where: str


def read_documents(
    path: Path, encoding: str | None = None, reading: ReadingContext | None = None
) -> Iterator[Document]:
    reading = reading or ReadingContext()
    draft: _Draft | None = None
    found = False
    for number, line in enumerate(read_lines(path, encoding), 1):
        if begin := _BEGIN.fullmatch(line):
            require(not draft, f"{path}, line {number}: the document above has not ended. Add '#end document'.")
            draft = _Draft(path, number, (begin[1] or begin[2] or "").strip(), begin[3] or "0")
        elif not draft:
            is_filler = not line.strip() or (line.startswith("#") and not _END.match(line))
            require(is_filler, f"{path}, line {number}: the line is outside any document. {_LAYOUT}")
        elif _END.match(line):
            yield draft.finish(reading)
            draft, found = None, True
        elif not line.strip():
            draft.sentences.append([])
        elif not line.startswith("# "):
            draft.add(number, line)
    if draft:
        raise UserError(f"{draft.where}: the document has no '#end document'. If the file is whole, add that line.")
    require(found, f"{path} has no document. {_LAYOUT}")


def is_conll2012(path: Path, encoding: str | None = None) -> bool:
    return bool(re.match(r"(?:[ \t]*\n|#.*\n)*?# ?begin document\b", peek_text(path, encoding)))


def document_lines(document: Document) -> str:
    """A document as the official scorer reads it. Two spans of one cluster that cross are read back as nested."""
    marks: defaultdict[int, list[str]] = defaultdict(list)
    mentions = [(span, cluster) for cluster, spans in enumerate(document.clusters) for span in spans]
    for (start, end), cluster in sorted(mentions, key=lambda mention: (mention[0][0], -mention[0][1])):
        if end - start == 1:
            marks[start].append(f"({cluster})")
        else:
            marks[start].append(f"({cluster}")
            marks[end - 1].insert(0, f"{cluster})")
    name = re.sub(r"[\s#]", "_", document.name) or "-"
    lines = [f"#begin document ({document.name}); part {document.part}"]
    positions = count()
    for sentence in document.sentences:
        for index, word in enumerate(sentence):
            cells = [name, document.part, str(index), re.sub(r"[\t\r\n]", " ", word), *"------", "*"]
            lines.append("\t".join([*cells, "|".join(marks[next(positions)]) or "-"]))
        lines.append("")
    return "\n".join([*lines, "#end document", ""])


class _Draft:
    """A document that is being read."""

    def __init__(self, path: Path, line: int, name: str, part: str) -> None:
        self.path, self.name, self.part = path, name, part
        self.where = f"{path}, line {line}"
        self.sentences: list[list[str]] = [[]]
        self.word_lines: list[int] = []
        self.open_starts: defaultdict[int, list[int]] = defaultdict(list)
        self.mentions: list[tuple[int, Span]] = []

    def add(self, number: int, line: str) -> None:
        where = f"{self.path}, line {number}"
        line = line.rstrip(" \n")
        cells = line.strip("\t").split("\t")
        if len(cells) <= _WORD_COLUMN:
            cells = re.split(r"[ \t]+", line.strip(" \t"))
        require(len(cells) > _WORD_COLUMN, f"{where}: the line has too few columns. {_LAYOUT}")
        position = len(self.word_lines)
        self.word_lines.append(number)
        self.sentences[-1].append(cells[_WORD_COLUMN].strip(" ") or cells[_WORD_COLUMN])
        marks = cells[-1].strip() if len(cells) > _WORD_COLUMN + 1 else "-"
        if not _MARKS.fullmatch(marks):
            is_unmarked = marks in ("-", "_", "*") or line.endswith("\t")
            require(is_unmarked, f"{where}: {marks!r} does not mark mentions. {_LAYOUT}")
            return
        for opens, cluster, closes in _MARK.findall(marks):
            starts = self.open_starts[int(cluster)]
            if opens:
                starts.append(position)
            if closes:
                require(starts, f"{where}: '{cluster})' closes a mention that is not open. Open it, or remove this.")
                self.mentions.append((int(cluster), (starts.pop(), position + 1)))

    def finish(self, reading: ReadingContext) -> Document:
        """The document. A mention that is marked more than once stays in the first of its clusters."""
        require(self.word_lines, f"{self.where}: the document has no words. Complete or remove it.")
        for cluster, starts in self.open_starts.items():
            if starts:
                where = f"{self.path}, line {self.word_lines[starts[0]]}"
                raise UserError(f"{where}: '({cluster}' opens a mention that never closes. Close it, or remove this.")
        clusters: defaultdict[int, list[Span]] = defaultdict(list)
        seen: set[Span] = set()
        for cluster, span in sorted(self.mentions):
            if span in seen:
                reading.record_skip(_REPEATED_MENTION, f"{self.path}, line {self.word_lines[span[0]]}")
            else:
                clusters[cluster].append(span)
                seen.add(span)
        sentences = tuple(tuple(words) for words in self.sentences if words)
        return Document(self.name, self.part, sentences, tuple(map(tuple, clusters.values())), self.where)
