"""Listing and drawing the words nearest to a word."""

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

_MOST_DRAWN = 400
_TABLE_WIDTH = 100


@settings
class NeighborsConfig:
    """Lists the words nearest by cosine to each word, or to a sum such as king-man+woman."""

    model: str = ""
    """A workdir or saved model of word vectors, or a word2vec or GloVe file."""
    words: tuple[str, ...] = ()
    """Words and sums. They can also be given without this flag."""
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
    """Each query's neighbours, nearest first."""
    require(config.words or config.analogy, "Give some words, as in `lmjax neighbors --model=MODEL seattle smile`.")
    picture = _new_picture(config) if config.map else None
    vectors = load(config.model).vectors(config.matrix)
    queries = {query: parse_sum(vectors, query) for query in config.words}
    if config.analogy:
        a, b, c = config.analogy
        queries[f"{b}-{a}+{c}"] = [(1, b), (-1, a), (1, c)]
    found = {
        query: nearest_words(vectors, terms, config.top_k, config.restrict_vocab) for query, terms in queries.items()
    }
    _show_side_by_side({_title(queries[query]): near for query, near in found.items()})
    listed = {query: [{"word": word, "cosine": cosine} for word, cosine in near] for query, near in found.items()}
    if picture:
        _draw(picture, vectors, list(queries.values()), [[word for word, _ in near] for near in found.values()])
    return {"neighbors": listed} | ({"map": str(picture)} if picture else {})


def _new_picture(config: NeighborsConfig) -> Path:
    path = output_path(str(config.map), "map")
    require(path.suffix.lower() in PICTURE_SUFFIXES, f"`map={path}` must end in one of {', '.join(PICTURE_SUFFIXES)}.")
    points = (len(config.words) + bool(config.analogy)) * (config.top_k + 1)
    require(
        points <= _MOST_DRAWN, f"`map` draws up to {_MOST_DRAWN} words, not {points}. Give fewer, or lower `top_k`."
    )
    return output_file(path, config.overwrite, "map")


def _title(terms: Sequence[Term]) -> str:
    return " ".join([terms[0][1], *(f"{'+' if sign > 0 else '-'} {word}" for sign, word in terms[1:])])


def _show_side_by_side(found: Mapping[str, Sequence[tuple[str, float]]]) -> None:
    """In as many tables as it takes to leave each word whole."""
    tables: list[dict[str, list[str]]] = []
    room = 0
    for title, near in found.items():
        cells = [f"{cosine:5.2f} {word}" for word, cosine in near]
        width = max(map(cell_len, [title, *cells])) + 3
        if width > room:
            tables.append({})
            room = _TABLE_WIDTH
        tables[-1][title], room = cells, room - width
    for table in tables:
        log_table(list(table), zip_longest(*table.values(), fillvalue=""))


def _draw(path: Path, vectors: WordVectors, queries: Sequence[Sequence[Term]], found: Sequence[Sequence[str]]) -> None:
    """A word that is near several queries is drawn once, in the first one's colour."""
    from lmjax.word_vectors.word_map import Point, draw_map

    points = {
        _title(terms): Point(_title(terms), query_vector(vectors, terms), n, True) for n, terms in enumerate(queries)
    }
    for group, words in enumerate(found):
        for word in words:
            points.setdefault(word, Point(word, vectors[word], group, False))
    draw_map(path, list(points.values()))
