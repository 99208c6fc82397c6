"""Reads and writes coreference documents in the layout of CoNLL-2012, which OntoNotes and LitBank use."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.formats import Span
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.text_files import peek_text, read_lines

_BEGIN = re.compile(
    r"# ?begin document\b\s*+(?:\((?P<name>.*)\)|(?P<bare_name>[^;]*+));?\s*+(?:part\s*+(?P<part>\S{0,100}+))?\s*+"
)
_END = re.compile(r"# ?end document\b")
# In the last column, "(3" opens a mention of cluster 3, "3)" closes one, and "(3)" is a mention of one word.
_BRACKET = re.compile(r"(\(?)(\d{1,18})(\)?)")
_BRACKETS_CELL = re.compile(r"(?:(?:\(\d{1,18}+\)?|\d{1,18}+\))\|?)+")
_WORD_COLUMN = 3
_UNUSED_COLUMNS = ["-", "-", "-", "-", "-", "-", "*"]
_REPEATED_MENTION = SkipReason("repeated_mentions", "second marks of a mention, which stays in its first cluster")
_REMEDY = (
    "A CoNLL-2012 document stands between '#begin document (NAME); part 0' and '#end document', "
    "with the word in the fourth column and marks such as (3, 3), (3) or - in the last."
)


class Document(NamedTuple):
    """A document's sentences, and the mentions of each entity in it."""

    name: str
    part: str
    sentences: tuple[tuple[str, ...], ...]
    clusters: tuple[tuple[Span, ...], ...]
    """Each entity's mentions, sorted, as spans of words through the whole document. Entities are in order of id."""
    where: str
    """The document's file and line, for messages."""


def read_documents(
    path: Path, encoding: str | None = None, reading: ReadingContext | None = None
) -> Iterator[Document]:
    """Streams a file's documents. A mention that is listed more than once stays in the first of its clusters."""
    reading = reading or ReadingContext()
    builder: _DocumentBuilder | None = None
    has_documents = False
    for number, line in enumerate(read_lines(path, encoding), 1):
        begin = _BEGIN.fullmatch(line)
        if begin:
            require(not builder, f"{path}, line {number}: the document above has not ended. Add '#end document'.")
            name = begin["name"] or begin["bare_name"] or ""
            builder = _DocumentBuilder(path, number, name.strip(), part=begin["part"] or "0")
        elif not builder:
            is_comment = line.startswith("#") and not _END.match(line)
            is_blank = not line.strip()
            require(is_blank or is_comment, f"{path}, line {number}: the line is outside any document. {_REMEDY}")
        elif _END.match(line):
            yield builder.finish(reading)
            builder = None
            has_documents = True
        elif not line.strip():
            builder.end_sentence()
        elif not line.startswith("# "):
            builder.add_word(number, line)
    if builder:
        raise UserError(f"{builder.where}: the document has no '#end document'. If the file is whole, add that line.")
    require(has_documents, f"{path} has no document. {_REMEDY}")


def is_conll2012(path: Path, encoding: str | None = None) -> bool:
    """Returns whether a file starts with "#begin document", after any blank lines and comments."""
    return bool(re.match(r"(?:[ \t]*\n|#.*\n)*?# ?begin document\b", peek_text(path, encoding)))


def document_lines(document: Document) -> str:
    """Formats a document as the official scorer reads it. Crossing spans of one cluster are read back as nested."""
    brackets = _brackets_by_word(document)
    name_cell = re.sub(r"[\s#]", "_", document.name) or "-"
    lines = [f"#begin document ({document.name}); part {document.part}"]
    position = 0
    for sentence in document.sentences:
        for index, word in enumerate(sentence):
            word_cell = re.sub(r"[\t\r\n]", " ", word)
            brackets_cell = "|".join(brackets[position]) or "-"
            lines.append("\t".join([name_cell, document.part, str(index), word_cell, *_UNUSED_COLUMNS, brackets_cell]))
            position += 1
        lines.append("")
    return "\n".join([*lines, "#end document", ""])


