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
    """embedding, rerank: whether numeric labels are scores, or 0 is entailment, 1 neutral and 2 contradiction."""
    judgements: str | None = None
    """embedding, rerank: the file that says which of the documents in `data` are relevant to each query."""
    queries: str | None = None
    """embedding, rerank: the file of the queries' ids and texts; by default the one in `data`, or `judgements`."""
    id: str | None = None
    """embedding, rerank: the column of the documents' ids; by default one named like "id", or rows are numbered."""
    unpaired: bool = False
    """embedding, rerank: `data` is a collection of documents, from which the queries are made."""
    hard_negatives: int | None = None
    """embedding, rerank: the negatives to mine for each query; by default 1 if the data has none, and 3 for rerank."""
    margin: float = 0.05
    """embedding, rerank: a mined negative scores at most (1 - margin) times the query's best positive."""
    retriever: str | None = None
    """embedding, rerank: what finds negatives; by default the model if it is an embedder with labels, else bm25."""
    max_documents: int | None = None
    """embedding, rerank: the documents to mine, or passages to make queries from; by default a few minutes' worth."""
    teacher: str | None = None
    """With `unpaired`: a cross-encoder that ranks the passages for each made query, in place of BM25."""
    token_learning_rate: float | None = None
    """embedding, rerank: the token embeddings' own peak rate; by default the encoder's, or higher with `unpaired`."""
    dimensions: tuple[int, ...] | None = None
    """embedding: the sizes to which a vector may be cut (Matryoshka training); by default 256, 128 and 64."""
