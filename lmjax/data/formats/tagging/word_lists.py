"""Reads JSON and JSON Lines with a list of words and a list of tags in each row, as Hugging Face's data sets have."""

from collections.abc import Iterator
from typing import Any

from lmjax.common.errors import UserError, require
from lmjax.data.formats.json_records import JsonRecord, read_objects
from lmjax.data.formats.tagging.tagged_file import MissingTags, Sentence, TaggedFile, first_named

WORD_KEYS = ("tokens", "words", "token", "word", "text", "sentence")
TAG_KEYS = ("ner_tags", "tags", "labels", "ner_tag", "ner_labels", "ner", "tag", "label")
_SPAN_KEYS = ("spans", "entities", "label")
_REMEDY = 'Give rows such as {"tokens": ["Ann", "left"], "ner_tags": ["B-PER", "O"]}.'


def has_word_lists(file: TaggedFile, row: dict[str, Any]) -> bool:
    """Returns whether a row has a list of words. If it has a raw text with spans too, it must also have tags."""
    if file.reading.uses_v1_rules:  # lmjax's first release read every JSON row as lists of words and tags.
        return True
    list_keys = _flat_list_keys(row)
    if not file.text_column(list_keys, WORD_KEYS):
        return False
    filled_list_keys = [key for key in list_keys if row[key]]
    if file.tag_column(filled_list_keys, TAG_KEYS):
        return True
    has_spans = any(isinstance(row.get(key), list) for key in _SPAN_KEYS)
    return not (has_spans and isinstance(row.get("text"), str))


def read_tagged_file(file: TaggedFile, labelled: bool) -> Iterator[Sentence]:
    """Streams the sentences. A tag that is an integer is returned as its digits."""
    for record in read_objects(file.path, file.options.encoding, _REMEDY):
        list_keys = _flat_list_keys(record.values)
        word_key = file.text_column(list_keys, WORD_KEYS) or first_named(record.values, WORD_KEYS) or WORD_KEYS[0]
        if labelled:
            words = _get_strings(record, word_key)
            tags = _get_tags(file, record, list_keys)
            require(
                len(tags) == len(words),
                f"{record.where}: {len(words)} words have {len(tags)} tags. Give each word one tag.",
            )
            yield Sentence(words, tags, 0, record.where)
            continue
        words_are_null = word_key in record.values and record.values[word_key] is None
        if words_are_null or not record.values:
            yield Sentence((), None, 0, record.where)
        else:
            yield Sentence(_get_strings(record, word_key), None, 0, record.where)


def _flat_list_keys(row: dict[str, Any]) -> list[str]:
    """Returns the keys whose values are lists of words or tags, and not of spans or Prodigy's token objects."""
    lists = {key: value for key, value in row.items() if isinstance(value, list)}
    return [key for key, items in lists.items() if not items or not isinstance(items[0], list | dict)]


def _get_tags(file: TaggedFile, record: JsonRecord, list_keys: list[str]) -> tuple[str, ...]:
    tag_key = file.tag_column(list_keys, TAG_KEYS)
    if tag_key is None:
        missing = file.label or TAG_KEYS[0]
        raise MissingTags(f"{record.where} has no list {missing!r}. Name the tags with `label`. {_REMEDY}")
    return _get_strings(record, tag_key)


def _get_strings(record: JsonRecord, key: str) -> tuple[str, ...]:
    items = record.get(key, list)
    for item in items:
        if type(item) not in (str, int):
            raise UserError(f"{record.where}: {key!r} has {[item]!r:.60} in place of a text. {_REMEDY}")
    return tuple(map(str, items))
