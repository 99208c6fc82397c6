"""A pronoun and the phrases that it may refer to, as a user gives them and as an answer shows them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.data.formats import Span
from lmjax.data.tables.reader import Row
from lmjax.tasks.base.inputs import read_input_lines
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import Answer

# Thai and Lao, Burmese, Khmer, Japanese and Chinese.
_UNSPACED_LETTER = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


class Located(NamedTuple):
    """A text, with the characters of its pronoun and of each candidate."""

    text: str
    pronoun: Span
    candidates: list[Span]


def occurrences(text: str, phrase: str) -> list[Span]:
    """Finds a phrase as whole words, or anywhere in a script without spaces. Case is ignored if that fails."""
    pattern = re.escape(phrase.strip())
    if not _UNSPACED_LETTER.search(phrase):
        pattern = rf"(?<!\w){pattern}(?!\w)"
    found = list(re.finditer(pattern, text)) or list(re.finditer(pattern, text, re.IGNORECASE))
    return [match.span() for match in found if match.group()]


def locate(given: Any, counts: Sequence[int]) -> Located | None:
    """Finds the pronoun and the candidates in `(text, pronoun, candidate, ...)`, or in a dict with `candidates`.

    Each is a string or a `(start, end)`. A candidate's string means its first occurrence. The pronoun's means its first
    after the candidates, or else its last. `counts` holds the allowed numbers of candidates. An empty text gives None.
    """
    if isinstance(given, Mapping):
        given = (given.get("text"), given.get("pronoun"), *given.get("candidates", ()))
    has_text = isinstance(given, tuple | list) and len(given) > 0 and isinstance(given[0], str)
    if has_text and not given[0].strip():
        return None
    require(
        has_text and len(given) - 2 in counts,
        f"This model takes (text, pronoun, candidate, candidate) for each example, not {given!r:.80}.",
    )
    text, pronoun, *phrases = given
    candidates = [_places(text, phrase)[0] for phrase in phrases]
    pronouns = _places(text, pronoun)
    after_candidates = (span for span in pronouns if span > max(candidates))
    return Located(text, next(after_candidates, pronouns[-1]), candidates)


def locate_row(row: Row, counts: Sequence[int]) -> Located | None:
    """Does what `locate` does for the cells of a row. Empty cells after the text are passed over."""
    text, *cells = row.cells
    phrases = [cell for cell in cells if cell.strip()]
    require(
        not text.strip() or len(phrases) - 1 in counts,
        f"{row.where}: the model takes a text, a pronoun and the candidates, with a tab between.",
    )
    try:
        return locate((text, *phrases), counts)
    except UserError as error:
        raise UserError(f"{row.where}: {error}") from None


def read_pronoun_lines(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Streams lines of a text, a pronoun and any number of candidates, with tabs between."""
    for row in read_input_lines(path, ["text"], options):
        yield replace(row, cells=tuple(row.cells[0].split("\t")))


def _places(text: str, phrase: Any) -> list[Span]:
    match phrase:
        case str() if found := occurrences(text, phrase):
            return found
        case (int(start), int(end)) if 0 <= start < end <= len(text):
            return [(start, end)]
    raise UserError(f"{phrase!r:.60} is neither a phrase nor a (start, end) of the text {text!r:.60}.")


def linked(text: str, pronoun: Span, referent: Span | None) -> Answer:
    spans = sorted([referent, pronoun]) if referent else []
    cluster = [{"start": start, "end": end, "text": text[start:end]} for start, end in spans]
    return {"clusters": [cluster] if cluster else []}
