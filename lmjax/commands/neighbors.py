"""`lmjax neighbors`: listing and drawing the words nearest to a word."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.display.console import log_table
from lmjax.display.figures import PICTURE_SUFFIXES
from lmjax.inference.loading import load
from lmjax.inference.model import Matrix
from lmjax.io.outputs import output_file, output_path
from lmjax.word_vectors.search import Term, WordVectors, nearest_words, parse_sum, query_vector

_MAX_MAP_POINTS = 400
_TABLE_WIDTH = 100
_COLUMN_GAP = 3


@settings
class NeighborsConfig:
    """Lists the words nearest by cosine to each word, or to a sum such as king-man+woman."""

    model: str = ""
    """A workdir or saved model of word vectors, or a word2vec or GloVe file."""
    words: tuple[str, ...] = ()
    """Words and sums. On the command line they can also stand alone, without a flag."""
    analogy: tuple[str, str, str] | None = None
    """Three words, as in `man king woman`: the first is to the second as the third is to what?"""
    top_k: int = 8
    """How many neighbours to list."""
    restrict_vocab: int | None = None
    """List only words among this many commonest."""
    matrix: Matrix = "words"
    """The words' own vectors, or those that they have as contexts."""
    map: str | None = None
    """A .png, .svg or .pdf file in which to draw the words and their neighbours."""
    overwrite: bool = False
    """Replace the map if it exists."""

    def __post_init__(self) -> None:
        require(self.analogy is None or len(self.analogy) == 3, "`analogy` takes three words, as in man king woman.")
        require(self.top_k > 0, "`top_k` must be positive.")
        require(self.restrict_vocab is None or self.restrict_vocab > 0, "`restrict_vocab` must be positive.")


def neighbors(config: NeighborsConfig) -> dict[str, Any]:
    """Returns each query's neighbours, nearest first."""
    require(config.words or config.analogy, "Give some words, as in `lmjax neighbors --model=MODEL seattle smile`.")
    map_path = _check_map_path(config)
    vectors = load(config.model).vectors(config.matrix)
    queries = {query: parse_sum(vectors, query) for query in config.words}
    if config.analogy:
        a, b, c = config.analogy
        queries[f"{b}-{a}+{c}"] = [(1, b), (-1, a), (1, c)]

    nearest = {}
    listed = {}
    for query, terms in queries.items():
        nearest[query] = nearest_words(vectors, terms, config.top_k, config.restrict_vocab)
        listed[query] = [{"word": word, "cosine": cosine} for word, cosine in nearest[query]]
    _log_side_by_side({_format_sum(terms): nearest[query] for query, terms in queries.items()})

    if map_path is None:
        return {"neighbors": listed}
    _write_map(map_path, vectors, queries, nearest)
    return {"neighbors": listed, "map": str(map_path)}


def _check_map_path(config: NeighborsConfig) -> Path | None:
    """Returns the file for the map, if one is asked for, or raises a `UserError` if it cannot be drawn there."""
    if not config.map:
        return None
    path = output_path(config.map, "map")
    require(path.suffix.lower() in PICTURE_SUFFIXES, f"`map={path}` must end in one of {', '.join(PICTURE_SUFFIXES)}.")
    num_queries = len(config.words)
    if config.analogy:
        num_queries += 1
    num_points = num_queries * (config.top_k + 1)
    require(
        num_points <= _MAX_MAP_POINTS,
        f"`map` draws up to {_MAX_MAP_POINTS} words, not {num_points}. Give fewer, or lower `top_k`.",
    )
    return output_file(path, config.overwrite, "map")


def _format_sum(terms: Sequence[Term]) -> str:
    (_, first_word), *other_terms = terms
    operators = {1: "+", -1: "-"}
    return first_word + "".join(f" {operators[sign]} {word}" for sign, word in other_terms)


def _log_side_by_side(nearest: Mapping[str, Sequence[tuple[str, float]]]) -> None:
    """Logs a column for each query, in as many tables as it takes to leave each word whole."""
    tables: list[dict[str, list[str]]] = []
    remaining_width = 0
    for title, words in nearest.items():
        cells = [f"{cosine:5.2f} {word}" for word, cosine in words]
        width = max(map(cell_len, [title, *cells])) + _COLUMN_GAP
        if width > remaining_width:
            tables.append({})
            remaining_width = _TABLE_WIDTH
        tables[-1][title] = cells
        remaining_width -= width
    for table in tables:
        log_table(list(table), zip_longest(*table.values(), fillvalue=""))


def _write_map(
    path: Path,
    vectors: WordVectors,
    queries: Mapping[str, Sequence[Term]],
    nearest: Mapping[str, Sequence[tuple[str, float]]],
) -> None:
    """Draws the queries and their neighbours. A word that is near several queries takes the first one's colour."""
    from lmjax.word_vectors.word_map import Point, draw_map  # which imports matplotlib

    points = {}
    for group, terms in enumerate(queries.values()):
        label = _format_sum(terms)
        points[label] = Point(label, query_vector(vectors, terms), group, bold=True)
    for group, words in enumerate(nearest.values()):
        for word, _ in words:
            points.setdefault(word, Point(word, vectors[word], group, bold=False))
    draw_map(path, list(points.values()))
