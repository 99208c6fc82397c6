"""A tagger's predictions as files: CoNLL columns, or JSON Lines of character spans. Both are read back for scoring."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from lmjax.common.errors import UserError, require
from lmjax.data.formats.tagging.conll import sentence_lines
from lmjax.data.formats.tagging.entity_spans import predicted_column, read_predicted_spans, read_spans
from lmjax.data.formats.tagging.registry import detect_format
from lmjax.data.formats.tagging.span_offsets import SpannedText, with_exact_offsets
from lmjax.data.formats.tagging.tag_spelling import TagSpelling
from lmjax.data.formats.tagging.tagged_file import TaggedFile
from lmjax.data.json_files import read_json_values
from lmjax.data.tables.registry import table_format
from lmjax.metrics.entities import Entity
from lmjax.tasks.base.inputs import require_one_each
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Answer
from lmjax.tasks.tagging.passages import Passage, read_labelled, word_runs
from lmjax.tasks.tagging.units import Unit, split_text
from lmjax.tokenizers.words import Words

T = TypeVar("T")

PREDICTED_TAG = "predicted_tag"
"""The column that `predict` adds to a table with a word on each row."""


def as_answer(text: str, entities: Sequence[Entity]) -> Answer:
    """Builds the answer that `predict` gives, from entities in character offsets."""
    found = [{"start": start, "end": end, "text": text[start:end], "label": kind} for start, end, kind in entities]
    return {"entities": found}


def entities_of(answer: Answer) -> list[Entity]:
    """The inverse of `as_answer`."""
    return [(entity["start"], entity["end"], entity["label"]) for entity in answer["entities"]]


def tagged_words(passage: Passage) -> list[Entity]:
    """Gives each word's character offsets and its tag, for tags such as parts of speech that mark no entities."""
    spans = passage.words.spans.tolist()
    return [(start, end, tag) for (start, end), tag in zip(spans, passage.tags or (), strict=False)]


def span_line(passage: Passage, answer: Answer) -> str:
    """One line of JSON, with the text and its predicted entities."""
    return json.dumps({"text": passage.words.text, **answer}) + "\n"


def predicted_tags(passage: Passage, answer: Answer, spelling: TagSpelling | None) -> list[str]:
    """Gives each word's predicted tag, for one sentence that is split into words."""
    runs = word_runs(passage.words, entities_of(answer))
    return list(spelling.write(runs, passage.borders[-1])) if spelling else [kind for _, _, kind in runs]


def conll_lines(passage: Passage, answer: Answer, spelling: TagSpelling | None, unit: Unit) -> Iterator[str]:
    """Streams each sentence as lines of a word, its true tag if it has one, and its predicted tag.

    `spelling` says how entities are written as tags. Without one, each word has a label of its own.
    """
    predicted = entities_of(answer)
    words, borders, true_tags = passage.words, passage.borders, passage.tags
    if passage.is_raw:
        true = passage.character_entities()
        edges = (offset for start, end, _ in predicted + true for offset in (start, end))
        words = split_text(words.text, unit).cut_at(edges)
        borders = (0, len(words.spans))
        if true_tags and spelling:
            true_tags = tuple(spelling.write(word_runs(words, true), borders[-1]))

    runs = word_runs(words, predicted)
    strings = words.strings
    for start, end in pairwise(borders):
        own = [(first - start, after - start, kind) for first, after, kind in runs if start <= first < end]
        tags = spelling.write(own, end - start) if spelling else [kind for _, _, kind in own]
        true_column = [true_tags[start:end]] if true_tags else []
        yield sentence_lines(strings[start:end], *true_column, tags)


def read_predictions(
    file: TaggedFile, passages: Sequence[Passage], options: ReadOptions, spells_entities: bool
) -> list[list[Entity]]:
    """The predicted entities of each passage, in characters."""
    names = _names(file)
    if tag_columns := [name for name in names if re.fullmatch(rf"{PREDICTED_TAG}(_\d+)?", name)]:
        tagged = replace(file, label=tag_columns[-1])
        sentences = list(read_labelled(tagged, replace(options, label=tagged.label, labels=()), context=False))
        return _from_tags(file.path, sentences, passages, spells_entities)
    column = predicted_column(names)
    if column:
        return _from_spans(file, list(read_predicted_spans(file, column)), passages)
    if detect_format(file, labelled=True) == "spans":
        return _from_spans(file, list(read_spans(file, file.reading)), passages, are_exact=True)
    sentences = list(read_labelled(file, replace(options, label=None), context=False))
    return _from_tags(file.path, sentences, passages, spells_entities)


def _names(file: TaggedFile) -> list[str]:
    """The names of the file's columns, if it is a table."""
    if file.is_json:
        _, first = next(read_json_values(file.path, file.options.encoding), (0, None))
        return list(first) if isinstance(first, dict) else []
    return file.names if table_format(file.path, file.options) else []


