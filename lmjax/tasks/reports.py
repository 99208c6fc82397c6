"""Files and pictures that show where a model fails."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.storage import staged, write_text

_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)(\s*[=+@-]|[\t\r])")
_WORST = 500
_MOST_DRAWN = 40


def csv_lines(rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    """CSV that a spreadsheet opens as UTF-8, with an apostrophe before any text that it would run as a formula."""

    def cell(value: Any) -> Any:
        if isinstance(value, str) and _FORMULA.match(value):
            return f"'{value}"
        return f"{value:.6g}" if isinstance(value, float) and abs(value) < 1e5 else value

    yield "\ufeff"
    for row in rows:
        line = io.StringIO()
        csv.writer(line).writerow(map(cell, row))
        yield line.getvalue()


def write_errors(folder: Path, header: Sequence[str], errors: Iterable[tuple[float, Sequence[Any]]]) -> None:
    """The worst rows first, each given with how bad it is."""
    worst = sorted(errors, key=lambda error: -error[0])[:_WORST]
    write_text(folder / "errors.csv", csv_lines([header, *(row for _, row in worst)]))


def draw_confusion(folder: Path, counts: np.ndarray, labels: Sequence[str]) -> None:
    """Colours each cell by its share of its true label. Of many labels, the rarest are drawn as one."""
    from matplotlib.figure import Figure
    from matplotlib.font_manager import findfont, get_font

    if len(labels) > _MOST_DRAWN:
        drawn = np.sort(np.argsort(-counts.sum(1), kind="stable")[: _MOST_DRAWN - 1])
        groups = np.eye(len(labels), dtype=int)[:, drawn]
        groups = np.column_stack([groups, 1 - groups.sum(1)])
        counts, labels = groups.T @ counts @ groups, [*(labels[index] for index in drawn), "(others)"]
    # A label that the font cannot draw is named by its place in the picture, and spelled in confusion.txt.
    drawable = get_font(findfont("DejaVu Sans")).get_charmap()
    lacking = {x: f"label {n}" for n, x in enumerate(labels, 1) if not all(ord(c) in drawable for c in x)}
    if lacking:
        write_text(folder / "confusion.txt", (f"{name}\t{label}\n" for label, name in lacking.items()))
    names = [lacking.get(x) or (x if len(x) < 25 else x[:23] + "…").replace("$", r"\$") for x in labels]
    side = 3 + 0.4 * len(names) + 0.06 * max(map(len, names))
    figure = Figure(figsize=(side, side), layout="constrained")
    axes, shares = figure.subplots(), counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        if count:
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour, fontsize=9)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="predicted", ylabel="true")
    with staged(folder / "confusion.png") as draft:
        figure.savefig(draft, dpi=120)
