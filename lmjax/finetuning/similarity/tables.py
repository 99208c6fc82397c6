"""Reads pairs, triplets, scored pairs, entailment labels or class labels from a table, and tells which it holds."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.formats.retrieval.usual_columns import SENTENCE_PAIRS
from lmjax.data.reading import EMPTY_TEXT, ReadingContext, SkipReason
from lmjax.data.tables.cells import parse_number
from lmjax.data.tables.columns import MissingColumn, count_matching_columns, normalize_name
from lmjax.data.tables.reader import Row, column_names, has_column, read_table
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.similarity.data import Pair, SimilarityData, distinct

logger = logging.getLogger(__name__)

_USUAL_TEXT_COLUMNS = [
    ("text", "text_pair"),
    ("anchor", "positive"),
    ("query", "positive"),
    ("query", "document"),
    ("query", "passage"),
    ("query", "answer"),
    ("question", "answer"),
    ("premise", "hypothesis"),
    *SENTENCE_PAIRS,
]
_NEGATIVE_NAME = re.compile(r"(hard[ _-]?)?negative([ _-]?1)?", re.IGNORECASE)
_LABEL_NAME = re.compile(r"(gold[ _-]?)?label", re.IGNORECASE)
_SCORE_NAME = re.compile(
    r".*(score|similar|relevan|related|rating|grade|duplicate|match|correct|label).*", re.IGNORECASE
)
_NO_COLUMN = "none"
_ENTAILMENT_SCORES = {"entailment": 1.0, "neutral": None, "contradiction": 0.0, "not_entailment": 0.0}
"""A hypothesis that follows from its premise is a positive. A neutral one is neither a positive nor a negative."""
_ENTAILMENT_NUMBERS = {0: "entailment", 1: "neutral", 2: "contradiction"}  # as SNLI and MNLI are on the hub
_NO_AGREED_LABELS = ("-", "-1")
_YES_OR_NO = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

_NO_LABEL = SkipReason("unlabelled", "rows without a label")
_NO_AGREED_LABEL = SkipReason("no_agreed_label", "rows that are marked as having no agreed label")


class Columns(NamedTuple):
    """The columns that are read. Those that a table lacks are None."""

    text: str
    text_pair: str | None
    negative: str | None
    label: str | None


def read_similarity_table(files: Sequence[Path], config: FinetuneConfig, reading: ReadingContext) -> SimilarityData:
    """Reads the files as one table. Its columns and its labels decide what kind of data it is."""
    columns = _find_columns(files[0], config)
    rows = [row for path in files for row in _read_rows(path, columns, config, reading)]
    require(rows, f"{', '.join(map(str, files[:8]))} holds no examples.")
    if columns.text_pair is None:
        return _classes(rows, columns)
    if columns.label:
        return _labelled_pairs(rows, columns, config, reading)

    pairs = [Pair(row.cells[0], row.cells[1]) for row in rows]
    if columns.negative:
        pairs += [Pair(row.cells[0], row.cells[2], 0.0) for row in rows if row.cells[2]]
    documents = distinct([pair.document for pair in pairs])
    return SimilarityData("triplets" if columns.negative else "pairs", pairs, documents)


def has_two_texts(path: Path, config: FinetuneConfig) -> bool:
    """Returns whether the settings, or the usual names of columns, show a second text in a table's rows."""
    _, text_pair = _find_text_columns(path, config)
    return text_pair is not None


def _find_columns(path: Path, config: FinetuneConfig) -> Columns:
    """Returns the columns that the settings name, or else those that have the usual names."""
    text, text_pair = _find_text_columns(path, config)
    names = column_names(path, config, likely=[text, text_pair or "label"])
    texts = {normalize_name(name) for name in (text, text_pair) if name}
    other_names = [name for name in names if normalize_name(name) not in texts]

    def optional_column(setting: str | None, pattern: re.Pattern[str]) -> str | None:
        if setting == _NO_COLUMN:
            return None
        return setting or next((name for name in other_names if pattern.fullmatch(name)), None)

    negative = optional_column(config.negative, _NEGATIVE_NAME)
    label = optional_column(config.label, _LABEL_NAME)
    if text_pair and not (label or negative):
        label = optional_column(config.label, _SCORE_NAME)
        # Such a column may say how well the texts match, or be unrelated to that, as an answer's upvotes are.
        require(
            label is None or (text, text_pair) in SENTENCE_PAIRS,
            f"{path} has a column {label!r}. Give `label={label}` if it says how well the two texts match,"
            " or `label=none` if every row is a match.",
        )
    require(
        text_pair or (label and not negative),
        f"{path} has no second text to match with the first. Its columns are {', '.join(map(repr, names)):.300}."
        " Name two with `text` and `text_pair`, by their numbers if there is no header, or a column of classes with"
        " `label`. For texts alone, give `unpaired`.",
    )
    require(
        not (negative and label),
        f"{path} has both negatives and labels. Leave one out, with `negative=none` or `label=none`.",
    )
    require(text != text_pair, "`text` and `text_pair` name the same column. For texts alone, give `unpaired`.")

    columns = Columns(text, text_pair, negative, label)
    if not text.isdecimal():
        used = [name for name in columns if name]
        unused = [name for name in names if not count_matching_columns(used, [name])]
        logger.info(
            f"Of {path.name}, these columns are read: {', '.join(used)}. Not read: {', '.join(unused) or 'none'}."
        )
    return columns


