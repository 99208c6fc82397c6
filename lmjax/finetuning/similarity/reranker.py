"""Trains a reranker: a cross-encoder, which reads a query and a document together and gives one score."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from lmjax.common.arrays import Array, Batch, DTypeName, Params
from lmjax.finetuning.initial_model import build_initial_model
from lmjax.finetuning.similarity.examples import Example, TrainingExamples
from lmjax.finetuning.similarity.held_out import HeldOut
from lmjax.finetuning.similarity.losses import Scores
from lmjax.finetuning.similarity.objective import SimilarityObjective
from lmjax.finetuning.similarity.plan import SimilarityPlan
from lmjax.finetuning.source_model import SourceModel
from lmjax.inference.head_predictor import HeadPredictor
from lmjax.inference.model import Model
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.tasks.base import table_task
from lmjax.tokenizers.encoding import TokenSequence


def initial_reranker(plan: SimilarityPlan, source: SourceModel, training: TrainingExamples, dtype: DTypeName) -> Model:
    """Returns the planned cross-encoder. It keeps the source model's head if that gives one number for a pair."""
    assert plan.head_plan is not None
    # Word vectors take new words from these.
    pairs = (
        table_task.Example(pair)
        for example in training.examples
        for pair in product(example.queries, example.documents)
    )
    initial = build_initial_model(plan.head_plan, source, pairs)
    weights = initial.predictor(dtype).parameter_spec.initialize(plan.config.train.seed, initial.weights)
    return Model(replace(initial.description, embedding=None), initial.tokenizer, weights, dtype)


class RerankerObjective(SimilarityObjective):
    """Compares each query with its example's own documents. Each input is a query and a document."""

    def __init__(self, plan: SimilarityPlan, start: Model, training: TrainingExamples, held_out: HeldOut) -> None:
        self._predictor = HeadPredictor(start.description.task_head, start.module, start.tokenizer)
        super().__init__(plan, start, self._predictor.parameter_spec.roles, training, held_out)
        self._module = self._predictor.module
        if self.trained_weights.subset_size:
            self._module = self._predictor.with_vocab_size(self.trained_weights.subset_size).module

    def inputs_of(self, example: Example) -> Iterator[Hashable]:
        for (row, query), (column, document) in product(enumerate(example.queries), enumerate(example.documents)):
            if not np.isnan(example.targets[row, column]):
                yield query, document

    def tokenize(self, inputs: Sequence[tuple[str, str]]) -> list[TokenSequence]:
        chunks = self._predictor.featurize_chunks(map(table_task.Example, inputs))
        return [window.text for _, windows_by_pair in chunks for (window,) in windows_by_pair]

    def comparisons(self, examples: Sequence[Example], output_indices: Mapping[Any, int]) -> Batch:
        shape = (self.max_queries, self.documents_per_example)
        targets = np.full(shape, np.nan, np.float32)
        pair_indices = np.zeros(shape, np.int32)
        row = 0
        for example in examples:
            num_documents = len(example.documents)
            for query, query_targets in zip(example.queries, example.targets, strict=True):
                targets[row, :num_documents] = query_targets
                pair_indices[row, :num_documents] = [output_indices.get((query, text), 0) for text in example.documents]
                row += 1
        return {"pairs": pair_indices, "targets": targets}

    def encode(self, params: Params, batch: Batch, dropout_keys: Array | None, execution: ExecutionConfig) -> Array:
        variables = {"params": self.trained_weights.for_forward_pass(params)}
        max_segments = batch["slots"].shape[1]
        outputs: Any = with_execution(self._module, execution).apply(
            variables, batch["inputs"], max_segments, {}, dropout_keys, bool(self.config.freeze)
        )
        return outputs.segment["logits"][..., 0]

    def logits(self, outputs: Array, batch: Batch) -> list[tuple[float, Scores]]:
        return [(1.0, outputs[batch["pairs"]])]
