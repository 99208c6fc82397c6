"""Reads a file of a tagger's predictions, as tags or as spans, and matches them to the passages that are scored."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from lmjax.common.errors import UserError, require
from lmjax.data.formats.tagging.entity_spans import read_predicted_spans, read_spans
from lmjax.data.formats.tagging.registry import detect_format
from lmjax.data.formats.tagging.span_offsets import SpannedText, with_exact_offsets
from lmjax.data.formats.tagging.tagged_file import TaggedFile
from lmjax.data.json_files import read_json_values
from lmjax.data.tables.registry import table_format
from lmjax.metrics.entities import Entity
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.prediction_reading import last_added_column, require_same_count
from lmjax.tasks.tagging.passage_reading import read_labelled_passages
from lmjax.tasks.tagging.passages import Passage
from lmjax.tasks.tagging.prediction_formats import PREDICTED_TAG
from lmjax.tokenizers.words import Words

T = TypeVar("T")


def read_predicted_entities(
    file: TaggedFile, passages: Sequence[Passage], options: ReadOptions, marks_entities: bool
) -> list[list[Entity]]:
    """Returns each passage's predicted entities, in characters. Without `marks_entities`, each word is an entity."""
    names = _column_names(file)
    if tag_column := last_added_column(names, PREDICTED_TAG):
        tag_options = replace(options, label=tag_column, labels=())
        sentences = read_labelled_passages(replace(file, label=tag_column), tag_options, context=False)
        return _from_tags(file.path, sentences, passages, marks_entities)
    if span_column := last_added_column(names, ".*entities.*|prediction"):
        return _from_spans(file, list(read_predicted_spans(file, span_column)), passages)
    if detect_format(file, labelled=True) == "spans":
        return _from_spans(file, list(read_spans(file, file.reading)), passages, are_exact=True)
    sentences = read_labelled_passages(file, replace(options, label=None), context=False)
    return _from_tags(file.path, sentences, passages, marks_entities)


def _column_names(file: TaggedFile) -> list[str]:
    """Returns the names of the file's columns, or none if it is no table."""
    if file.is_json:
        _, first_value = next(read_json_values(file.path, file.options.encoding), (0, None))
        if isinstance(first_value, dict):
            return list(first_value)
    elif table_format(file.path, file.options):
        return file.names
    return []


def _from_spans(
    file: TaggedFile, rows: Sequence[SpannedText], passages: Sequence[Passage], are_exact: bool = False
) -> list[list[Entity]]:
    """Returns each passage's predicted entities from rows of character spans.

    There may be more rows than passages, since `predict` also answers the rows that scoring leaves out. `are_exact`
    says that the offsets are already indices of Python's strings.
    """
    can_match_texts = all(passage.is_raw for passage in passages) and any(row.text for row in rows)
    if not can_match_texts:
        return _from_spans_in_order(file.path, rows, passages)
    rows = _match_by_text(file.path, [(row.text, row) for row in rows], passages)
    if not are_exact:
        rows = with_exact_offsets(rows, is_table=not file.is_json, from_browser=False)
    all_entities = []
    for row, passage in zip(rows, passages, strict=True):
        entities = [(span.start, span.end, span.label) for span in row.spans]
        all_entities.append(_move_entities(entities, row.text, passage.words.text))
    return all_entities


def _from_spans_in_order(path: Path, rows: Sequence[SpannedText], passages: Sequence[Passage]) -> list[list[Entity]]:
    """Returns each passage's predicted entities from a row of spans for each of its sentences."""
    row_indices = [passage.row for passage in passages if passage.row is not None]
    all_know_their_rows = len(set(row_indices)) == len(passages)
    if len(rows) > len(passages) and all_know_their_rows and max(row_indices) < len(rows):
        rows = [rows[index] for index in row_indices]
    require_same_count(path, len(rows), _count_sentences(passages), "rows")

    all_entities = []
    unread = iter(rows)
    for passage in passages:
        entities = []
        for first_word in passage.borders[:-1]:
            shift = 0 if passage.is_raw else int(passage.words.spans[first_word, 0])
            entities += [(span.start + shift, span.end + shift, span.label) for span in next(unread).spans]
        all_entities.append(entities)
    return all_entities


