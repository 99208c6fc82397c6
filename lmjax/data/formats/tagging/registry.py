"""The list of formats for tagged text, and the choice of one for a file."""

import logging
import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from lmjax.common.errors import require
from lmjax.data.files import uncompressed_suffix
from lmjax.data.formats.tagging import conll, conllu, tagged_table, word_lists
from lmjax.data.formats.tagging.conll_layout import ConllLayout
from lmjax.data.formats.tagging.entity_spans import has_span_cells
from lmjax.data.formats.tagging.span_records import SPAN_COLUMNS
from lmjax.data.formats.tagging.tagged_file import Sentence, TaggedFile, first_named
from lmjax.data.json_files import read_json_values
from lmjax.data.tables.registry import TABLE_FORMATS, table_format

logger = logging.getLogger(__name__)


class SentenceFormat(NamedTuple):
    """A file format whose text is already split into sentences and words."""

    read: Callable[[TaggedFile, bool], Iterator[Sentence]]
    """A function that streams a file's sentences. Its second argument says whether to read their tags."""
    matches: Callable[[TaggedFile], bool] | None = None
    """A test of whether a text file is in this format. It is tried before the file is taken for CoNLL columns."""
    is_named_by_users: bool = True
    """Whether `data_format` may name it. If not, it is a layout that is detected inside a table or a JSON file."""


SENTENCE_FORMATS = {
    "conll": SentenceFormat(conll.read_tagged_file),
    "conllu": SentenceFormat(conllu.read_tagged_file, matches=conllu.matches),
    "word_lists": SentenceFormat(word_lists.read_tagged_file, is_named_by_users=False),
    "word_table": SentenceFormat(tagged_table.read_tagged_file, is_named_by_users=False),
}

TAGGED_FORMAT_NAMES = (*(name for name, each in SENTENCE_FORMATS.items() if each.is_named_by_users), "spans")
"""The values of `data_format` that only tagged text has."""

FormatName = str
"""A key of `SENTENCE_FORMATS`, or "spans" for rows of raw text, or "texts" for lines of raw text.

A table of raw texts counts as "spans" even if it has none, since prediction does without them.
"""

_TABLE_SUFFIXES = (".csv", ".xlsx", ".xls", ".parquet")


def detect_format(file: TaggedFile, labelled: bool, known_tags: Collection[str] = ()) -> FormatName:
    """Returns the format that `data_format` names, or else the one that the file's suffix and content show.

    `known_tags` are the model's labels. They help to tell a column of tags from the last words of raw lines.
    """
    data_format = file.options.data_format
    if data_format in TAGGED_FORMAT_NAMES:
        return data_format
    if data_format == "lines":
        require(not labelled, f"`data_format=lines` gives {file.path} no tags. Leave it out.")
        return "texts"
    suffix = uncompressed_suffix(file.path)
    if file.path.is_fifo() and not labelled and suffix not in conll.SUFFIXES:
        return "texts"
    if suffix in _TABLE_SUFFIXES or (data_format in TABLE_FORMATS and not file.is_json):
        return _detect_in_table(file, labelled)
    if file.is_json:
        return _detect_in_json(file, labelled)
    return _detect_in_text(file, labelled, known_tags)


def read_split_sentences(file: TaggedFile, format_name: FormatName, labelled: bool) -> Iterator[Sentence]:
    """Streams the sentences of a file in one of the `SENTENCE_FORMATS`."""
    return SENTENCE_FORMATS[format_name].read(file, labelled)


def log_ambiguous_format(file: TaggedFile, format_name: FormatName) -> None:
    """Logs how an unlabelled text file is read, if its lines could be either words or texts."""
    if file.options.data_format or uncompressed_suffix(file.path) in conll.SUFFIXES or file.path.is_fifo():
        return
    if format_name == "conll":
        logger.info(f"{file.path} is read as CoNLL columns. If each line is a text, set `data_format=lines`.")
    if format_name == "texts":
        layout = ConllLayout(conll.read_head(file.path, file.options.encoding))
        has_sentences = 1 < len(layout.blocks) < len(layout.rows)
        if layout.has_even_columns and layout.width <= 4 and has_sentences:
            logger.warning(
                f"{file.path} is read as one text a line. If each line is a word, and an empty line ends a sentence, "
                "set `data_format=conll`."
            )