def _brackets_by_word(document: Document) -> defaultdict[int, list[str]]:
    """Returns the brackets, such as "(3" and "3)", that stand at each word of the document."""
    mentions = []
    for cluster, spans in enumerate(document.clusters):
        mentions += [(start, end, cluster) for start, end in spans]
    mentions.sort(key=lambda mention: (mention[0], -mention[1]))  # The outer of two nested mentions comes first.
    brackets: defaultdict[int, list[str]] = defaultdict(list)
    for start, end, cluster in mentions:
        if end - start == 1:
            brackets[start].append(f"({cluster})")
        else:
            brackets[start].append(f"({cluster}")
            brackets[end - 1].insert(0, f"{cluster})")
    return brackets


class _DocumentBuilder:
    """Collects a document's words and mentions, line by line."""

    def __init__(self, path: Path, line_number: int, name: str, part: str) -> None:
        self.where = f"{path}, line {line_number}"
        self._path = path
        self._name = name
        self._part = part
        self._sentences: list[list[str]] = [[]]
        self._word_line_numbers: list[int] = []
        self._open_starts: defaultdict[int, list[int]] = defaultdict(list)  # by cluster
        self._mentions: list[tuple[int, Span]] = []  # each with its cluster first

    def end_sentence(self) -> None:
        self._sentences.append([])

    def add_word(self, line_number: int, line: str) -> None:
        where = f"{self._path}, line {line_number}"
        line = line.rstrip(" \n")
        cells = line.strip("\t").split("\t")
        if len(cells) <= _WORD_COLUMN:
            cells = re.split(r"[ \t]+", line.strip(" \t"))
        require(len(cells) > _WORD_COLUMN, f"{where}: the line has too few columns. {_REMEDY}")
        position = len(self._word_line_numbers)
        self._word_line_numbers.append(line_number)
        word = cells[_WORD_COLUMN]
        self._sentences[-1].append(word.strip(" ") or word)
        if len(cells) == _WORD_COLUMN + 1:
            return
        last_cell = cells[-1].strip()
        if _BRACKETS_CELL.fullmatch(last_cell):
            self._add_brackets(last_cell, position, where)
        else:
            is_empty = last_cell in ("-", "_", "*") or line.endswith("\t")
            require(is_empty, f"{where}: {last_cell!r} does not mark mentions. {_REMEDY}")

    def finish(self, reading: ReadingContext) -> Document:
        """Returns the document, and refuses one that has no words or an unclosed mention."""
        require(self._word_line_numbers, f"{self.where}: the document has no words. Complete or remove it.")
        for cluster, starts in self._open_starts.items():
            if starts:
                where = self._where_word(starts[0])
                raise UserError(f"{where}: '({cluster}' opens a mention that never closes. Close or remove it.")
        spans_by_cluster: defaultdict[int, list[Span]] = defaultdict(list)
        seen: set[Span] = set()
        for cluster, span in sorted(self._mentions):
            if span in seen:
                reading.record_skip(_REPEATED_MENTION, self._where_word(span[0]))
            else:
                spans_by_cluster[cluster].append(span)
                seen.add(span)
        sentences = tuple(tuple(words) for words in self._sentences if words)
        clusters = tuple(tuple(spans) for spans in spans_by_cluster.values())
        return Document(self._name, self._part, sentences, clusters, self.where)

    def _add_brackets(self, cell: str, position: int, where: str) -> None:
        for opens, cluster, closes in _BRACKET.findall(cell):
            starts = self._open_starts[int(cluster)]
            if opens:
                starts.append(position)
            if closes:
                require(starts, f"{where}: '{cluster})' closes a mention that is not open. Open or remove it.")
                self._mentions.append((int(cluster), (starts.pop(), position + 1)))

    def _where_word(self, position: int) -> str:
        return f"{self._path}, line {self._word_line_numbers[position]}"