def _find_text_columns(path: Path, config: FinetuneConfig) -> tuple[str, str | None]:
    """Returns the columns of the first and the second text. Class labels have no second one."""
    text = config.text or "text"
    if config.text_pair == _NO_COLUMN:
        return text, None
    if config.text_pair:
        return text, config.text_pair
    has_classes = config.text and config.label not in (None, _NO_COLUMN)
    for first, second in _USUAL_TEXT_COLUMNS:
        is_wanted = not config.text or normalize_name(config.text) == first
        if has_classes and second != "text_pair":
            continue
        if is_wanted and has_column(path, config, [second], first) and has_column(path, config, [first], second):
            return first, second
    return text, None


def _read_rows(path: Path, columns: Columns, config: FinetuneConfig, reading: ReadingContext) -> list[Row]:
    """Returns the rows that have their texts and their label. A triplet may lack its negative."""
    try:
        rows = list(read_table(path, [name for name in columns if name], config, reading=reading))
    except MissingColumn as error:
        setting = columns._fields[columns.index(error.column)]
        raise UserError(
            f"{error} Name the column with `{setting}`. If the table has no header, give numbers, such as `text=1`."
        ) from None

    num_texts = 2 if columns.text_pair else 1
    complete_rows = []
    for row in rows:
        if not any(row.cells):
            continue
        if not all(row.cells[:num_texts]):
            reading.record_skip(EMPTY_TEXT, row.where)
        elif columns.label and not row.cells[-1]:
            require(
                config.skip_unlabelled,
                f"{row.where}: the column {columns.label!r} is empty. Fill it in, or give `skip_unlabelled`.",
            )
            reading.record_skip(_NO_LABEL, row.where)
        else:
            complete_rows.append(row)
    return complete_rows


def _classes(rows: Sequence[Row], columns: Columns) -> SimilarityData:
    classes = list(dict.fromkeys((row.cells[0], row.cells[1]) for row in rows))
    class_sizes = Counter(label for _, label in classes)
    require(
        max(class_sizes.values()) > 1,
        f"No two texts share a class in the column {columns.label!r}. If it holds texts, give it as `text_pair`.",
    )
    require(len(class_sizes) > 1, f"The column {columns.label!r} holds only one class, so no text has a negative.")
    return SimilarityData("classes", documents=distinct([text for text, _ in classes]), classes=classes)


def _labelled_pairs(
    rows: Sequence[Row], columns: Columns, config: FinetuneConfig, reading: ReadingContext
) -> SimilarityData:
    """Returns entailment pairs, queries with documents that are labelled as relevant or not, or scored pairs."""
    labels = {row.cells[-1].casefold() for row in rows}
    has_entailment_names = not labels.isdisjoint(_ENTAILMENT_SCORES)
    if config.label_kind == "entailment" or has_entailment_names:
        return _entailment_pairs(rows, reading)

    pairs = [Pair(row.cells[0], row.cells[1], _score(row)) for row in rows]
    scores = {pair.score for pair in pairs}
    classes = scores - {-1}
    has_premises = columns.text.casefold() == "premise"
    may_be_entailment = classes == {0, 1, 2} or (has_premises and classes == {0, 1})
    require(
        config.label_kind or not may_be_entailment,
        f"The labels of {rows[0].path} can be read in two ways. Give `label_kind=score` if a higher one is a better"
        " match, or `label_kind=entailment` if 0 stands for entailment, 1 for neutral and 2 for contradiction.",
    )
    require(
        len(scores) > 1,
        f"Every pair of {rows[0].path} has the label {pairs[0].score:g}. If they all match, give `label=none`.",
    )
    documents = distinct([pair.document for pair in pairs])
    has_several_to_a_query = 2 * len({pair.query for pair in pairs}) <= len(pairs)
    if scores == {0, 1} and (has_several_to_a_query or columns.text.casefold() in ("query", "question")):
        return SimilarityData("labelled_pairs", pairs, documents)
    return SimilarityData("scored_pairs", pairs, documents)


def _score(row: Row) -> float:
    label = row.cells[-1].casefold()
    if label in _YES_OR_NO:
        return _YES_OR_NO[label]
    require(
        parse_number(row.cells[-1]),
        f"{row.where}: the label {row.cells[-1]!r:.60} is neither a number, true or false, nor one of"
        f" {', '.join(_ENTAILMENT_SCORES)}. Correct it, or name another column as `label`.",
    )
    return row.number(len(row.cells) - 1)


def _entailment_pairs(rows: Sequence[Row], reading: ReadingContext) -> SimilarityData:
    pairs = []
    for row in rows:
        premise, hypothesis, label = row.cells
        if label in _NO_AGREED_LABELS:
            reading.record_skip(_NO_AGREED_LABEL, row.where)
            continue
        name = label.casefold()
        if parse_number(label):
            name = _ENTAILMENT_NUMBERS.get(row.number(2), label)  # type: ignore[call-overload]
        require(
            name in _ENTAILMENT_SCORES,
            f"{row.where}: the label {label!r:.60} is none of {', '.join(_ENTAILMENT_SCORES)}, 0, 1 and 2.",
        )
        score = _ENTAILMENT_SCORES[name]
        if score is not None:
            pairs.append(Pair(premise, hypothesis, score))
    return SimilarityData("entailment", pairs, distinct([pair.document for pair in pairs]))