def stored_tag_names(file: TaggedFile) -> tuple[str, ...]:
    """Returns the names that a table stores for its integer tags, as the Parquet files of `datasets` do."""
    format_name = table_format(file.path, file.table_options)
    if format_name is None or not TABLE_FORMATS[format_name].stores_class_names:
        return ()
    column = first_named(file.names, [tagged_table.find_tag_column(file)])
    if column is None:
        return ()
    return TABLE_FORMATS[format_name].read_class_names(file.path, column)


def _detect_in_table(file: TaggedFile, labelled: bool) -> FormatName:
    if not labelled:
        return "word_table" if tagged_table.has_words(file) else "spans"
    if file.reading.uses_v1_rules:  # lmjax's first release read no spans from tables.
        return "word_table"
    # A table with lists of tags may have spans beside them.
    if not file.label and first_named(file.names, ("ner_tags", "tags")) and tagged_table.has_words(file):
        return "word_table"
    if has_span_cells(file):
        return "spans"
    return "word_table"


def _detect_in_json(file: TaggedFile, labelled: bool) -> FormatName:
    _, first_row = next(read_json_values(file.path, file.options.encoding), (0, None))
    require(first_row is not None, f"{file.path} is empty.")
    if not isinstance(first_row, dict) or isinstance(first_row.get("data"), dict):  # spaCy or Label Studio wrote it.
        return "spans"
    if word_lists.has_word_lists(file, first_row):
        return "word_lists"
    tags = first_row.get(file.tag_column(first_row, tagged_table.TAG_COLUMNS))
    has_lists = any(isinstance(value, list) for value in first_row.values())
    if isinstance(tags, str | int) and tags != "" and not has_lists:
        return _detect_in_table(file, labelled)
    return "spans"


def _detect_in_text(file: TaggedFile, labelled: bool, known_tags: Collection[str]) -> FormatName:
    """Returns the format of a file whose suffix does not settle it, such as .txt or .tsv."""
    head = conll.read_head(file.path, file.options.encoding)
    if not file.reading.uses_v1_rules and _starts_with_table_header(file, head):
        return _detect_in_table(file, labelled)
    for name, candidate in SENTENCE_FORMATS.items():
        if candidate.matches and candidate.matches(file):
            return name
    if labelled or uncompressed_suffix(file.path) in conll.SUFFIXES:
        return "conll"
    if file.needs_text and not file.text.isdecimal():
        return _detect_in_table(file, labelled)
    if ConllLayout(head).is_conll(known_tags):
        return "conll"
    if table_format(file.path, file.options):
        return _detect_in_table(file, labelled)
    return "texts"


def _starts_with_table_header(file: TaggedFile, head: list[str]) -> bool:
    """Returns whether the first line names a column of words or texts, and one of tags, spans or sentences."""
    lines = [line.rstrip("\n") for line in head if line.strip()] or [""]
    has_tabs = "\t" in lines[0]
    names = [name.strip('" ') for name in re.split("\t" if has_tabs else "[,;]", lines[0])]
    word_column = file.text_column(names, tagged_table.WORD_COLUMNS)
    if not word_column:
        return False
    other_names = [name for name in names if name != word_column]
    if any(map(tagged_table.is_sentence_column, other_names)):
        return True
    if not first_named(other_names, [file.label or "tag", *tagged_table.TAG_COLUMNS, *SPAN_COLUMNS]):
        return False
    # CoNLL columns may have a header too. They must not be read as a table, since a quote in them is a word.
    has_single_words = not any(re.match(r"\[.|[^\t]* ", line) for line in lines[1:3])
    is_conll_header = has_tabs and ConllLayout(head).header and has_single_words
    return not is_conll_header
