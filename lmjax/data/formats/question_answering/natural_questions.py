"""Natural Questions: pages in the original and the simplified layout, and the official predictions file."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lmjax.common.errors import UserError, require
from lmjax.data.formats import Span
from lmjax.data.formats.ids import DistinctKeys
from lmjax.data.formats.json_records import JsonRecord, read_objects, read_rows
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.options import TableOptions
from lmjax.data.text_files import peek_text

_TAG = re.compile(r"</?[A-Za-z][^<>]*>")
_PAGE_KEY = re.compile(r'"(document_(html|text|title|tokens|url)|question_text|annotations)"\s*:')
_EMPTY_PAGE = SkipReason("empty_text", "pages whose text or question is empty")
_PAGES = "Give Natural Questions' JSON Lines, original or simplified, with annotations if they are to train or score."
_PREDICTIONS = 'Give the official {"predictions": [...]} file, with spans in tokens.'


class Annotation(NamedTuple):
    """One annotator's answer, with spans in tokens. `yes_no` is "YES", "NO" or None."""

    long: Span | None
    shorts: tuple[Span, ...]
    yes_no: str | None


@dataclass(frozen=True, eq=False)
class Page:
    """A question and the Wikipedia page that may answer it."""

    id: int | str
    question: str
    text: str
    offsets: np.ndarray
    """[token, 2]: each token's characters in `text`."""
    markup: np.ndarray
    """[token]: whether the token is an HTML tag."""
    candidates: tuple[Span, ...]
    """The possible long answers that lie inside no other, in tokens."""
    annotations: tuple[Annotation, ...] | None
    where: str
    group: int | None = None
    """Pages of one group are held out together."""

    @property
    def is_blank(self) -> bool:
        return not (self.question.strip() and self.text.strip())


class Prediction(NamedTuple):
    """A system's answer, with spans in tokens."""

    long: Span | None
    long_score: float
    shorts: tuple[Span, ...]
    yes_no: str | None
    short_score: float


def read_pages(
    path: Path, encoding: str | None = None, labelled: bool = True, reading: ReadingContext | None = None
) -> Iterator[Page]:
    """Streams the pages. One without an id gets its number from 1. Blank ones are left out if `labelled` is set."""
    reading = reading or ReadingContext()
    for number, record in enumerate(read_rows(path, encoding, _PAGES), 1):
        page = _page(record, number)
        if not labelled:
            yield page
        elif page.is_blank:
            reading.record_skip(_EMPTY_PAGE, page.where)
        else:
            annotations = tuple(_annotation(entry, len(page.offsets)) for entry in record.children("annotations"))
            require(annotations, f"{record.where}: 'annotations' is empty. {_PAGES}")
            yield replace(page, annotations=annotations)


def is_natural_questions(path: Path, options: TableOptions) -> bool:
    if options.data_format not in (None, "json", "jsonl"):
        return options.data_format == "nq"
    return bool(_PAGE_KEY.search(peek_text(path, options.encoding)))


def read_predictions(path: Path, encoding: str | None = None) -> dict[str, Prediction]:
    """Reads an official predictions file, by id. An id that repeats is numbered, as in `17#2`."""
    guesses: dict[str, Prediction] = {}
    keys = DistinctKeys()
    for record in read_objects(path, encoding, _PREDICTIONS):
        for entry in record.children("predictions"):
            id = entry.get_int_or_text("example_id")
            entry = replace(entry, where=f"{path}, question {id}")
            long, shorts, yes_no = _annotation(entry, math.inf)
            require(not (shorts and yes_no), f"{entry.where}: the short answer is both spans and {yes_no}. Keep one.")
            long_score = _score(entry, "long_answer_score")
            short_score = _score(entry, "short_answers_score")
            guesses[keys(id)] = Prediction(long, long_score, shorts, yes_no, short_score)
    return guesses


def prediction_to_json(id: int | str, guess: Prediction) -> dict[str, Any]:
    """One entry of the official file's "predictions"."""

    def place(span: Span) -> dict[str, int]:
        return {"start_byte": -1, "end_byte": -1, "start_token": int(span[0]), "end_token": int(span[1])}

    return {
        "example_id": id,
        "long_answer": place(guess.long or (-1, -1)),
        "long_answer_score": float(guess.long_score),
        "short_answers": [place(span) for span in guess.shorts],
        "short_answers_score": float(guess.short_score),
        "yes_no_answer": guess.yes_no or "NONE",
    }


def _page(record: JsonRecord, number: int) -> Page:
    """The page without its annotations."""
    if "document_tokens" in record:
        entries = record.children("document_tokens")
        tokens = [entry.get("token", str) for entry in entries]
        markup = [entry.get("html_token", bool) for entry in entries]
        text = " ".join(tokens)
    else:
        text = record.get_text_or_empty("document_text")
        tokens = text.split(" ")  # Tokens may hold any other white space.
        markup = [token[:1] == "<" and bool(_TAG.fullmatch(token)) for token in tokens]
    lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
    ends = np.cumsum(lengths + 1) - 1
    candidates = record.children("long_answer_candidates") if text.strip() else []
    top_level = (entry for entry in candidates if entry.get("top_level", bool))
    return Page(
        id=record.get_int_or_text("example_id") if "example_id" in record else number,
        question=record.get_text_or_empty("question_text"),
        text=text,
        offsets=np.stack([ends - lengths, ends], axis=1),
        markup=np.array(markup, bool),
        candidates=tuple(span for entry in top_level if (span := _span(entry, len(tokens)))),
        annotations=None,
        where=record.where,
    )


def _annotation(entry: JsonRecord, token_count: float) -> Annotation:
    long = _span(entry.child("long_answer"), token_count) if "long_answer" in entry else None
    shorts = (
        [_span(short, token_count) for short in entry.children("short_answers")] if "short_answers" in entry else []
    )
    yes_no = entry.get("yes_no_answer", str).upper() if "yes_no_answer" in entry else "NONE"
    require(yes_no in ("YES", "NO", "NONE"), f"{entry.where}: 'yes_no_answer' is {yes_no!r}. Give YES, NO or NONE.")
    return Annotation(long, tuple(filter(None, shorts)), None if yes_no == "NONE" else yes_no)


def _span(entry: JsonRecord, token_count: float) -> Span | None:
    start, end = entry.get("start_token", int), entry.get("end_token", int)
    if start < 0 and end < 0:
        if "start_byte" in entry and entry.get("start_byte", int) >= 0:
            raise UserError(f"{entry.where}: a span is given in bytes only. Add its start_token and end_token.")
        return None
    if not 0 <= start < end <= token_count:
        raise UserError(
            f"{entry.where}: tokens {start} to {end} are no span of the page. Count the tokens from 0, "
            "end after the last one, and give -1 and -1 for no answer."
        )
    return start, end


def _score(entry: JsonRecord, key: str) -> float:
    score = entry.get(key, float)
    require(not math.isnan(score), f"{entry.where}: {key!r} is NaN. Give a number.")
    return score
