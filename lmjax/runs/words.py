"""Using word vectors: `neighbors`, and the tasks `similarity` and `analogy` of `evaluate`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from lmjax.console import log_table
from lmjax.data.files import find_files
from lmjax.data.formats.word_sets import read_analogies, read_pairs
from lmjax.errors import require
from lmjax.pretrained.loading import load
from lmjax.pretrained.model import Matrix
from lmjax.storage import new_file
from lmjax.tasks.task import ReadOptions
from lmjax.vectors.scores import score_analogies, score_similarity
from lmjax.vectors.search import Term, WordVectors, direction, nearest, parse_sum

logger = logging.getLogger(__name__)

WORD_TASKS = {"similarity": 300_000, "analogy": 30_000}
"""How many of the commonest words each uses by default."""

_PICTURES = (".png", ".svg", ".pdf")
_MOST_DRAWN = 400
_TABLE_WIDTH = 100


@dataclass(frozen=True)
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
        object.__setattr__(self, "words", (self.words,) if isinstance(self.words, str) else tuple(self.words))
        require(self.analogy is None or len(self.analogy) == 3, "--analogy takes three words, as in man king woman.")
        require(self.top_k > 0, "--top_k must be positive.")
        require(self.restrict_vocab is None or self.restrict_vocab > 0, "--restrict_vocab must be positive.")


def neighbors(config: NeighborsConfig) -> dict[str, Any]:
    """Each query's neighbours, nearest first."""
    require(config.words or config.analogy, "Give some words, as in `lmjax neighbors --model=MODEL seattle smile`.")
    picture = _new_picture(config) if config.map else None
    vectors = load(config.model).vectors(config.matrix)
    queries = {query: parse_sum(vectors, query) for query in config.words}
    if config.analogy:
        a, b, c = config.analogy
        queries[f"{b}-{a}+{c}"] = [(1, b), (-1, a), (1, c)]
    found = {query: nearest(vectors, terms, config.top_k, config.restrict_vocab) for query, terms in queries.items()}
    _show_side_by_side({_title(queries[query]): near for query, near in found.items()})
    listed = {query: [{"word": word, "cosine": cosine} for word, cosine in near] for query, near in found.items()}
    if picture:
        _draw(picture, vectors, list(queries.values()), [[word for word, _ in near] for near in found.values()])
    return {"neighbors": listed} | ({"map": str(picture)} if picture else {})


def evaluate_words(model: str, task: str, data: str, limit: int | None, options: ReadOptions) -> dict[str, Any]:
    """The scores over what the vocabulary covers, and how much of the file that is."""
    require(limit is None or limit > 0, "--restrict_vocab must be positive.")
    (path, *others), limit = find_files(data, "--data"), limit or WORD_TASKS[task]
    require(not others, f"--data={data} names several files. Give one.")
    if task == "similarity":
        pairs = read_pairs(path, options, (options.text, options.text_pair, options.label))
        scores = score_similarity(vectors := load(model).vectors(), pairs, limit)
    else:
        sections = read_analogies(path, options.encoding)
        scores = score_analogies(vectors := load(model).vectors(), sections, limit)
    restricted = limit < len(vectors.words)
    among = (
        f"the model's {limit:,} commonest (--restrict_vocab)" if restricted else f"the model's {len(vectors.words):,}"
    )
    covered = f"{scores['examples']:,} of the {scores['total']:,} rows in {path} have all their words among {among}"
    require(scores["examples"] >= (2 if task == "similarity" else 1), f"{covered}, which is too few to score.")
    columns = [name for name in scores if name != "sections"]
    rows = [*scores.get("sections", {}).items(), ("all", scores)]
    log_table(["section", *columns], [[name, *(row[column] for column in columns)] for name, row in rows])
    logger.info(f"{covered}. Only those are scored.")
    return scores


def _new_picture(config: NeighborsConfig) -> Path:
    path = Path(str(config.map)).expanduser()
    require(path.suffix.lower() in _PICTURES, f"--map={path} must end in one of {', '.join(_PICTURES)}.")
    require(config.overwrite or not path.exists(), f"{path} exists. Give another --map, or --overwrite.")
    points = (len(config.words) + bool(config.analogy)) * (config.top_k + 1)
    require(
        points <= _MOST_DRAWN, f"--map draws up to {_MOST_DRAWN} words, not {points}. Give fewer, or lower --top_k."
    )
    return new_file(str(path), config.overwrite)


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
    from lmjax.vectors.picture import Point, draw_map

    points = {
        _title(terms): Point(_title(terms), direction(vectors, terms), n, True) for n, terms in enumerate(queries)
    }
    for group, words in enumerate(found):
        for word in words:
            points.setdefault(word, Point(word, vectors[word], group, False))
    draw_map(path, list(points.values()))
