"""The pictures of the probes' results. Importing this file imports matplotlib, which is slow."""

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

_BLUE = "#1f5fa8"
_PALE_BLUE = "#a9c6e8"
_RED = "#c4420f"
_GREY = "#777777"
_DPI = 120
_MAX_CLOZE_RELATIONS = 45
_MAX_DEPENDENCY_RELATIONS = 25
_MAX_PHENOMENA = 70
_MAX_LABEL_LENGTH = 24
_MAX_PHENOMENON_LENGTH = 40


def draw_cloze(path: Path, result: Mapping[str, Any]) -> None:
    """Draws bars for the precision at 1 and at 10 of the commonest relations."""
    scored = [(name, scores) for name, scores in result["relations"].items() if scores["examples"]]
    commonest = sorted(scored, key=lambda row: -row[1]["examples"])[:_MAX_CLOZE_RELATIONS]
    rows = sorted(commonest, key=lambda row: -row[1]["precision_at_1"])
    if len(rows) > 1:
        rows.insert(0, ("all", result))
    with _saved_figure(path, width=7, height=1.5 + 0.28 * len(rows)) as figure:
        axes = _bar_axes(figure, [f"{_shorten(name)} ({scores['examples']:,})" for name, scores in rows])
        for k, colour in ((10, _PALE_BLUE), (1, _BLUE)):
            precisions = [scores[f"precision_at_{k}"] for _, scores in rows]
            axes.barh(range(len(rows)), precisions, height=0.7, color=colour, label=f"at {k}")
        axes.set(xlabel="precision", title="Facts completed, by relation (facts scored)")
        figure.legend(loc="outside lower right", ncols=2, frameon=False, reverse=True)


def draw_grammar(path: Path, result: Mapping[str, Any]) -> None:
    """Draws a bar for the accuracy on each of the commonest phenomena, and a line at chance."""
    commonest = sorted(result["phenomena"].items(), key=lambda row: -row[1]["examples"])[:_MAX_PHENOMENA]
    rows = sorted(commonest, key=lambda row: -row[1]["accuracy"])
    colours = [_PALE_BLUE] * len(rows)
    if len(rows) > 1:
        rows.insert(0, ("all", result))
        colours.insert(0, _BLUE)
    labels = [f"{_shorten(name.replace('_', ' '), _MAX_PHENOMENON_LENGTH)} ({row['examples']:,})" for name, row in rows]
    with _saved_figure(path, width=8, height=1.5 + 0.3 * len(rows)) as figure:
        axes = _bar_axes(figure, labels)
        bars = axes.barh(range(len(rows)), [scores["accuracy"] for _, scores in rows], height=0.7, color=colours)
        axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
        axes.axvline(50, color=_GREY, linestyle="--", label="chance")
        axes.set(xlabel=f"accuracy, by {result['method'].replace('_', ' ')}")
        figure.suptitle("The grammatical sentence is preferred, by phenomenon (pairs)")
        figure.legend(loc="outside lower right", frameon=False)


def draw_surprisal(path: Path, tokens: Sequence[str], surprisals: np.ndarray) -> None:
    """Draws a bar for each token's negative log-probability."""
    with _saved_figure(path, width=3 + 0.3 * len(tokens), height=4) as figure:
        axes = figure.subplots()
        axes.bar(range(len(tokens)), surprisals, color=_BLUE)
        axes.set_xticks(
            range(len(tokens)), list(map(_shorten, tokens)), rotation=60, ha="right", rotation_mode="anchor"
        )
        axes.set(ylabel="surprisal, in nats", title=f"Score {-surprisals.sum():.2f}", axisbelow=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)


