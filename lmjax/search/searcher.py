"""`lmjax.Searcher`, which finds the documents that best answer a query."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import DTypeName, batched
from lmjax.common.errors import UserError, require
from lmjax.data.formats.retrieval.collection import Document, read_collection
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.options import DEFAULT_OPTIONS
from lmjax.inference.data_frames import input_rows
from lmjax.inference.embedding import warn_if_not_embedder
from lmjax.inference.loading import load_model
from lmjax.inference.model import Model
from lmjax.inference.texts import list_texts
from lmjax.search.bm25 import Bm25Scorer, word_splitter
from lmjax.search.dense import DenseScorer, RetrievalModel
from lmjax.search.nearest import top_k_indices
from lmjax.search.passages import Passages
from lmjax.search.reranking import check_reranker, score_pairs

BM25 = "bm25"
"""The name that stands for a search by words alone, in place of a model's."""
RERANK_DEPTH = 100
_QUERIES_PER_RERANKING = 64


class Hit(NamedTuple):
    """A document that was found, with its best passage."""

    id: str
    score: float
    text: str
    """The passage, which is the document's `text[start:end]`."""
    start: int
    end: int


class Searcher:
    """An exact search over up to a million passages, by a model's vectors, by BM25, or with `hybrid` by both.

    `model` is a `Model`, a name that `lmjax.load` takes, or "bm25". `documents` are strings, whose ids are their
    indices, or pairs of an id and a text, or a dict of texts by id, or the path of a table or a folder of texts.
    They may also be a data frame, or dicts with a "text" and perhaps an "id".

    `reranker` is a cross-encoder that reorders the best `rerank_depth` hits. `dimensions` uses only each vector's first
    elements. With `passages=False`, a model reads only the start of a long document. With `cache=False`, nothing is
    read from the cache or kept there. `dtype` is for the models that are given by name.
    """

    def __init__(
        self,
        model: Model | str | Path,
        documents: Iterable[Document | tuple[Any, str] | str] | Mapping[Any, str] | str | Path,
        *,
        hybrid: bool = False,
        reranker: Model | str | Path | None = None,
        rerank_depth: int = RERANK_DEPTH,
        dimensions: int | None = None,
        passages: bool = True,
        cache: bool = True,
        dtype: DTypeName = "float32",
    ) -> None:
        check_count("rerank_depth", rerank_depth)
        self._rerank_depth = rerank_depth
        retrieval_model = None
        if isinstance(model, str) and model.lower() == BM25:
            require(not hybrid, "`hybrid` adds BM25's scores to a model's. Give an embedder as `model`, not bm25.")
            require(dimensions is None, "`model=bm25` has no vectors to shorten. Leave out `dimensions`.")
        else:
            retrieval_model = RetrievalModel(_loaded(model, "model", dtype), dimensions)
            warn_if_not_embedder(retrieval_model.model.description)
        self._reranker = None
        if reranker is not None:
            self._reranker = _loaded(reranker, "reranker", dtype)
            check_reranker(self._reranker)

        splitter = None
        if passages and retrieval_model:
            splitter = retrieval_model.splitter(cache)
        elif passages:
            splitter = word_splitter(cache)
        self._passages = Passages(_as_documents(documents), splitter)

        self._dense = None
        self._bm25 = None
        if hybrid or retrieval_model is None:
            self._bm25 = Bm25Scorer(self._passages, cache)
        if retrieval_model:
            self._dense = DenseScorer(retrieval_model, self._passages, cache)

    def __repr__(self) -> str:
        return f"<lmjax.Searcher: {len(self._passages.document_ids):,} documents, {len(self._passages):,} passages>"

    def search(self, queries: Iterable[str], top_k: int = 10) -> list[list[Hit]]:
        """Returns up to `top_k` hits for each query, best first. An empty query has none.

        A document is scored by its best passage, and comes once. Of equal scores, the earlier document comes first.
        """
        check_count("top_k", top_k)
        queries = list_texts(queries)
        if self._reranker is None:
            return [self._best_hits(scores, top_k) for scores in self._passage_scores(queries)]

        depth = max(top_k, self._rerank_depth)
        candidates = (self._best_hits(scores, depth) for scores in self._passage_scores(queries))
        results: list[list[Hit]] = []
        for batch in batched(zip(queries, candidates, strict=True), _QUERIES_PER_RERANKING):
            results += [hits[:top_k] for hits in _rerank(self._reranker, batch)]
        return results

    def _passage_scores(self, queries: Sequence[str]) -> Iterator[Float[np.ndarray, " passage"]]:
        """Streams each query's score for every passage. It is minus infinity where a passage is no hit at all."""
        if self._dense and self._bm25:
            return map(_fuse, self._dense.scores(queries), self._bm25.scores(queries))
        if self._bm25:
            return map(_only_matches, self._bm25.scores(queries))
        assert self._dense
        return self._dense.scores(queries)

    def _best_hits(self, scores: Float[np.ndarray, " passage"], count: int) -> list[Hit]:
        passages = self._passages
        hits = []
        for document in top_k_indices(passages.document_scores(scores), count).tolist():
            passage = passages.best_passage(document, scores)
            start, end = passages.spans[passage].tolist()
            hits.append(
                Hit(passages.document_ids[document], float(scores[passage]), passages.texts[passage], start, end)
            )
        return hits


