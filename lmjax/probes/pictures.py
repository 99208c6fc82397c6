"""The probes' results, drawn."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from lmjax.data.formats.probing.trees import ROOT
from lmjax.display.figures import picture_file
from lmjax.tokenizers.offsets import without_surrogates

_BLUE, _PALE, _RED, _GREY = "#1f5fa8", "#a9c6e8", "#c4420f", "#777777"
_MOST_BARS = 45


def draw_cloze(path: Path, result: Mapping[str, Any]) -> None:
    scored = [(name, row) for name, row in result["relations"].items() if row["examples"]]
    commonest = sorted(scored, key=lambda item: -item[1]["examples"])[:_MOST_BARS]
    rows = sorted(commonest, key=lambda item: -item[1]["precision_at_1"])
    rows = [("all", result), *rows] if len(rows) > 1 else rows
    with _figure(path, 7, 1.5 + 0.28 * len(rows)) as figure:
        axes = _bar_axes(figure, [f"{_short(name)} ({row['examples']:,})" for name, row in rows])
        for k, colour in ((10, _PALE), (1, _BLUE)):
            axes.barh(
                range(len(rows)), [row[f"precision_at_{k}"] for _, row in rows], 0.7, color=colour, label=f"at {k}"
            )
        axes.set(xlabel="precision", title="Facts completed, by relation (facts scored)")
        figure.legend(loc="outside lower right", ncols=2, frameon=False, reverse=True)


def draw_heads(path: Path, result: Mapping[str, Any]) -> None:
    rows = [("all", result), *list(result["relations"].items())[:25]]
    with _figure(path, 7.5, 1.5 + 0.34 * len(rows)) as figure:
        axes = _bar_axes(figure, [f"{_short(name)} ({row['arcs']:,})" for name, row in rows])
        heads = [f"{row['layer']}-{row['head']}" for _, row in rows]
        offsets = [f"{row['offset']:+}" for _, row in rows]
        for shift, key, notes, colour, label in (
            (-0.2, "accuracy", heads, _BLUE, "best head (layer-head)"),
            (0.2, "offset_accuracy", offsets, _PALE, "best fixed offset"),
        ):
            bars = axes.barh(
                np.arange(len(rows)) + shift, [row[key] for _, row in rows], 0.4, color=colour, label=label
            )
            axes.bar_label(bars, notes, padding=3, fontsize=8)
        axes.set(xlabel="accuracy", title="Attention that follows the commonest relations (arcs)")
        figure.legend(loc="outside lower right", ncols=2, frameon=False)


def draw_layers(path: Path, result: Mapping[str, Any]) -> None:
    with _figure(path, 7, 4) as figure:
        axes, scores = figure.subplots(), result["layers"]
        axes.plot(scores, "o-", color=_BLUE, label="linear probe")
        axes.axhline(result["commonest_tag"], color=_GREY, linestyle="--", label="each word's commonest tag")
        axes.set(xlabel="layer (0 is the embeddings)", ylabel=result["metric"], xlim=(-0.5, len(scores) - 0.5))
        axes.set_title(f"Trained on {result['train_examples']:,} sentences, scored on {result['examples']:,}")
        axes.xaxis.set_major_locator(MaxNLocator(13, integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend()


def draw_syntax(
    path: Path, title: str, words: Sequence[str], impact: np.ndarray, heads: Sequence[int], gold: Sequence[int] | None
) -> None:
    """The tree above the matrix that it was decoded from."""
    side, names = 4.5 + 0.2 * len(words), list(map(_short, words))
    with _figure(path, side + 1, side + 1.8) as figure:
        above, below = figure.subplots(2, sharex=True, height_ratios=(1.8, side - 1.2))
        _draw_tree(
            above, heads, [_BLUE if true == head else _RED for head, true in zip(heads, gold or heads, strict=True)]
        )
        shown = np.ma.masked_array(impact, np.eye(len(words), dtype=bool))
        figure.colorbar(below.imshow(shown, cmap="Blues", vmin=0, aspect="auto"), ax=below, label="impact")
        below.set_xticks(range(len(words)), names, rotation=90)
        below.set_yticks(range(len(words)), names)
        below.xaxis.tick_top()
        below.set(xlabel="Masking the column's word moves the vector of the row's")
        figure.suptitle(title)
        if gold:
            kinds = [Line2D([], [], color=_BLUE, label="as in the treebank"), Line2D([], [], color=_RED, label="wrong")]
            figure.legend(handles=kinds, loc="outside lower center", ncols=2, frameon=False)


def _draw_tree(axes: Axes, heads: Sequence[int], colours: Sequence[str]) -> None:
    """An arrow from each head to its dependent."""
    heights = [abs(head - word) ** 0.6 * (head != ROOT) for word, head in enumerate(heads)]
    top, angles = 1.1 * max(1, *heights), np.linspace(0, np.pi, 60)
    for word, (head, height, colour) in enumerate(zip(heads, heights, colours, strict=True)):
        if head == ROOT:
            axes.plot([word, word], [0, top], color=_GREY, linewidth=1.2)
            axes.text(word, top, "root", color=_GREY, ha="center", va="bottom")
        else:
            start = head + 0.15 * np.sign(word - head)
            xs = start + (word - start) * (1 - np.cos(angles)) / 2
            axes.plot(xs, height * np.sin(angles), color=colour, linewidth=1.2)
        axes.plot(word, 0, "v", color=_GREY if head == ROOT else colour, markersize=5, clip_on=False)
    axes.set_ylim(0, 1.15 * top)
    axes.set_axis_off()


def _bar_axes(figure: Figure, names: Sequence[str]) -> Axes:
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0, 100), ylim=(len(names) - 0.4, -0.6), axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", alpha=0.3)
    return axes


def _short(text: str) -> str:
    return without_surrogates(text if len(text) < 25 else text[:23] + "…")


@contextmanager
def _figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Saves what the block draws, in the format that the suffix names. A "$" in a word is no formula."""
    with rc_context({"text.parse_math": False}), picture_file(path) as file:
        yield (figure := Figure((width, height), 120, layout="constrained"))
        figure.savefig(**file)
