"""Finds a pronoun and the phrases that it may refer to in a user's input, and shows the chosen one in an answer."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.formats import Span
from lmjax.data.tables.reader import Row
from lmjax.tasks.base.inputs import read_input_lines
from lmjax.tasks.base.options import ReadOptions

# These scripts put no spaces between words: Thai and Lao, Burmese, Khmer, Japanese and Chinese.
_UNSPACED_LETTER = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


class PronounInput(NamedTuple):
    """A text, with the character spans of its pronoun and of each phrase that the pronoun may refer to."""

    text: str
    pronoun: Span
    candidates: list[Span]


def parse_pronoun_input(value: Any, candidate_counts: Collection[int]) -> PronounInput | None:
    """Parses `(text, pronoun, candidate, ...)`, or a dict with "text", "pronoun" and "candidates".

    The pronoun and each candidate is a string or a `(start, end)`. A candidate's string means its first occurrence. The
    pronoun's string means its first occurrence after the candidates, or else its last. `candidate_counts` holds the
    allowed numbers of candidates. An empty text gives None.
    """
    if isinstance(value, Mapping):
        value = (value.get("text"), value.get("pronoun"), *value.get("candidates", ()))
    has_text = isinstance(value, tuple | list) and len(value) > 0 and isinstance(value[0], str)
    if has_text and not value[0].strip():
        return None
    require(
        has_text and len(value) - 2 in candidate_counts,
        f"This model takes (text, pronoun, candidate, candidate) for each example, not {value!r:.80}.",
    )
    text, pronoun, *phrases = value
    candidates = [_spans_of(text, phrase)[0] for phrase in phrases]
    pronouns = _spans_of(text, pronoun)
    after_candidates = (span for span in pronouns if span > max(candidates))
    return PronounInput(text, next(after_candidates, pronouns[-1]), candidates)


def parse_pronoun_row(row: Row, candidate_counts: Collection[int]) -> PronounInput | None:
    """Parses a row's cells as `parse_pronoun_input` does. Empty cells after the text are skipped."""
    text, *cells = row.cells
    phrases = [cell for cell in cells if cell.strip()]
    require(
        not text.strip() or len(phrases) - 1 in candidate_counts,
        f"{row.where}: the model takes a text, a pronoun and the candidates, with a tab between.",
    )
    try:
        return parse_pronoun_input((text, *phrases), candidate_counts)
    except UserError as error:
        raise UserError(f"{row.where}: {error}") from None


def read_pronoun_lines(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Streams lines of a text, a pronoun and any number of candidates, with tabs between."""
    for row in read_input_lines(path, ["text"], options):
        yield replace(row, cells=tuple(row.cells[0].split("\t")))


def find_phrase(text: str, phrase: str) -> list[Span]:
    """Finds a phrase as whole words, or anywhere in a script without spaces. Case is ignored if that finds nothing."""
    pattern = re.escape(phrase.strip())
    if not _UNSPACED_LETTER.search(phrase):
        pattern = rf"(?<!\w){pattern}(?!\w)"
    matches = list(re.finditer(pattern, text)) or list(re.finditer(pattern, text, re.IGNORECASE))
    return [match.span() for match in matches if match.group()]


def pronoun_clusters(text: str, pronoun: Span, referent: Span | None) -> list[list[dict[str, Any]]]:
    """Returns an answer's "clusters": one that holds the pronoun and its referent, or none without a referent."""
    if referent is None:
        return []
    cluster = [{"start": start, "end": end, "text": text[start:end]} for start, end in sorted([referent, pronoun])]
    return [cluster]


def _spans_of(text: str, phrase: Any) -> list[Span]:
    """Returns every span of the text that a string or a `(start, end)` may stand for."""
    match phrase:
        case str() if spans := find_phrase(text, phrase):
            return spans
        case (int(start), int(end)) if 0 <= start < end <= len(text):
            return [(start, end)]
    raise UserError(f"{phrase!r:.60} is neither a phrase nor a (start, end) of the text {text!r:.60}.")
