"""Tells the format of a file of tagged text, and reads the formats whose text is already split into words."""

import json
import logging
import re
from collections.abc import Collection, Iterator
from typing import Any, Literal

from lmjax.common.errors import require
from lmjax.data.files import open_seekable, uncompressed_suffix
from lmjax.data.formats.tagging import conll
from lmjax.data.formats.tagging.conll import Sentence
from lmjax.data.formats.tagging.conll_layout import Layout
from lmjax.data.formats.tagging.conllu import is_conllu, read_conllu
from lmjax.data.formats.tagging.entity_spans import SPAN_COLUMNS, has_spans_cells
from lmjax.data.formats.tagging.tagged_file import TaggedFile, first_named
from lmjax.data.formats.tagging.tagged_table import (
    TAG_COLUMNS,
    WORD_COLUMNS,
    has_words,
    is_sentence_column,
    read_tagged_rows,
    tag_column,
)
from lmjax.data.formats.tagging.word_lists import has_word_lists, read_word_lists
from lmjax.data.json_files import read_json_values
from lmjax.data.tables.registry import TABLE_FORMATS, table_format

logger = logging.getLogger(__name__)

FormatName = Literal["conll", "conllu", "word_lists", "word_table", "spans", "texts"]
"""`texts` are raw lines. Any table of raw texts counts as `spans`, since `predict` does without its spans."""

_NAMED_FORMATS: dict[str | None, FormatName] = {
    "conll": "conll",
    "conllu": "conllu",
    "spans": "spans",
    "lines": "texts",
}


def detect_format(file: TaggedFile, labelled: bool, known_tags: Collection[str] = ()) -> FormatName:
    """Gives the format that `data_format` names, or else the first whose test the file passes.

    `known_tags` are the model's labels. They help to tell a column of tags from the last words of raw lines.
    """
    named = file.options.data_format
    if named in _NAMED_FORMATS:
        require(not (labelled and named == "lines"), f"`data_format=lines` gives {file.path} no tags. Leave it out.")
        return _NAMED_FORMATS[named]
    if file.path.is_fifo() and not labelled and uncompressed_suffix(file.path) not in conll.SUFFIXES:
        return "texts"
    if named in TABLE_FORMATS and not file.is_json:
        return _table_format(file, labelled)
    if uncompressed_suffix(file.path) in (".csv", ".xlsx", ".xls", ".parquet"):
        return _table_format(file, labelled)
    if file.is_json:
        return _json_format(file, labelled)
    return _text_format(file, labelled, known_tags)


def log_ambiguous_format(file: TaggedFile, form: FormatName) -> None:
    """Says how an unlabelled text file is read, if its lines could be either words or texts."""
    is_settled = file.options.data_format or uncompressed_suffix(file.path) in conll.SUFFIXES or file.path.is_fifo()
    if form == "conll" and not is_settled:
        logger.info(f"{file.path} is read as CoNLL columns. If each line is a text, set `data_format=lines`.")
    if form == "texts" and not is_settled:
        layout = Layout(conll.read_head(file.path, file.options.encoding))
        if layout.has_even_columns and layout.width <= 4 and 1 < len(layout.blocks) < len(layout.rows):
            logger.warning(
                f"{file.path} is read as one text a line. If each line is a word, and an empty line ends a sentence, "
                "set `data_format=conll`."
            )


def read_split_sentences(file: TaggedFile, form: FormatName, labelled: bool) -> Iterator[Sentence]:
    """Streams the sentences of a file whose text is already split into words."""
    encoding = file.options.encoding
    if form == "word_lists":
        return read_word_lists(file, labelled)
    if form == "word_table":
        return read_tagged_rows(file, labelled)
    label = file.label if labelled else None
    if form == "conllu":
        return read_conllu(file.path, encoding, label, labelled)
    words = file.text if file.needs_text else None
    return conll.read_sentences(file.path, encoding, label, labelled, words, file.reading.uses_v1_rules)


def stored_tag_names(file: TaggedFile) -> tuple[str, ...]:
    """The names of a Parquet file's integer tags, which Hugging Face's `datasets` stores in its schema."""
    if table_format(file.path, file.table_options) != "parquet":
        return ()
    import pyarrow.parquet

    column = first_named(file.names, [tag_column(file)])
    with open_seekable(file.path) as stream:
        metadata = pyarrow.parquet.read_schema(stream).metadata or {}
    try:
        return _class_names(json.loads(metadata[b"huggingface"])["info"]["features"][column])
    except (KeyError, TypeError, ValueError, RecursionError):
        return ()


def _class_names(feature: Any) -> tuple[str, ...]:
    match feature:
        case {"names": list(names)}:
            return tuple(map(str, names))
        case {"feature": inner} | [inner]:
            return _class_names(inner)
    return ()


def _table_format(file: TaggedFile, labelled: bool) -> FormatName:
    if not labelled:
        return "word_table" if has_words(file) else "spans"
    if file.reading.uses_v1_rules:
        return "word_table"
    # A table with lists of tags may have spans beside them.
    has_tags = not file.label and first_named(file.names, ("ner_tags", "tags")) and has_words(file)
    return "spans" if not has_tags and has_spans_cells(file) else "word_table"


def _json_format(file: TaggedFile, labelled: bool) -> FormatName:
    _, first = next(read_json_values(file.path, file.options.encoding), (0, None))
    require(first is not None, f"{file.path} is empty.")
    if not isinstance(first, dict) or isinstance(first.get("data"), dict):
        return "spans"
    if has_word_lists(file, first):
        return "word_lists"
    tag_keys = [file.label] if file.label else TAG_COLUMNS
    tags = first.get(first_named(first, tag_keys))
    is_flat = isinstance(tags, str | int) and tags != "" and not any(isinstance(x, list) for x in first.values())
    return _table_format(file, labelled) if is_flat else "spans"


def _text_format(file: TaggedFile, labelled: bool, known_tags: Collection[str]) -> FormatName:
    """The format of a file whose suffix does not settle it, such as `.txt` or `.tsv`."""
    head = conll.read_head(file.path, file.options.encoding)
    if not file.reading.uses_v1_rules and _starts_with_header(file, head):
        return _table_format(file, labelled)
    if is_conllu(file.path, file.options.encoding):
        return "conllu"
    if labelled or uncompressed_suffix(file.path) in conll.SUFFIXES:
        return "conll"
    if file.needs_text and not file.text.isdecimal():
        return _table_format(file, labelled)

    if Layout(head).is_conll(known_tags):
        return "conll"
    return _table_format(file, labelled) if table_format(file.path, file.options) else "texts"


def _starts_with_header(file: TaggedFile, head: list[str]) -> bool:
    """Whether the first line names a column of words or texts, and one of tags, spans or sentences."""
    lines = [line.rstrip("\n") for line in head if line.strip()] or [""]
    separator = "\t" if "\t" in lines[0] else "[,;]"
    names = [name.strip('" ') for name in re.split(separator, lines[0])]
    words = file.text_column(names, WORD_COLUMNS)
    others = [name for name in names if name != words]
    has_sentences = any(map(is_sentence_column, others))
    if not words or not (has_sentences or first_named(others, [file.label or "tag", *TAG_COLUMNS, *SPAN_COLUMNS])):
        return False
    # CoNLL columns may have a header too, and unlike in a table their quotes are words.
    has_single_words = not any(re.match(r"\[.|[^\t]* ", line) for line in lines[1:3])
    return has_sentences or not (separator == "\t" and Layout(head).header and has_single_words)
