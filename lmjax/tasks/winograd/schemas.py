"""Reads Winograd schemas, and groups twins so that a train/dev split does not separate them.

Twins are two schemas that differ in a word or two, which changes what the pronoun refers to.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from lmjax.data.formats.coreference.winograd import Schema, read_schemas
from lmjax.data.reading import EMPTY_TEXT, ReadingContext
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import EmptyInput

_SHARED_CHARACTERS = 30  # Most twins differ in a word near the end.


def read_numbered_schemas(
    path: Path, options: ReadOptions, reading: ReadingContext, labelled: bool
) -> Iterator[Schema | EmptyInput]:
    """Streams a file's schemas. One that has no id gets its row's number, from 0."""
    for number, schema in enumerate(read_schemas(path, options, labelled, reading)):
        if not schema.text and labelled:
            reading.record_skip(EMPTY_TEXT, schema.where)
        elif not schema.text:
            yield EmptyInput(schema.where)
        elif schema.id is None:
            yield schema._replace(id=number)
        else:
            yield schema


def twin_key(text: str) -> str:
    """Returns the start of a schema's text, which its twin usually shares."""
    return text[:_SHARED_CHARACTERS]


def group_twins(schemas: Iterable[Schema | EmptyInput]) -> Iterator[Schema | EmptyInput]:
    """Puts each schema in one group with its twin, so that both are held out or neither is.

    A twin starts with the same characters, or else stands right after the schema and shares most of its words.
    """
    group_by_key: dict[str, str] = {}
    unpaired_text = ""
    for schema in schemas:
        if isinstance(schema, EmptyInput):
            yield schema
            continue
        key = twin_key(schema.text)
        if key in group_by_key:
            if unpaired_text != schema.text:
                unpaired_text = ""
        elif _share_most_words(unpaired_text, schema.text):
            group_by_key[key] = twin_key(unpaired_text)
            unpaired_text = ""
        else:
            group_by_key[key] = key
            unpaired_text = schema.text
        yield schema._replace(group=group_by_key[key])


def _share_most_words(first: str, second: str) -> bool:
    first_words = set(first.lower().split())
    second_words = set(second.lower().split())
    return 2 * len(first_words & second_words) > len(first_words | second_words)
