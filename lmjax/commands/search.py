"""`lmjax search`: the documents that best answer each query."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lmjax.commands.model_options import ModelOptions
from lmjax.common.arrays import batched
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.files import find_files
from lmjax.data.formats.retrieval.collection import read_collection
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.columns import count_matching_columns
from lmjax.data.tables.reader import column_names, read_table
from lmjax.search.searcher import RERANK_DEPTH, Searcher, check_count
from lmjax.tasks.base.inputs import is_table, read_input_lines
from lmjax.tasks.base.options import TextOptions

logger = logging.getLogger(__name__)

_QUERY_COLUMNS = ("query", "question", "text")
_QUERIES_PER_CHUNK = 256


@settings
class SearchConfig(TextOptions, ModelOptions):
    """Prints the documents that best answer each query, as JSON.

    The search is exact. Its vectors are cached, so only the first search of a collection has to embed it.
    """

    model: str = ""
    """An embedder, as a workdir, a folder or a hub name; or bm25, to search by words alone."""
    data: str = ""
    """The documents: a table, a file with one on each line, a folder or a glob of text files, or a BEIR folder."""
    text: str | None = None
    """The column of `data` that holds the text; by default "text". A column "title" is put before it."""
    id: str | None = None
    """The column of `data` that holds the ids; by default one named like "id", or else the rows are numbered."""
    query: str | None = None
    """The one query to answer."""
    input: str | None = None
    """A text file with one query a line, or a table, in place of `query`."""
    query_column: str | None = None
    """The column of `input` that holds the queries; by default "query", "question" or "text"."""
    top_k: int = 10
    """The most hits to print for a query."""
    hybrid: bool = False
    """Add BM25's scores to the model's, each scaled to run from 0 to 1."""
    reranker: str | None = None
    """A cross-encoder that reorders the best hits."""
    rerank_depth: int = RERANK_DEPTH
    """How many hits the reranker reads for each query, or `top_k` if that is more."""
    dimensions: int | None = None
    """Use only this many of each vector's first elements."""
    passages: bool = True
    """Split a long document into passages. Otherwise a model reads only its start."""
    cache: bool = True
    """Keep the vectors and BM25's index for later searches."""


def search(config: SearchConfig) -> Iterator[dict[str, Any]]:
    """Yields one object for each query, in order, with its hits."""
    # Mistakes in the settings and the queries are reported before the collection is embedded, which takes a while.
    check_count("top_k", config.top_k)
    require(
        config.model, "`model` is empty. Give an embedder, such as sentence-transformers/all-MiniLM-L6-v2, or bm25."
    )
    queries = _read_queries(config)
    reading = ReadingContext()
    searcher = Searcher(
        config.model,
        read_collection(config.data, config, reading, config.id),
        hybrid=config.hybrid,
        reranker=config.reranker,
        rerank_depth=config.rerank_depth,
        dimensions=config.dimensions,
        passages=config.passages,
        cache=config.cache,
        dtype=config.dtype,
    )
    reading.warn()
    return _answer_all(searcher, queries, config.top_k)


def _read_queries(config: SearchConfig) -> list[str]:
    require((config.query is None) != (config.input is None), "Give either `query` or `input`.")
    if config.query is not None:
        require(config.query.strip(), "`query` is empty. Give the words to search for.")
        return [config.query]
    reading = ReadingContext()
    queries: list[str] = []
    for path in find_files(str(config.input), "input"):
        queries += _queries_in_file(path, config.query_column, reading)
    reading.warn()
    require(any(queries), f"`input={config.input}` holds no queries.")
    return queries


def _queries_in_file(path: Path, column: str | None, reading: ReadingContext) -> list[str]:
    """Returns a table's column of queries, or else the file's lines. Empty ones keep their places."""
    options = TextOptions(text=column)  # The settings for reading a table are about the documents' file.
    likely_columns: Sequence[str] = [column] if column else _QUERY_COLUMNS
    if not any(is_table(path, options, [name]) for name in likely_columns):
        return [row.cells[0].strip() for row in read_input_lines(path, ["query"], options)]
    if column is None:
        names = column_names(path, options, likely=_QUERY_COLUMNS)
        present = [name for name in _QUERY_COLUMNS if count_matching_columns(names, [name])]
        require(
            present,
            f"{path} has no column named query, question or text. Name the queries' column with `query_column`, or give"
            " a .txt file with one query on each line.",
        )
        column = present[0]
    return [row.cells[0] for row in read_table(path, [column], options, reading=reading, keep_empty=True)]


def _answer_all(searcher: Searcher, queries: Sequence[str], top_k: int) -> Iterator[dict[str, Any]]:
    num_unanswered = 0
    for chunk in batched(queries, _QUERIES_PER_CHUNK):
        for query, hits in zip(chunk, searcher.search(chunk, top_k), strict=True):
            if query and not hits:
                num_unanswered += 1
            yield {"query": query, "hits": [hit._asdict() for hit in hits]}
    if num_unanswered:
        logger.warning(
            f"{num_unanswered:,} of {len(queries):,} queries have no hits, since none of their words was found."
            " A sentence embedder as `model` finds documents by their meaning."
        )