def draw_heads(path: Path, result: Mapping[str, Any]) -> None:
    """Draws bars for the accuracy of the best head, and of the best fixed offset, on the commonest relations."""
    rows = [("all", result), *list(result["relations"].items())[:_MAX_DEPENDENCY_RELATIONS]]
    positions = np.arange(len(rows))
    with _saved_figure(path, width=7.5, height=1.5 + 0.34 * len(rows)) as figure:
        axes = _bar_axes(figure, [f"{_shorten(name)} ({scores['arcs']:,})" for name, scores in rows])

        accuracies = [scores["accuracy"] for _, scores in rows]
        bars = axes.barh(positions - 0.2, accuracies, height=0.4, color=_BLUE, label="best head (layer-head)")
        axes.bar_label(bars, [f"{scores['layer']}-{scores['head']}" for _, scores in rows], padding=3, fontsize=8)

        accuracies = [scores["offset_accuracy"] for _, scores in rows]
        bars = axes.barh(positions + 0.2, accuracies, height=0.4, color=_PALE_BLUE, label="best fixed offset")
        axes.bar_label(bars, [f"{scores['offset']:+}" for _, scores in rows], padding=3, fontsize=8)

        axes.set(xlabel="accuracy", title="Attention that follows the commonest relations (arcs)")
        figure.legend(loc="outside lower right", ncols=2, frameon=False)


def draw_layers(path: Path, result: Mapping[str, Any]) -> None:
    """Draws the linear probe's score against the layer."""
    scores = result["layers"]
    with _saved_figure(path, width=7, height=4) as figure:
        axes = figure.subplots()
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
    """Draws a tree above the impact matrix that it was decoded from. Arcs that differ from `gold` are red."""
    size = 4.5 + 0.2 * len(words)
    labels = list(map(_shorten, words))
    colours = [_BLUE if head == gold_head else _RED for head, gold_head in zip(heads, gold or heads, strict=True)]
    with _saved_figure(path, width=size + 1, height=size + 1.8) as figure:
        tree_axes, matrix_axes = figure.subplots(2, sharex=True, height_ratios=(1.8, size - 1.2))
        _draw_tree(tree_axes, heads, colours)

        off_diagonal = np.ma.masked_array(impact, np.eye(len(words), dtype=bool))
        image = matrix_axes.imshow(off_diagonal, cmap="Blues", vmin=0, aspect="auto")
        figure.colorbar(image, ax=matrix_axes, label="impact")
        matrix_axes.set_xticks(range(len(words)), labels, rotation=90)
        matrix_axes.set_yticks(range(len(words)), labels)
        matrix_axes.xaxis.tick_top()
        matrix_axes.set(xlabel="Masking the column's word moves the vector of the row's")

        figure.suptitle(title)
        if gold:
            lines = [Line2D([], [], color=_BLUE, label="as in the treebank"), Line2D([], [], color=_RED, label="wrong")]
            figure.legend(handles=lines, loc="outside lower center", ncols=2, frameon=False)


def _draw_tree(axes: Axes, heads: Sequence[int], colours: Sequence[str]) -> None:
    """Draws an arrow from each head to its dependent, as half an ellipse that is higher the longer the arc is."""
    heights = {word: abs(head - word) ** 0.6 for word, head in enumerate(heads) if head != ROOT}
    top = 1.1 * max(heights.values(), default=1)
    angles = np.linspace(0, np.pi, 60)
    for word, head in enumerate(heads):
        if head == ROOT:
            colour = _GREY
            axes.plot([word, word], [0, top], color=colour, linewidth=1.2)
            axes.text(word, top, "root", color=colour, ha="center", va="bottom")
        else:
            colour = colours[word]
            start = head + 0.15 * np.sign(word - head)
            xs = start + (word - start) * (1 - np.cos(angles)) / 2
            axes.plot(xs, heights[word] * np.sin(angles), color=colour, linewidth=1.2)
        axes.plot(word, 0, "v", color=colour, markersize=5, clip_on=False)
    axes.set_ylim(0, 1.15 * top)
    axes.set_axis_off()


def _bar_axes(figure: Figure, labels: Sequence[str]) -> Axes:
    """Returns axes for horizontal bars from 0 to 100, with the first label at the top."""
    axes = figure.subplots()
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlim=(0, 100), ylim=(len(labels) - 0.4, -0.6), axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", alpha=0.3)
    return axes


def _shorten(label: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    if len(label) > max_length:
        label = label[: max_length - 1] + "…"
    return without_surrogates(label)


@contextmanager
def _saved_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yields a new figure, and then saves it in the format that the path's suffix names."""
    with rc_context({"text.parse_math": False}), picture_file(path) as file:  # A "$" in a word starts no formula.
        figure = Figure((width, height), _DPI, layout="constrained")
        yield figure
        figure.savefig(**file)
