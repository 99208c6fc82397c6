"""A map of words in two dimensions, with labels that do not overlap."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from scipy.spatial.distance import cdist

from lmjax.display.figures import picture_file
from lmjax.word_vectors.search import normalize

_COLOURS = ("#1f5fa8", "#c4420f", "#1d7a3a", "#7b3fa0", "#8a5a00", "#b3236b", "#0b7480", "#444444")
_DPI = 150
_SMACOF_ITERATIONS = 200
_DOT_RADIUS_PIXELS = 4
_LABEL_MARGIN_PIXELS = 2
_RING_SPACING_PIXELS = 10  # A label is tried on ever larger rings around its dot.
_DIRECTIONS = normalize(np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)], float))


class Point(NamedTuple):
    """A labelled vector. The points of one group share a colour."""

    label: str
    vector: np.ndarray
    group: int
    bold: bool

    @property
    def colour(self) -> str:
        return _COLOURS[self.group % len(_COLOURS)]


def draw_map(path: Path, points: Sequence[Point]) -> None:
    """Writes the map in the format that the path's suffix names."""
    with picture_file(path) as file:
        map_figure(points).savefig(**file, bbox_inches="tight")


def map_figure(points: Sequence[Point]) -> Figure:
    """Returns a figure with a dot and a label for each point."""
    height = max(5, 1.1 * len(points) ** 0.5)
    figure = Figure((1.4 * height, height), _DPI)
    FigureCanvasAgg(figure)
    axes = figure.add_axes((0, 0, 1, 1))

    positions = project_to_plane(normalize(np.array([point.vector for point in points], np.float64)))
    sizes = [45 if point.bold else 14 for point in points]
    axes.scatter(positions[:, 0], positions[:, 1], s=sizes, c=[point.colour for point in points], zorder=3)
    axes.margins(0.1)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()
    figure.draw_without_rendering()  # This fixes the transform from data to pixels.

    dots = axes.transData.transform(positions)
    occupied = [Bbox([dot - _DOT_RADIUS_PIXELS, dot + _DOT_RADIUS_PIXELS]) for dot in dots]
    bold_first = sorted(range(len(points)), key=lambda index: not points[index].bold)
    for index in bold_first:
        occupied.append(_place_label(axes, points[index], dots[index], occupied))
    return figure


def project_to_plane(vectors: Float[np.ndarray, "point width"]) -> Float[np.ndarray, "point 2"]:
    """Returns positions whose distances are near those of the vectors, by multidimensional scaling (SMACOF).

    Principal components alone would pile each group on one spot, so they are only the starting point.
    """
    left, singular_values, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    positions = np.pad(left * singular_values, [(0, 0), (0, 1)])[:, :2]  # The padding is for vectors of width 1.
    target_distances = cdist(vectors, vectors)
    for _ in range(_SMACOF_ITERATIONS):
        distances = cdist(positions, positions)
        ratios = np.divide(target_distances, distances, out=np.zeros_like(distances), where=distances > 0)
        positions = (ratios.sum(axis=1)[:, None] * positions - ratios @ positions) / len(positions)
    return positions


def _place_label(axes: Axes, point: Point, dot: np.ndarray, occupied: Sequence[Bbox]) -> Bbox:
    """Writes a label at the free spot nearest to its dot, and returns its box. `dot` and the boxes are in pixels."""
    weight = "bold" if point.bold else "normal"
    text = axes.text(0, 0, point.label, color=point.colour, size=10, weight=weight, ha="center", va="center")
    text.set_parse_math(False)
    half_size = np.array(text.get_window_extent().size) / 2 + _LABEL_MARGIN_PIXELS
    for ring, direction in _candidate_spots():
        edge = dot + ring * _RING_SPACING_PIXELS * direction
        centre = edge + half_size * np.round(direction)
        box = Bbox([centre - half_size, centre + half_size])
        if not box.count_overlaps(occupied):
            break

    to_data = axes.transData.inverted().transform
    text.set_position(tuple(to_data(centre)))
    if ring > 1:  # A line joins a distant label to its dot.
        axes.plot(*to_data([dot, edge]).T, color=point.colour, linewidth=0.5, alpha=0.6, scalex=False, scaley=False)
    return box


def _candidate_spots() -> Iterator[tuple[int, np.ndarray]]:
    for ring in count(1):
        for direction in _DIRECTIONS:
            yield ring, direction
