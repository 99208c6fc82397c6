"""The settings that only `task=embedding` and `task=rerank` read."""

from typing import Literal

from lmjax.config.settings import settings

SIMILARITY_TASKS = ("embedding", "rerank")


@settings
class SimilarityOptions:
    """What an embedder or a reranker learns from."""

    negative: str | None = None
    """embedding, rerank: the column of texts that do not match `text`; by default "negative", if there is one."""
    label_kind: Literal["score", "entailment"] | None = None
    """embedding, rerank: whether the labels 0, 1 and 2 are scores, or entailment, neutral and contradiction."""
    unpaired: bool = False
    """embedding, rerank: `data` is a collection of documents, from which the queries are made."""
    hard_negatives: int | None = None
    """embedding, rerank: the negatives to mine for each query; by default 1, or 3 for rerank, if the data has none."""
    margin: float = 0.05
    """embedding, rerank: a mined negative must score this share less than the query's positive, or it may be false."""
    retriever: str | None = None
    """embedding, rerank: the embedder, or bm25, that finds negatives; by default the model if it is one, else bm25."""
    max_documents: int | None = None
    """embedding, rerank: the most documents to mine or make queries from; by default some five minutes' worth."""
    teacher: str | None = None
    """With `unpaired`: a cross-encoder that scores the made queries, in place of the retriever and BM25 together."""
    dimensions: tuple[int, ...] | None = None
    """embedding: the sizes to which a vector may be cut (Matryoshka training); by default 256, 128 and 64."""