def _from_tags(
    path: Path, sentences: Sequence[Passage], passages: Sequence[Passage], marks_entities: bool
) -> list[list[Entity]]:
    """Returns each passage's predicted entities from tagged sentences, which must have the passages' words."""
    if all(passage.is_raw for passage in passages):
        sentences = _match_by_text(path, [(sentence.words.text, sentence) for sentence in sentences], passages)
    require_same_count(path, len(sentences), _count_sentences(passages), "sentences")

    # The predicted tags may be too few to recognise their scheme, so that of the true tags is used if it has them all.
    true_tag_set = passages[0].tag_set
    predicted_tags = set(chain.from_iterable(sentence.tags or () for sentence in sentences))
    if true_tag_set and predicted_tags <= true_tag_set.standard.keys():
        sentences = [sentence._replace(tag_set=true_tag_set) for sentence in sentences]

    unread = iter(sentences)
    return [
        _entities_in_passage(list(islice(unread, passage.sentence_count)), passage, marks_entities)
        for passage in passages
    ]


def _entities_in_passage(sentences: Sequence[Passage], passage: Passage, marks_entities: bool) -> list[Entity]:
    """Returns the entities of the predicted sentences, in characters of the passage that has the same words."""
    entities = []
    for sentence, (start_word, end_word) in zip(sentences, pairwise(passage.borders), strict=True):
        shift = int(passage.words.spans[start_word, 0])
        text = passage.words.text[shift : passage.words.spans[end_word - 1, 1]]
        has_same_count = end_word - start_word == sentence.borders[-1]
        has_same_words = has_same_count and text.split() == sentence.words.text.split()
        require(
            has_same_words or (passage.is_raw and _without_spaces(text) == _without_spaces(sentence.words.text)),
            f"{sentence.where} has other words than {passage.where}. Keep the sentences in order.",
        )
        predicted = sentence.character_entities() if marks_entities else sentence.tagged_words()
        for start, end, label in _move_entities(predicted, sentence.words.text, text):
            entities.append((shift + start, shift + end, label))
    return entities


def _count_sentences(passages: Sequence[Passage]) -> int:
    return sum(passage.sentence_count for passage in passages)


def _match_by_text(path: Path, candidates: Sequence[tuple[str, T]], passages: Sequence[Passage]) -> list[T]:
    """Returns for each passage in turn the next candidate that has its text, apart from white space."""
    matches = []
    unread = iter(candidates)
    for passage in passages:
        wanted = _without_spaces(passage.words.text)
        match = next((candidate for text, candidate in unread if _without_spaces(text) == wanted), None)
        if match is None:
            raise UserError(f"{path} has no prediction for the text of {passage.where}. Keep the texts in order.")
        matches.append(match)
    return matches


def _without_spaces(text: str) -> str:
    return "".join(Words.split(text).strings)


def _move_entities(entities: Sequence[Entity], source: str, target: str) -> list[Entity]:
    """Moves the entities of the source text to the same characters of a target that differs in its white space."""
    if source == target:
        return list(entities)
    source_offsets = _non_space_offsets(source)
    target_offsets = _non_space_offsets(target)
    moved = []
    for start, end, label in entities:
        start_index, end_index = np.searchsorted(source_offsets, [start, end])
        if start_index < end_index:
            moved.append((int(target_offsets[start_index]), int(target_offsets[end_index - 1]) + 1, label))
    return moved


def _non_space_offsets(text: str) -> np.ndarray:
    is_in_word = np.zeros(len(text), bool)
    for start, end in Words.split(text).spans.tolist():
        is_in_word[start:end] = True
    return np.flatnonzero(is_in_word)
