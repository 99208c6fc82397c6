"""A map of words in two dimensions, with labels that do not overlap."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from lmjax.display.figures import picture_file
from lmjax.word_vectors.search import normalize

_COLOURS = ("#1f5fa8", "#c4420f", "#1d7a3a", "#7b3fa0", "#8a5a00", "#b3236b", "#0b7480", "#444444")
_DPI = 150
_GAP = 10  # pixels from a dot to its label, and between the rings of places tried for it


class Point(NamedTuple):
    """A labelled vector. Those of one group share a colour."""

    label: str
    vector: np.ndarray
    group: int
    bold: bool


def draw_map(path: Path, points: Sequence[Point]) -> None:
    """Writes the picture in the format that the suffix names."""
    with picture_file(path) as file:
        map_figure(points).savefig(**file, bbox_inches="tight")


def map_figure(points: Sequence[Point]) -> Figure:
    side = max(5, 1.1 * len(points) ** 0.5)
    figure = Figure((1.4 * side, side), _DPI)
    FigureCanvasAgg(figure)
    axes = figure.add_axes((0, 0, 1, 1))
    places = project_to_plane(normalize(np.array([point.vector for point in points], np.float64)))
    colours = [_COLOURS[point.group % len(_COLOURS)] for point in points]
    axes.scatter(places[:, 0], places[:, 1], s=[45 if point.bold else 14 for point in points], c=colours, zorder=3)
    axes.margins(0.1)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()
    figure.draw_without_rendering()
    taken = [Bbox([dot - 4, dot + 4]) for dot in axes.transData.transform(places)]
    for index in sorted(range(len(points)), key=lambda index: not points[index].bold):
        taken.append(_label(axes, points[index], places[index], colours[index], taken))
    return figure


def project_to_plane(vectors: np.ndarray) -> np.ndarray:
    """`[point, 2]`, with distances near the vectors' own.

    Principal components alone would pile each group on one spot, so they only start the stress majorization (SMACOF).
    """
    from scipy.spatial.distance import cdist

    centred, wanted = vectors - vectors.mean(axis=0), cdist(vectors, vectors)
    left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    places = np.pad(left * sizes, [(0, 0), (0, 1)])[:, :2]
    for _ in range(200):
        found = cdist(places, places)
        ratios = np.divide(wanted, found, out=np.zeros_like(found), where=found > 0)
        places = (ratios.sum(axis=1)[:, None] * places - ratios @ places) / len(places)
    return places


def _label(axes: Axes, point: Point, place: np.ndarray, colour: str, taken: Sequence[Bbox]) -> Bbox:
    """Writes the label at the nearest free spot, with a line to its dot if that is far. Gives the room it takes."""
    weight, to_data = "bold" if point.bold else "normal", axes.transData.inverted().transform
    text = axes.text(0, 0, point.label, color=colour, size=10, weight=weight, ha="center", va="center")
    text.set_parse_math(False)
    half, dot = np.array(text.get_window_extent().size) / 2 + 2, axes.transData.transform(place)
    for ring, way in _spots():
        edge = dot + ring * _GAP * way
        centre = edge + half * np.round(way)
        if not (room := Bbox([centre - half, centre + half])).count_overlaps(taken):
            break
    text.set_position(tuple(to_data(centre)))
    if ring > 1:
        axes.plot(*to_data([dot, edge]).T, color=colour, linewidth=0.5, alpha=0.6, scalex=False, scaley=False)
    return room


def _spots() -> Iterator[tuple[int, np.ndarray]]:
    ways = normalize(np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)], float))
    return ((ring, way) for ring in count(1) for way in ways)
