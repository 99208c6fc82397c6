"""Tagged sentences in a spreadsheet: a word on each row, or a sentence on each row."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from lmjax.data.formats.conll import Sentence
from lmjax.data.tables import MissingColumn, Row, TableOptions, read_table
from lmjax.errors import UserError, require

_WORDS, _TAGS = ("word", "token", "words", "tokens", "text"), ("tag", "label", "tags", "labels", "ner")
_SENTENCES = ("sentence", "sentence #", "sentence_id", "sentence id", "sent_id")


def read_tagged_rows(path: Path, options: TableOptions, text: str | None, label: str | None) -> Iterator[Sentence]:
    """An empty row starts a sentence, or a new value in a column of sentence numbers does."""

    def first_of(names: Sequence[str]) -> str | None:
        for name in names:
            with suppress(MissingColumn):
                next(read_table(path, [name], options), None)
                return name
        return None

    text, label, numbers = text or first_of(_WORDS) or "word", label or first_of(_TAGS) or "tag", first_of(_SENTENCES)
    rows: list[Row] = []
    try:
        for row in read_table(path, [text, label, numbers] if numbers and numbers != text else [text, label], options):
            word, tag, *number = row.cells
            require(word and tag, f"{row.where}: {label if word else text!r} is empty. Complete or remove the row.")
            words, tags = tuple(word.split()), tuple(tag.split())
            if rows and (
                len(tags) > 1 or (number[0] not in ("", rows[0].cells[2]) if number else row.line > rows[-1].line + 1)
            ):
                yield _joined(rows)
                rows = []
            if len(tags) == 1:
                rows.append(row)
                continue
            require(len(words) == len(tags), f"{row.where}: {len(words)} words have {len(tags)} tags. Give one a word.")
            yield Sentence(words, tags, 0, row.where)
    except MissingColumn as error:
        raise UserError(f"{error} Name the column with {'--text' if error.column == text else '--label'}.") from None
    if rows:
        yield _joined(rows)


def _joined(rows: Sequence[Row]) -> Sentence:
    return Sentence(tuple(row.cells[0] for row in rows), tuple(row.cells[1] for row in rows), 0, rows[0].where)
