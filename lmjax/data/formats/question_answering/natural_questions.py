"""Reads Natural Questions' pages, original or simplified, and reads and writes its official predictions file."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from lmjax.common.errors import UserError, require
from lmjax.data.formats import Span
from lmjax.data.formats.ids import DistinctKeys
from lmjax.data.formats.json_records import JsonRecord, read_objects, read_rows
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.options import TableOptions
from lmjax.data.text_files import peek_text

_HTML_TAG = re.compile(r"</?[A-Za-z][^<>]*>")
_PAGE_KEY = re.compile(r'"(document_(html|text|title|tokens|url)|question_text|annotations)"\s*:')
_EMPTY_PAGE = SkipReason("empty_text", "pages whose text or question is empty")
_PAGES_REMEDY = (
    "Give Natural Questions' JSON Lines, original or simplified, with annotations if they are to train or score."
)
_PREDICTIONS_REMEDY = 'Give the official {"predictions": [...]} file, with spans in tokens.'


class Annotation(NamedTuple):
    """One annotator's long answer and short answers, as spans of tokens. `yes_no` is "YES", "NO" or None."""

    long: Span | None
    shorts: tuple[Span, ...]
    yes_no: str | None


@dataclass(frozen=True, eq=False)
class Page:
    """A question and the Wikipedia page that may answer it."""

    id: int | str
    question: str
    text: str
    offsets: Int[np.ndarray, "token 2"]
    """Each token's start and end in `text`."""
    markup: Bool[np.ndarray, " token"]
    """Whether each token is an HTML tag."""
    candidates: tuple[Span, ...]
    """The possible long answers that lie inside no other, in tokens."""
    annotations: tuple[Annotation, ...] | None
    where: str
    group: int | None = None
    """Pages of one group stay on the same side of a train/dev split."""

    @property
    def is_blank(self) -> bool:
        """Whether the question or the page's text is empty."""
        return not (self.question.strip() and self.text.strip())


class Prediction(NamedTuple):
    """A system's long and short answers, with spans in tokens, and its confidence in each."""

    long: Span | None
    long_score: float
    shorts: tuple[Span, ...]
    yes_no: str | None
    short_score: float


def read_pages(
    path: Path, encoding: str | None = None, labelled: bool = True, reading: ReadingContext | None = None
) -> Iterator[Page]:
    """Streams the pages. One without an id gets its number from 1. Blank ones are skipped if `labelled` is set."""
    reading = reading or ReadingContext()
    for number, record in enumerate(read_rows(path, encoding, _PAGES_REMEDY), 1):
        page = _parse_page(record, number)
        if not labelled:
            yield page
        elif page.is_blank:
            reading.record_skip(_EMPTY_PAGE, page.where)
        else:
            num_tokens = len(page.offsets)
            annotations = tuple(_parse_annotation(entry, num_tokens) for entry in record.children("annotations"))
            require(annotations, f"{record.where}: 'annotations' is empty. {_PAGES_REMEDY}")
            yield replace(page, annotations=annotations)


def is_natural_questions(path: Path, options: TableOptions) -> bool:
    """Returns whether `data_format` names Natural Questions, or the file starts with the keys of its pages."""
    if options.data_format not in (None, "json", "jsonl"):
        return options.data_format == "nq"
    return bool(_PAGE_KEY.search(peek_text(path, options.encoding)))


def read_predictions(path: Path, encoding: str | None = None) -> dict[str, Prediction]:
    """Reads an official predictions file, by id. An id that repeats is numbered, as in "17#2"."""
    predictions = {}
    distinct_key = DistinctKeys()
    for record in read_objects(path, encoding, _PREDICTIONS_REMEDY):
        for entry in record.children("predictions"):
            example_id = entry.get_int_or_text("example_id")
            entry = replace(entry, where=f"{path}, question {example_id}")
            predictions[distinct_key(example_id)] = _parse_prediction(entry)
    return predictions


