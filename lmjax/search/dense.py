"""Scores passages by the similarity of their vectors to a query's."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import batched
from lmjax.inference.model import Model, backend_of
from lmjax.io.temporary_lists import VectorList
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.models.static_config import StaticEmbedderConfig
from lmjax.search.nearest import normalize, queries_per_pass, similarities_in_blocks
from lmjax.search.passages import Passages
from lmjax.search.splitting import PassageSplitter
from lmjax.search.vector_cache import VectorCache

_MAX_PASSAGE_TOKENS = 512
"""A model may read more, but one vector says less about each part of a longer text, and a hit should be short."""
_QUERIES_PER_BATCH = 4096


class RetrievalModel:
    """A model with the prompts, the length and the similarity function that it was trained to search with."""

    def __init__(self, model: Model, dimensions: int | None) -> None:
        self.model = model
        self.config = model.description.embedding or EmbedderConfig(max_length=model.tokenizer.model_max_length)
        embedder = backend_of(model).embedder(self.config)
        self._plan = embedder.plan(prompt_name=self.config.document_prompt_name, dimensions=dimensions)
        self._dimensions = dimensions
        self.width = embedder.width(self._plan)

    def splitter(self, cache: bool) -> PassageSplitter:
        """Returns the splitter whose passages the model reads whole."""
        encoder = self.model.config
        max_length = min(self.config.max_length or encoder.max_length, encoder.max_length)
        max_characters = None
        if isinstance(encoder, StaticEmbedderConfig):
            max_characters = encoder.characters_per_token * max_length
        max_length = min(max_length, _MAX_PASSAGE_TOKENS)
        return PassageSplitter(self.model.tokenizer, max_length, self._plan.prompt, cache, max_characters)

    def embed_queries(self, queries: Sequence[str]) -> Float[np.ndarray, "query width"]:
        return self.model.embed(queries, prompt_name=self.config.query_prompt_name, dimensions=self._dimensions)

    def shorten(self, vectors: Float[np.ndarray, "text full_width"]) -> Float[np.ndarray, "text width"]:
        """Cuts full vectors to `width`, as the model itself would."""
        vectors = vectors[:, : self.width]
        if self._plan.normalize_truncated:
            return normalize(vectors)
        return vectors


class DenseScorer:
    """Holds the passages' vectors on disk. Equal passages share one vector, and so get exactly the same score."""

    def __init__(self, model: RetrievalModel, passages: Passages, cache: bool) -> None:
        self._model = model
        keys, first_passages, self._vector_of_passage = np.unique(passages.keys, return_index=True, return_inverse=True)
        self._vectors = VectorList(len(keys), model.width)
        vector_cache = VectorCache(model.model, model.config.document_prompt_name, cache)
        for indices, vectors in vector_cache.vectors(keys, lambda index: passages.texts[first_passages[index]]):
            for index, vector in zip(indices, model.shorten(vectors), strict=True):
                self._vectors[index] = vector

    def scores(self, queries: Sequence[str]) -> Iterator[Float[np.ndarray, " passage"]]:
        """Streams each query's scores. They are minus infinity for a query without a vector, such as an empty one."""
        num_vectors = len(self._vectors)
        similarity = self._model.config.similarity_function
        for batch in batched(queries, min(queries_per_pass(num_vectors), _QUERIES_PER_BATCH)):
            query_vectors = self._model.embed_queries(batch)
            scores = similarities_in_blocks(query_vectors, self._vectors.blocks(), num_vectors, similarity)
            scores[~query_vectors.any(axis=1)] = -np.inf
            yield from (row[self._vector_of_passage] for row in scores)
            del scores  # Otherwise two batches' scores would be in memory at once.
