"""Draws the picture of which labels a model takes for which."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lmjax.io.storage import atomic_write, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_MATRIX_LABELS = 40
_MAX_BARS = 30
_MAX_NAME_LENGTH = 30

Counts = Counter[tuple[str, str]]
"""The number of examples for each pair of a true and a predicted label."""


def draw_confusions(folder: Path, pairs: Iterable[tuple[str, str]], labels: Sequence[str]) -> None:
    """Draws `confusion.png` from pairs of a true and a predicted label.

    It is the whole matrix for up to 40 labels. For more, it shows the commonest confusions as bars.
    """
    counts = Counter(pairs)
    if len(labels) <= _MAX_MATRIX_LABELS:
        figure = _draw_matrix(counts, _drawable_names(folder, labels))
    else:
        confusions = Counter({pair: count for pair, count in counts.items() if pair[0] != pair[1]})
        worst = Counter(dict(confusions.most_common(_MAX_BARS)))
        shown = list(dict.fromkeys(chain.from_iterable(worst)))
        figure = _draw_bars(worst, counts, _drawable_names(folder, shown))
    with atomic_write(folder / "confusion.png") as draft:
        figure.savefig(draft, dpi=120)


def _drawable_names(folder: Path, labels: Sequence[str]) -> dict[str, str]:
    """Returns each label's name in the picture.

    A label with a character that the font lacks gets a number, which `confusion.txt` explains.
    """
    from matplotlib.font_manager import findfont, get_font

    in_font = get_font(findfont("DejaVu Sans")).get_charmap()
    names = {}
    legend = []
    for number, label in enumerate(labels, 1):
        if all(ord(character) in in_font for character in label):
            name = label
            if len(name) > _MAX_NAME_LENGTH:
                name = name[: _MAX_NAME_LENGTH - 1] + "…"
            names[label] = name.replace("$", r"\$")
        else:
            names[label] = f"label {number}"
            legend.append(f"label {number}\t{label}\n")
    if legend:
        write_text(folder / "confusion.txt", legend)
    return names


def _draw_matrix(counts: Counts, names: dict[str, str]) -> "Figure":
    """Colours each cell by its share of its true label."""
    from matplotlib.figure import Figure

    matrix = np.array([counts[pair] for pair in product(names, names)]).reshape(len(names), len(names))
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    side = 3 + 0.4 * len(names) + 0.06 * max(map(len, names.values()))
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(matrix):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, str(matrix[row, column]), ha="center", va="center", color=colour, fontsize=9)
    axes.set_xticks(range(len(names)), list(names.values()), rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), list(names.values()))
    axes.set(xlabel="predicted", ylabel="true")
    return figure


def _draw_bars(worst: Counts, counts: Counts, names: dict[str, str]) -> "Figure":
    """Draws a bar for each confusion, and writes beside it how many examples have its true label."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    support: Counter[str] = Counter()
    for (true, _), count in counts.items():
        support[true] += count
    figure = Figure(figsize=(10, 1.5 + 0.28 * len(worst)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(range(len(worst)), list(worst.values()))
    axes.bar_label(bars, [f"{count} of {support[true]}" for (true, _), count in worst.items()], padding=3)
    axes.set_yticks(range(len(worst)), [f"{names[true]} → {names[predicted]}" for true, predicted in worst])
    axes.invert_yaxis()
    axes.margins(x=0.15, y=0.01)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="examples", title="The commonest confusions (true → predicted)" if worst else "No confusions")
    return figure
