"""Reads a system's translations of some parallel text, to be scored."""

from collections.abc import Sequence
from pathlib import Path

from lmjax.common.errors import require
from lmjax.data.formats.parallel_text import Pair, ParallelText, read_aligned_lines
from lmjax.data.formats.retrieval.usual_columns import first_present
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import column_names, read_table
from lmjax.data.tables.registry import table_format
from lmjax.data.text_files import peek_text, read_lines

_GENERATED_START = '{"prompt": '  # `generate` prints this first, into a file of whatever name.
_PREDICTED_START = '{"prediction": '


def read_translations(path: Path, text: ParallelText, pairs: Sequence[Pair]) -> list[str]:
    """Returns the translation of each of the complete `pairs`, from a file that has a line or a row for every pair."""
    encoding = text.options.encoding
    if peek_text(path, encoding).startswith((_GENERATED_START, _PREDICTED_START)):
        translations = _read_column(path, TableOptions(data_format="jsonl"), text, pairs)
    elif table_format(path):
        translations = _read_column(path, TableOptions(), text, pairs)
    elif len(text.target_files) == 1:
        translations = [pair.source for pair in read_aligned_lines(path, text.target_files[0], encoding)]
    else:
        translations = list(read_lines(path, encoding, stray_cr_is_space=True))

    # Empty lines at the end of either file need no partner.
    num_needed = 1 + max(index for index, pair in enumerate(pairs) if pair.is_complete)
    has_extra_text = any(translation.strip() for translation in translations[len(pairs) :])
    require(
        len(translations) >= num_needed and not has_extra_text,
        f"{path} holds {len(translations):,} translations, and `{text.names.source_files}` holds {len(pairs):,}.",
    )
    return [translation for translation, pair in zip(translations, pairs, strict=False) if pair.is_complete]


def _read_column(path: Path, options: TableOptions, text: ParallelText, pairs: Sequence[Pair]) -> list[str]:
    """Reads what `generate` or `predict` wrote. If that has the sources too, they must be those of the pairs."""
    names = column_names(path, options)
    if first_present(["prompt"], names) and not first_present(["prediction"], names):
        columns = ["text", "prompt"]
    else:
        columns = ["prediction", *filter(None, [first_present([text.columns[0]], names)])]
    rows = list(read_table(path, columns, options, keep_empty=True))
    for row, pair in zip(rows, pairs, strict=False):
        for source in row.cells[1:]:
            is_same = source.lstrip("'").split() == pair.source.lstrip("'").split()  # `predict` escapes a formula so.
            require(is_same, f"{row.where} has another source than {pair.where}. Keep the rows in order.")
    return [row.cells[0] for row in rows]
