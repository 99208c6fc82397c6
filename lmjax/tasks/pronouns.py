"""A pronoun and the phrases that it may refer to, as a user gives them and as an answer shows them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lmjax.data.formats import Span
from lmjax.errors import UserError, require
from lmjax.tasks.task import Answer

FIELDS = ("a text", "a pronoun", "a candidate", "another candidate")


def occurrences(text: str, phrase: str) -> list[Span]:
    """As a whole word, in the same letter case if it stands so."""
    pattern = rf"(?<!\w){re.escape(phrase.strip())}(?!\w)"
    found = list(re.finditer(pattern, text)) or list(re.finditer(pattern, text, re.IGNORECASE))
    return [match.span() for match in found if match.group()]


def locate(given: Any, counts: Sequence[int]) -> tuple[str, Span, list[Span]]:
    """From `(text, pronoun, candidate, ...)` or a dict with `candidates`; each is a string or `(start, end)`.

    A candidate's string means its first place in the text, and the pronoun's its first after theirs, else its last.
    """
    if isinstance(given, Mapping):
        given = (given.get("text"), given.get("pronoun"), *given.get("candidates", ()))
    require(
        isinstance(given, tuple | list) and len(given) - 2 in counts and isinstance(given[0], str),
        f"This model takes (text, pronoun, candidate, candidate) for each example, not {given!r:.80}.",
    )
    text = given[0]

    def places(phrase: Any) -> list[Span]:
        match phrase:
            case str() if found := occurrences(text, phrase):
                return found
            case (int(start), int(end)) if 0 <= start < end <= len(text):
                return [(start, end)]
        raise UserError(f"{phrase!r:.60} is neither a phrase nor a (start, end) of the text {text!r:.60}.")

    candidates, pronouns = [places(phrase)[0] for phrase in given[2:]], places(given[1])
    return text, next((span for span in pronouns if span > max(candidates)), pronouns[-1]), candidates


def linked(text: str, pronoun: Span, referent: Span | None) -> Answer:
    spans = sorted([referent, pronoun]) if referent else []
    cluster = [{"start": start, "end": end, "text": text[start:end]} for start, end in spans]
    return {"clusters": [cluster] if cluster else []}
