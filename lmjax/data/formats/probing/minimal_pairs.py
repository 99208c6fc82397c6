"""Reads minimal pairs: two sentences that differ a little, of which one is grammatical, as in BLiMP."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError
from lmjax.data.formats.retrieval.usual_columns import first_present
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.columns import MissingColumn
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import column_names, read_table

_EMPTY_SENTENCE = SkipReason("empty_text", "pairs in which a sentence is empty")
_PHENOMENON_COLUMNS = ("linguistics_term", "phenomenon")
_MERGED_PHENOMENA = {"s-selection": "argument_structure"}  # BLiMP's files have 13 terms, and its paper 12 phenomena.


class MinimalPair(NamedTuple):
    """A grammatical sentence and an ungrammatical one."""

    good: str
    bad: str
    phenomenon: str
    where: str
    """The pair's file and line."""


def read_minimal_pairs(
    files: Sequence[Path],
    options: TableOptions,
    reading: ReadingContext,
    *,
    good_column: str | None,
    bad_column: str | None,
    phenomenon_column: str | None,
) -> Iterator[MinimalPair]:
    """Streams the pairs of some tables. The columns are by default BLiMP's, and a file with no phenomena is one."""
    sentence_columns = [good_column or "sentence_good", bad_column or "sentence_bad"]
    for path in files:
        columns = list(sentence_columns)
        names = column_names(path, options, likely=sentence_columns)
        if group_column := phenomenon_column or first_present(_PHENOMENON_COLUMNS, names):
            columns.append(group_column)
        file_stem = path.name.partition(".")[0]
        try:
            for row in read_table(path, columns, options, reading=reading):
                good, bad, *group = row.cells
                phenomenon = "".join(group) or file_stem
                if good and bad:
                    yield MinimalPair(good, bad, _MERGED_PHENOMENA.get(phenomenon, phenomenon), row.where)
                else:
                    reading.record_skip(_EMPTY_SENTENCE, row.where)
        except MissingColumn as error:
            raise UserError(
                f"{error} Name the grammatical sentences' column with `text`, the others' with `text_pair`, and any"
                " phenomena's with `relation`."
            ) from None
