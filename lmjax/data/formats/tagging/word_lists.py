"""JSON and JSON Lines with a list of words and a list of tags in each row, as Hugging Face's data sets have."""

from collections.abc import Iterator
from typing import Any

from lmjax.common.errors import require
from lmjax.data.formats.json_records import JsonRecord, read_objects
from lmjax.data.formats.tagging.conll import Sentence
from lmjax.data.formats.tagging.tagged_file import MissingTags, TaggedFile, first_named

WORD_KEYS = ("tokens", "words", "token", "word", "text", "sentence")
TAG_KEYS = ("ner_tags", "tags", "labels", "ner_tag", "ner_labels", "ner", "tag", "label")
_REMEDY = 'Give rows such as {"tokens": ["Ann", "left"], "ner_tags": ["B-PER", "O"]}.'


def has_word_lists(file: TaggedFile, row: dict[str, Any]) -> bool:
    """Whether a row has a list of words. If it has a raw text too, it must also have a list of tags."""
    lists = _flat_lists(row)
    if file.reading.uses_v1_rules:
        return True
    if not file.text_column(lists, WORD_KEYS):
        return False
    has_tags = first_named([key for key in lists if row[key]], [file.label] if file.label else TAG_KEYS)
    has_spans = any(isinstance(value, list) for key, value in row.items() if key in ("spans", "entities", "label"))
    return bool(has_tags) or not (has_spans and isinstance(row.get("text"), str))


def read_word_lists(file: TaggedFile, labelled: bool = True) -> Iterator[Sentence]:
    """Streams the sentences. A tag that is an integer is given as its digits."""
    for record in read_objects(file.path, file.options.encoding, _REMEDY):
        lists = _flat_lists(record.values)
        word_key = file.text_column(lists, WORD_KEYS) or first_named(record.values, WORD_KEYS) or WORD_KEYS[0]
        is_empty = not record.values or (word_key in record.values and word_key not in record)
        if is_empty and not labelled:
            yield Sentence((), None, 0, record.where)
            continue
        words = _strings(record, word_key)
        tags = None
        if labelled:
            tag_key = first_named(lists, [file.label] if file.label else TAG_KEYS)
            if tag_key is None:
                missing = file.label or TAG_KEYS[0]
                raise MissingTags(f"{record.where} has no list {missing!r}. Name the tags with `label`. {_REMEDY}")
            tags = _strings(record, tag_key)
            require(
                len(tags) == len(words), f"{record.where}: {len(words)} words have {len(tags)} tags. Give one a word."
            )
        yield Sentence(words, tags, 0, record.where)


def _flat_lists(row: dict[str, Any]) -> list[str]:
    """Gives the keys whose values are lists of words or tags, and not of spans or Prodigy's token objects."""
    lists = {key: value for key, value in row.items() if isinstance(value, list)}
    return [key for key, value in lists.items() if not (value and isinstance(value[0], list | dict))]


def _strings(record: JsonRecord, key: str) -> tuple[str, ...]:
    items = record.get(key, list)
    wrong = [item for item in items if type(item) not in (str, int)]
    require(not wrong, f"{record.where}: {key!r} has {wrong[:1]!r:.60} in place of a text. {_REMEDY}")
    return tuple(map(str, items))
