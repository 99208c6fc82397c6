"""Scores queries against all the training documents, to find hard negatives and to teach without labels."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from lmjax.data.formats.retrieval.collection import Document
from lmjax.inference.model import Model
from lmjax.search.bm25 import Bm25Scorer
from lmjax.search.dense import DenseScorer, RetrievalModel
from lmjax.search.passages import Passages
from lmjax.training import hosts


def may_cache_vectors() -> bool:
    """Several hosts embed texts together, so one of them must not skip that for vectors that it has on disk."""
    return not hosts.is_multi_host()


class Retriever:
    """An embedder's search, or BM25's if the model is None. No document may be empty."""

    def __init__(self, model: Model | None, documents: Sequence[str]) -> None:
        passages = Passages((Document(str(number), text) for number, text in enumerate(documents)), splitter=None)
        self._scorer: Bm25Scorer | DenseScorer
        if model is None:
            self._scorer = Bm25Scorer(passages, cache=False)
        else:
            self._scorer = DenseScorer(RetrievalModel(model, dimensions=None), passages, may_cache_vectors())

    def scores(self, queries: Sequence[str]) -> Iterator[Float[np.ndarray, " document"]]:
        """Streams each query's score for every document. A query that the model cannot embed gets zeros."""
        for scores in self._scorer.scores(queries):
            yield np.nan_to_num(scores, neginf=0)
