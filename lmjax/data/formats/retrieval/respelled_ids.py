"""Recognises the ids that a spreadsheet has taken for numbers and written in another way, such as 7.0 for 7."""

import re
from collections.abc import Iterable, Mapping

from lmjax.common.errors import UserError, require

_DECIMAL = re.compile(r"(?P<whole>[0-9]+)([.,](?P<fraction>[0-9]*))?")
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+)?[eE]\+[0-9]+")  # Excel shows 123456789012 as 1.23457E+11.
_REMEDY = "Make the ids the same in both files, and keep them as text in a spreadsheet or a data frame."


def refuse_respelled_ids(unknown_ids: Mapping[str, str], known_ids: Iterable[str], source: str) -> None:
    """Raises an error if an id that is not known spells the same number as one that is.

    `unknown_ids` gives the file and line of each. `source` says what has the `known_ids`, such as "the collection".
    Such ids are not mended, since 7 and 007, or 1.1 and 1.10, may be different documents.
    """
    unknown_by_number: dict[str, str] = {}
    for unknown_id, where in unknown_ids.items():
        require(
            not _ROUNDED.fullmatch(unknown_id),
            f"{where}: the id {unknown_id!r:.80} is not in {source}. A spreadsheet has probably rounded it. {_REMEDY}",
        )
        number = _plain_number(unknown_id)
        if number:
            unknown_by_number.setdefault(number, unknown_id)
    if not unknown_by_number:
        return
    for known_id in known_ids:
        respelled_id = unknown_by_number.get(_plain_number(known_id))
        if respelled_id:
            raise UserError(
                f"{unknown_ids[respelled_id]}: the id {respelled_id!r:.80} is not in {source}, but {known_id!r:.80} is."
                f" A spreadsheet has probably taken the ids for numbers. {_REMEDY}"
            )


def _plain_number(text: str) -> str:
    """Returns one spelling for all the ways to write a number, or an empty string if the text is no number."""
    match = _DECIMAL.fullmatch(text)
    if not match:
        return ""
    fraction = match["fraction"] or ""
    return f"{match['whole'].lstrip('0')}.{fraction.rstrip('0')}"