def check_count(field: str, value: int) -> None:
    """Raises a `UserError` unless a number of hits is a positive whole number."""
    require(isinstance(value, int | np.integer) and value > 0, f"`{field}={value!r}` must be a whole number from 1 up.")


def _loaded(model: Model | str | Path, field: str, dtype: DTypeName) -> Model:
    if isinstance(model, Model):
        return model
    require(isinstance(model, str | Path), f"`{field}` takes a Model or its name, not {model!r:.60}.")
    return load_model(str(model), field, dtype)


def _as_documents(documents: Any) -> Iterator[Document]:
    """Streams the documents, in whichever of its forms `Searcher` was given them."""
    if isinstance(documents, str | Path):
        reading = ReadingContext()
        yield from read_collection(str(documents), DEFAULT_OPTIONS, reading)
        reading.warn()
        return
    if isinstance(documents, Mapping):
        documents = documents.items()
    elif not isinstance(documents, Iterator):
        documents = input_rows(documents, ["text"])
    for index, document in enumerate(documents):
        match document:
            case str(text):
                yield Document(str(index), text)
            case {"text": str(text)}:
                yield Document(str(document.get("id", index)), text)
            case (document_id, str(text)):
                yield Document(str(document_id), text)
            case _:
                raise UserError(f"Document {index} is {document!r:.80}, not a string or a pair of an id and a string.")


def _only_matches(bm25_scores: np.ndarray) -> np.ndarray:
    return np.where(bm25_scores > 0, bm25_scores, -np.inf)


def _fuse(dense_scores: np.ndarray, bm25_scores: np.ndarray) -> np.ndarray:
    """Returns the sum of both scores, each scaled to run from 0 to 1 over all the passages."""
    if np.isneginf(dense_scores).all():  # The query has no vector, so only its words can find a passage.
        return np.where(bm25_scores > 0, _min_max_scale(bm25_scores), -np.inf)
    return _min_max_scale(dense_scores) + _min_max_scale(bm25_scores)


def _min_max_scale(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.min()) / (np.ptp(scores) or 1)


def _rerank(reranker: Model, queries_and_hits: Sequence[tuple[str, list[Hit]]]) -> Iterator[list[Hit]]:
    """Yields each query's hits with the reranker's scores, best first. Equal ones keep their order."""
    pairs = [(query, hit.text) for query, hits in queries_and_hits for hit in hits]
    all_scores = iter(score_pairs(reranker, pairs).tolist())
    for _, hits in queries_and_hits:
        scores = islice(all_scores, len(hits))
        rescored = [hit._replace(score=score) for hit, score in zip(hits, scores, strict=True)]
        yield sorted(rescored, key=lambda hit: -hit.score)