def prediction_to_json(example_id: int | str, prediction: Prediction) -> dict[str, Any]:
    """Returns one entry of the official file's "predictions"."""
    return {
        "example_id": example_id,
        "long_answer": _span_to_json(prediction.long or (-1, -1)),
        "long_answer_score": float(prediction.long_score),
        "short_answers": [_span_to_json(span) for span in prediction.shorts],
        "short_answers_score": float(prediction.short_score),
        "yes_no_answer": prediction.yes_no or "NONE",
    }


def _span_to_json(span: Span) -> dict[str, int]:
    start, end = span
    return {"start_byte": -1, "end_byte": -1, "start_token": int(start), "end_token": int(end)}


def _parse_page(record: JsonRecord, number: int) -> Page:
    """Returns the page without its annotations."""
    if "document_tokens" in record:
        entries = record.children("document_tokens")
        tokens = [entry.get("token", str) for entry in entries]
        markup = [entry.get("html_token", bool) for entry in entries]
        text = " ".join(tokens)
    else:
        text = record.get_text_or_empty("document_text")
        tokens = text.split(" ")  # Tokens may hold any other white space.
        markup = [token[:1] == "<" and bool(_HTML_TAG.fullmatch(token)) for token in tokens]
    lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
    ends = np.cumsum(lengths + 1) - 1

    candidates: tuple[Span, ...] = ()
    if text.strip():
        top_level = (entry for entry in record.children("long_answer_candidates") if entry.get("top_level", bool))
        candidates = _parse_spans(top_level, len(tokens))
    return Page(
        id=record.get_int_or_text("example_id") if "example_id" in record else number,
        question=record.get_text_or_empty("question_text"),
        text=text,
        offsets=np.stack([ends - lengths, ends], axis=1),
        markup=np.array(markup, bool),
        candidates=candidates,
        annotations=None,
        where=record.where,
    )


def _parse_prediction(entry: JsonRecord) -> Prediction:
    long, shorts, yes_no = _parse_annotation(entry, num_tokens=math.inf)
    require(not (shorts and yes_no), f"{entry.where}: the short answer is both spans and {yes_no}. Keep one.")
    return Prediction(
        long=long,
        long_score=_get_score(entry, "long_answer_score"),
        shorts=shorts,
        yes_no=yes_no,
        short_score=_get_score(entry, "short_answers_score"),
    )


def _parse_annotation(entry: JsonRecord, num_tokens: float) -> Annotation:
    long = None
    if "long_answer" in entry:
        long = _parse_span(entry.child("long_answer"), num_tokens)
    shorts = _parse_spans(entry.optional_children("short_answers"), num_tokens)
    yes_no = "NONE"
    if "yes_no_answer" in entry:
        yes_no = entry.get("yes_no_answer", str).upper()
    if yes_no == "NONE":
        return Annotation(long, shorts, None)
    require(yes_no in ("YES", "NO"), f"{entry.where}: 'yes_no_answer' is {yes_no!r}. Give YES, NO or NONE.")
    return Annotation(long, shorts, yes_no)


def _parse_spans(entries: Iterable[JsonRecord], num_tokens: float) -> tuple[Span, ...]:
    """Returns the entries' token spans, without those that stand for no answer."""
    spans = (_parse_span(entry, num_tokens) for entry in entries)
    return tuple(span for span in spans if span)


def _parse_span(entry: JsonRecord, num_tokens: float) -> Span | None:
    """Returns an entry's token span, or None for the -1 and -1 that stand for no answer."""
    start = entry.get("start_token", int)
    end = entry.get("end_token", int)
    if start < 0 and end < 0:
        if "start_byte" in entry and entry.get("start_byte", int) >= 0:
            raise UserError(f"{entry.where}: a span is given in bytes only. Add its start_token and end_token.")
        return None
    if not 0 <= start < end <= num_tokens:
        raise UserError(
            f"{entry.where}: tokens {start} to {end} are no span of the page. Count the tokens from 0, "
            "end after the last one, and give -1 and -1 for no answer."
        )
    return start, end


def _get_score(entry: JsonRecord, key: str) -> float:
    score = entry.get(key, float)
    require(not math.isnan(score), f"{entry.where}: {key!r} is NaN. Give a number.")
    return score
