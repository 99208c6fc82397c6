"""An embedder's or a reranker's training as the trainer sees it. The two differ only in how they score a pair."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from lmjax.common.arrays import Array, Batch, LossTerms, Params
from lmjax.finetuning.objective import make_batcher
from lmjax.finetuning.similarity.examples import Example, TrainingExamples
from lmjax.finetuning.similarity.held_out import HeldOut, HeldOutEvaluation
from lmjax.finetuning.similarity.losses import Scores, cosent_loss, listwise_loss
from lmjax.finetuning.similarity.plan import SimilarityPlan
from lmjax.finetuning.trained_weights import TrainedWeights
from lmjax.inference.model import Model
from lmjax.models.encoders import merge_trained_weights
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.training.objective import ContrastiveObjective

_LOSSES = {"listwise": listwise_loss, "cosent": cosent_loss}


class SimilarityObjective(ContrastiveObjective):
    """Packs all that a batch's examples give the encoder into rows, and compares queries with documents.

    An input is what the encoder reads at once: a text for an embedder, and a query with a document for a reranker.
    Several inputs are packed into each row. Input number `slot` of a row has the output index `row * num_slots + slot`.
    """

    def __init__(
        self, plan: SimilarityPlan, start: Model, roles: Params, training: TrainingExamples, held_out: HeldOut
    ) -> None:
        """`start` is the model at the first step, and `roles` tells the optimizer each weight's kind."""
        config = plan.config
        self.start = start
        self.training = training
        self.config = config
        self.evaluation: HeldOutEvaluation | None = None
        """The newest evaluation."""
        self._held_out = held_out
        self._plan = plan

        text_numbers: dict[Hashable, int] = {}
        texts_by_example = []
        for example in training.examples:
            numbers = [text_numbers.setdefault(item, len(text_numbers)) for item in self.inputs_of(example)]
            texts_by_example.append(numbers)
        self._inputs = list(text_numbers)
        self.texts = self.tokenize(self._inputs)
        self._batcher = make_batcher(
            self.texts,
            start.config,
            config.train,
            jax.default_backend(),
            examples=texts_by_example,
            versions=training.versions,
        )
        self.max_queries = config.train.batch * max(len(example.queries) for example in training.examples)
        """The most queries in a batch."""
        self.documents_per_example = max(len(example.documents) for example in training.examples)

        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), start.weights)
        self.trained_weights = TrainedWeights(shapes, roles, config, (text.ids for text in self.texts))
        self.shapes = self.trained_weights.shapes
        self.roles = self.trained_weights.roles
        self.learning_rate_scales = self.trained_weights.learning_rate_scales
        self.steps_per_epoch = len(self._batcher)
        self.supports_remat = start.config.uses_attention
        self.loss_weights = {"task": 1.0}

    @abstractmethod
    def inputs_of(self, example: Example) -> Iterator[Hashable]:
        """Yields the inputs that the encoder must read for an example."""

    @abstractmethod
    def tokenize(self, inputs: Sequence[Any]) -> list[TokenSequence]:
        """Returns the tokens of each input."""

    @abstractmethod
    def comparisons(self, examples: Sequence[Example], output_indices: Mapping[Any, int]) -> Batch:
        """Returns a batch's "targets" `[query, document]`, and what `logits` needs to score each of those cells."""

    @abstractmethod
    def logits(self, outputs: Array, batch: Batch) -> list[tuple[float, Scores]]:
        """Scores the cells in one or more ways, each with its share of the loss. `outputs` is `[output index, ...]`."""

    def examples_at(self, step: int) -> list[Example]:
        """Returns the examples of a step's batch."""
        return [self.training.examples[number] for number in self._batcher.example_numbers(step)]

    def trained_model(self, params: Params) -> Model:
        """Returns the model with the trainer's parameters."""
        return self.start.with_weights(merge_trained_weights(params))

    def averaged_model(self, params: Params) -> Model:
        """Returns the model whose weights are a weighted average of the start's and the trainer's.

        It keeps most of the gain, and recovers much that was forgotten (Wortsman et al. 2022).
        """
        share = self._plan.trained_share
        trained_weights = self.trained_model(params).weights
        mean_weights = jax.tree.map(lambda old, new: old + share * (new - old), self.start.weights, trained_weights)
        return self.start.with_weights(mean_weights)

    def init(self) -> Params:
        return self.trained_weights.from_model(self.start.weights)

    def batch(self, step: int, progress: float) -> Batch:
        packed = self._batcher.batch(step)
        num_rows, _, num_slots = packed.shape
        output_indices = {self._inputs[text]: row * num_slots + slot for text, row, slot, _ in packed.text_locations()}
        comparisons = self.comparisons(self.examples_at(step), output_indices)
        inputs = self.trained_weights.renumber_tokens(packed.inputs())
        return comparisons | {
            "mask": ~np.isnan(comparisons["targets"]),
            "targets": np.nan_to_num(comparisons["targets"]),
            "inputs": inputs,
            # Only this array's shape is read. It tells a compiled step how many inputs a row can hold.
            "slots": np.zeros((num_rows, num_slots), bool),
            "tokens": (inputs.segments > 0).sum(axis=1, dtype=np.int32),
        }

    def compare(self, outputs: Array, batch: Batch) -> LossTerms:
        flat_outputs = outputs.reshape(-1, *outputs.shape[2:])
        total: Any = 0.0
        for share, logits in self.logits(flat_outputs, batch):
            loss, weight = _LOSSES[self.training.loss](logits, batch["targets"], batch["mask"])
            total += share * loss
        return {"task": (total, weight)}

    def evaluate(self, params: Params) -> dict[str, float]:
        if self._plan.must_average:
            self.evaluation = self._held_out.evaluate(self.averaged_model(params))
        else:
            self.evaluation = self._held_out.evaluate(self.trained_model(params))
        return self.evaluation.scores

    def selection_metric(self, scores: Mapping[str, float]) -> float:
        return scores[self._held_out.main_score]