def _from_spans(
    file: TaggedFile, rows: Sequence[SpannedText], passages: Sequence[Passage], are_exact: bool = False
) -> list[list[Entity]]:
    """Gives each passage's predicted entities from rows of character spans.

    There may be more rows than passages, since `predict` also answers the rows that scoring leaves out. `are_exact`
    says that the offsets are already indices of Python's strings.
    """
    if all(passage.is_raw for passage in passages) and any(row.text for row in rows):
        rows = _matching(file.path, [(row.text, row) for row in rows], passages)
        if not are_exact:
            rows = with_exact_offsets(rows, is_table=not file.is_json, from_browser=False)
        pairs = zip(rows, passages, strict=True)
        return [_moved(row.text, [span[:3] for span in row.spans], passage.words.text) for row, passage in pairs]

    sentence_count = sum(passage.sentence_count for passage in passages)
    numbers = [passage.row for passage in passages if passage.row is not None]
    all_know_their_rows = len(set(numbers)) == len(passages)
    if len(rows) > len(passages) and all_know_their_rows and max(numbers) < len(rows):
        rows = [rows[number] for number in numbers]
    require_one_each(file.path, rows, range(sentence_count), "rows")

    found = []
    unread = iter(rows)
    for passage in passages:
        entities = []
        for first in passage.borders[:-1]:
            shift = 0 if passage.is_raw else int(passage.words.spans[first, 0])
            entities += [(span.start + shift, span.end + shift, span.label) for span in next(unread).spans]
        found.append(entities)
    return found


def _from_tags(
    path: Path, sentences: Sequence[Passage], passages: Sequence[Passage], spells_entities: bool
) -> list[list[Entity]]:
    """Gives each passage's predicted entities from tagged sentences, which must have the passages' words."""
    if all(passage.is_raw for passage in passages):
        sentences = _matching(path, [(sentence.words.text, sentence) for sentence in sentences], passages)
    sentence_count = sum(passage.sentence_count for passage in passages)
    require_one_each(path, sentences, range(sentence_count), "sentences")

    # A few predicted tags may not show their spelling, which the true ones then do.
    true_set = passages[0].tag_set
    given_tags = {tag for sentence in sentences for tag in sentence.tags or ()}
    if true_set and given_tags <= true_set.standard.keys():
        sentences = [sentence._replace(tag_set=true_set) for sentence in sentences]

    found = []
    unread = iter(sentences)
    for passage in passages:
        given = list(islice(unread, passage.sentence_count))
        entities = []
        for sentence, (first, after) in zip(given, pairwise(passage.borders), strict=True):
            start, end = int(passage.words.spans[first, 0]), int(passage.words.spans[after - 1, 1])
            text = passage.words.text[start:end]
            has_same_count = after - first == sentence.borders[-1]
            has_same_words = has_same_count and text.split() == sentence.words.text.split()
            require(
                has_same_words or (passage.is_raw and _letters(text) == _letters(sentence.words.text)),
                f"{sentence.where} has other words than {passage.where}. Keep the sentences in order.",
            )
            own = sentence.character_entities() if spells_entities else tagged_words(sentence)
            moved = _moved(sentence.words.text, own, text)
            entities += [(start + low, start + high, kind) for low, high, kind in moved]
        found.append(entities)
    return found


def _matching(path: Path, candidates: Sequence[tuple[str, T]], passages: Sequence[Passage]) -> list[T]:
    """For each passage in turn, the next candidate that has its text."""
    matches = []
    unread = iter(candidates)
    for passage in passages:
        wanted = _letters(passage.words.text)
        match = next((candidate for text, candidate in unread if _letters(text) == wanted), None)
        if match is None:
            raise UserError(f"{path} has no prediction for the text of {passage.where}. Keep the texts in order.")
        matches.append(match)
    return matches


def _letter_places(text: str) -> np.ndarray:
    """The offsets of the characters that belong to words."""
    is_in_word = np.zeros(len(text), bool)
    for start, end in Words.split(text).spans.tolist():
        is_in_word[start:end] = True
    return np.flatnonzero(is_in_word)


def _letters(text: str) -> str:
    """The text without its white space."""
    return "".join(Words.split(text).strings)


def _moved(source: str, entities: Sequence[Entity], target: str) -> list[Entity]:
    """Moves entities to the same characters of a text that differs from theirs in its white space."""
    if source == target:
        return list(entities)
    old, new = _letter_places(source), _letter_places(target)
    moved = []
    for start, end, kind in entities:
        first, after = np.searchsorted(old, [start, end])
        if first < after:
            moved.append((int(new[first]), int(new[after - 1]) + 1, kind))
    return moved
