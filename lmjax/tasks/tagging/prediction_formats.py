"""Writes a tagger's predictions: as CoNLL columns, as JSON Lines of character spans, or beside a table's words."""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise

from lmjax.data.formats.tagging.conll import sentence_lines
from lmjax.data.formats.tagging.tag_spelling import TagSpelling
from lmjax.data.formats.tagging.tagged_file import TaggedFile
from lmjax.data.formats.tagging.tagged_table import word_rows
from lmjax.data.tables.reader import Row
from lmjax.metrics.entities import Entity
from lmjax.tasks.base.task import Answer
from lmjax.tasks.tagging.passages import Passage, answer_entities, entity_edges, to_word_entities
from lmjax.tasks.tagging.units import Unit, split_text

PREDICTED_TAG = "predicted_tag"
"""The column that `predict` adds to a table with a word on each row."""


def span_line(passage: Passage, answer: Answer) -> str:
    """Returns one line of JSON, with the text and its predicted entities."""
    return json.dumps({"text": passage.words.text, **answer}) + "\n"


def conll_lines(passage: Passage, answer: Answer, spelling: TagSpelling | None, unit: Unit) -> Iterator[str]:
    """Streams each sentence as lines of a word, its true tag if it has one, and its predicted tag, as conlleval reads.

    `spelling` says how entities are written as tags. Without one, each word has a label of its own.
    """
    predicted = answer_entities(answer)
    words = passage.words
    borders = passage.borders
    true_tags = passage.tags
    if passage.is_raw:
        true = passage.character_entities()
        words = split_text(words.text, unit).cut_at(entity_edges(predicted + true))
        borders = (0, len(words.spans))
        if true_tags and spelling:
            true_tags = tuple(spelling.write(to_word_entities(words, true), borders[-1]))

    word_entities = to_word_entities(words, predicted)
    strings = words.strings
    for sentence_start, sentence_end in pairwise(borders):
        sentence_entities = [
            (start - sentence_start, end - sentence_start, label)
            for start, end, label in word_entities
            if sentence_start <= start < sentence_end
        ]
        columns: list[Sequence[str]] = [strings[sentence_start:sentence_end]]
        if true_tags:
            columns.append(true_tags[sentence_start:sentence_end])
        columns.append(_to_tags(sentence_entities, sentence_end - sentence_start, spelling))
        yield sentence_lines(*columns)


def predicted_tags(passage: Passage, answer: Answer, spelling: TagSpelling | None) -> list[str]:
    """Returns each word's predicted tag, for one sentence that is split into words."""
    entities = to_word_entities(passage.words, answer_entities(answer))
    return _to_tags(entities, passage.borders[-1], spelling)


def tag_word_rows(files: Sequence[TaggedFile], tags: Iterator[str]) -> Iterator[tuple[Row, Answer]]:
    """Streams each row of tables that have a word on each row, with the next tag. A row without a word gets None."""
    for file in files:
        for row in word_rows(file):
            has_word = bool(row.cells[0])
            yield row, {PREDICTED_TAG: next(tags) if has_word else None}
    assert next(tags, None) is None


def _to_tags(entities: Sequence[Entity], num_words: int, spelling: TagSpelling | None) -> list[str]:
    if spelling:
        return list(spelling.write(entities, num_words))
    return [label for _, _, label in entities]
