"""Trains an embedder, which scores a pair by the cosine of two vectors that it computes separately."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from lmjax.common.arrays import Array, Batch, DTypeName, Inputs, Params
from lmjax.common.errors import require
from lmjax.finetuning.similarity.data import distinct
from lmjax.finetuning.similarity.examples import Example, TrainingExamples
from lmjax.finetuning.similarity.held_out import HeldOut
from lmjax.finetuning.similarity.losses import Scores
from lmjax.finetuning.similarity.objective import SimilarityObjective
from lmjax.finetuning.similarity.plan import COSINE_SCALE, SimilarityPlan
from lmjax.inference.jax_embedder import JaxEmbedder
from lmjax.inference.model import Model
from lmjax.inference.texts import tokenize_texts
from lmjax.models.sentence_embedding import EmbeddingLayers, l2_normalize
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import ExecutionConfig
from lmjax.tokenizers.encoding import TokenSequence

_MATRYOSHKA_SHARE = 0.25
"""The share of the loss that the shortened vectors have together."""


def initial_embedder(plan: SimilarityPlan, source: Model, dtype: DTypeName) -> Model:
    """Returns the planned embedder with the source model's weights, or with fresh ones for `scratch`."""
    weights = {}
    for part, spec in _parameter_specs(plan).items():
        if plan.config.scratch:
            weights[part] = spec.initialize(plan.config.train.seed, {})
        else:
            weights[part] = source.weights[part]
    return Model(plan.description, source.tokenizer, weights, dtype)


def _parameter_specs(plan: SimilarityPlan) -> dict[str, ParameterSpec]:
    """Returns the parameters of the encoder, and those of the layers after its pooling if it has any."""
    description = plan.description
    specs = {"encoder": ParameterSpec(description.build_encoder("float32"), Inputs.blank(length=4))}
    embedding = description.embedding
    if embedding and embedding.has_weights:
        pooled_width = embedding.widths(description.config.width)[0]
        specs["embedding"] = ParameterSpec(EmbeddingLayers(embedding), jnp.zeros((1, pooled_width)))
    return specs


class EmbedderObjective(SimilarityObjective):
    """Compares each query with every document of the batch. Each input is a text after its prompt."""

    def __init__(self, plan: SimilarityPlan, start: Model, training: TrainingExamples, held_out: HeldOut) -> None:
        embedding = start.description.embedding
        assert embedding is not None
        embedder = JaxEmbedder(start.module, start.tokenizer, embedding)
        self._query_steps = embedder.plan()
        self._document_steps = embedder.plan()
        if not plan.is_symmetric:
            self._query_steps = embedder.plan(prompt_name=embedding.query_prompt_name)
            self._document_steps = embedder.plan(prompt_name=embedding.document_prompt_name)
        require(
            self._query_steps.skipped_tokens == self._document_steps.skipped_tokens,
            "This model leaves its prompts out of its pooling, and those for queries and documents differ in length."
            " lmjax cannot train such a model on queries and documents.",
        )
        self._max_length = plan.max_length
        roles = {part: spec.roles for part, spec in _parameter_specs(plan).items()}
        super().__init__(plan, start, roles, training, held_out)
        vocab_size = self.trained_weights.subset_size or start.description.vocab_size
        self._embedder = JaxEmbedder(start.module.clone(vocab_size=vocab_size), start.tokenizer, embedding)

    def inputs_of(self, example: Example) -> Iterator[Hashable]:
        yield from (self._query_steps.prompt + query for query in example.queries)
        yield from (self._document_steps.prompt + document for document in example.documents)

    def tokenize(self, inputs: Sequence[str]) -> list[TokenSequence]:
        return tokenize_texts(self.start.tokenizer, inputs, self._max_length)

    def comparisons(self, examples: Sequence[Example], output_indices: Mapping[Any, int]) -> Batch:
        queries = [query for example in examples for query in example.queries]
        documents = distinct([document for example in examples for document in example.documents])
        max_documents = self.config.train.batch * self.documents_per_example
        targets = np.full((self.max_queries, max_documents), np.nan, np.float32)
        if self.training.known_matches:  # A 0 marks a negative, and a NaN a cell that the loss leaves out.
            is_match = self.training.known_matches.mask(queries, documents)
            targets[: len(queries), : len(documents)] = np.where(is_match, np.nan, 0)

        # Each example's own documents get its targets, which include its positive.
        columns = {document: column for column, document in enumerate(documents)}
        first_row = 0
        for example in examples:
            rows = slice(first_row, first_row + len(example.queries))
            targets[rows, [columns[document] for document in example.documents]] = example.targets
            first_row = rows.stop

        query_indices = np.zeros(self.max_queries, np.int32)
        query_indices[: len(queries)] = [output_indices[self._query_steps.prompt + query] for query in queries]
        document_indices = np.zeros(max_documents, np.int32)
        document_indices[: len(documents)] = [output_indices[self._document_steps.prompt + text] for text in documents]
        return {"queries": query_indices, "documents": document_indices, "targets": targets}

    def encode(self, params: Params, batch: Batch, dropout_keys: Array | None, execution: ExecutionConfig) -> Array:
        weights = self.trained_weights.for_forward_pass(params)
        max_segments = batch["slots"].shape[1]
        # The prompts are in the tokens already, so the steps that remain are the same for queries and documents.
        return self._embedder.embed_rows(
            weights, batch["inputs"], execution, self._query_steps, dropout_keys, max_segments
        )

    def logits(self, outputs: Array, batch: Batch) -> list[tuple[float, Scores]]:
        """Returns the scaled cosines of the whole vectors, and of each of their shortened forms (Matryoshka)."""
        num_columns = batch["targets"].shape[1]
        queries = outputs[batch["queries"]]
        documents = outputs[batch["documents"][:num_columns]]  # The trainer may have padded the list.

        def cosines(size: int) -> Scores:
            products = jnp.dot(
                l2_normalize(queries[:, :size]), l2_normalize(documents[:, :size]).T, precision="highest"
            )
            return COSINE_SCALE * products

        width = outputs.shape[-1]
        sizes = self.config.dimensions
        if not sizes:
            return [(1.0, cosines(width))]
        shortened = [(_MATRYOSHKA_SHARE / len(sizes), cosines(size)) for size in sizes]
        return [(1 - _MATRYOSHKA_SHARE, cosines(width)), *shortened]
