"""A pretraining objective from a user's own file."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from lmjax.common.arrays import Array, Batch, Inputs, LossTerms, Params
from lmjax.common.errors import require
from lmjax.data.batching.pretraining_rows import Rows
from lmjax.io.cache import digest
from lmjax.models.transformer import Transformer
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.nn.losses import mask_by_weight, weighted_sum
from lmjax.nn.module import with_execution
from lmjax.pretraining.objectives.transformer_objective import TokenizedCorpus, TransformerObjective
from lmjax.tokenizers.tokenizer import Tokenizer

_PROBED_ROWS = 4
_ROUNDING_SHARE = 0.02
"""The share by which losses may differ between two batch sizes through rounding alone."""


@dataclass(frozen=True)
class CustomObjective(ABC):
    """An encoder's objective, as a frozen dataclass. Each of its fields is a flag."""

    @abstractmethod
    def example(self, ids: np.ndarray, tokenizer: Tokenizer, random: np.random.Generator) -> Mapping[str, Any]:
        """From one row's token ids to arrays of fixed shapes. The encoder reads the one named `ids`, if any."""

    @abstractmethod
    def head(self, vocab_size: int) -> nn.Module:
        """A module that is called with the last layer's vectors, `[row, token, width]`, and the examples' arrays."""

    @abstractmethod
    def loss(self, outputs: Any, examples: Mapping[str, Array]) -> tuple[Array, Array]:
        """Losses `[row, ...]`, and their weights. Training lowers the weighted mean.

        A row's loss may depend on the other rows. It then sees the whole batch, on any number of devices, and
        `train.accumulation` is refused.
        """


class _Model(nn.Module):
    encoder: Transformer
    objective: nn.Module

    def __call__(self, batch: Batch, keys: Array | None = None) -> Any:
        return self.objective(self.encoder(batch["inputs"], keys)[-1], batch["examples"])


class UserObjective(TransformerObjective):
    training_only_parts = ("objective",)

    def __init__(
        self, config: CustomObjective, encoder: Transformer, corpus: TokenizedCorpus, seed: int, given: Params
    ) -> None:
        super().__init__(encoder, corpus, seed, given)
        self.config, self.module = config, _Model(encoder, config.head(encoder.vocab_size))
        self.parameter_spec = ParameterSpec(self.module, self.batch(0, 0.0, np.arange(1)))
        self.loss_weights = {"custom": 1.0}
        self.couples_rows = self._loss_couples_rows()

    def examples(self, rows: Rows, keys: np.ndarray, held_out: bool) -> Batch:
        inputs, name = rows.inputs, f"{type(self.config).__name__}.example"
        each = [
            self.config.example(np.array(ids), self.corpus.tokenizer, np.random.default_rng(int(key)))
            for ids, key in zip(inputs.ids, keys, strict=True)
        ]
        require(isinstance(each[0], Mapping), f"{name} must return a dict of arrays, not {each[0]!r:.60}.")
        shapes = [{key: np.shape(value) for key, value in example.items()} for example in each]
        other = next((x for x in shapes if x != shapes[0]), None)
        require(other is None, f"{name} gave the shapes {shapes[0]} and then {other}. Pad them to fixed ones.")
        examples = {key: np.stack([example[key] for example in each]) for key in each[0]}
        ids = examples.get("ids", inputs.ids)
        length, size = inputs.ids.shape[1], self.encoder.vocab_size
        require(
            ids.shape == inputs.ids.shape,
            f"{name} must give as many `ids` as it gets, {length}, and gave the shape {ids.shape[1:]}.",
        )
        are_ids = ids.dtype.kind in "iu" and 0 <= ids.min() <= ids.max() < size
        require(are_ids, f"{name} must give `ids` that are whole numbers from 0 to {size - 1}.")
        return {"inputs": inputs._replace(ids=ids.astype(np.int32)), "examples": examples}

    def loss(
        self, params: Params, batch: Batch, keys: Array | None, execution: ExecutionConfig = DEFAULT_EXECUTION
    ) -> LossTerms:
        real = _real_rows(batch["inputs"])
        outputs = jax.tree.map(
            lambda x: _without_padding(x, real),
            with_execution(self.module, execution).apply({"params": params}, batch, keys),
        )
        losses, weights = jnp.broadcast_arrays(*self.config.loss(outputs, batch["examples"]))
        require(losses.shape[:1] == real.shape, f"{type(self.config).__name__}.loss must give losses for each row.")
        return {"custom": weighted_sum(mask_by_weight(losses, real), mask_by_weight(weights, real))}

    def score(self, params: Params, batch: Batch, execution: ExecutionConfig) -> LossTerms:
        return {"eval_loss": self.loss(params, batch, None, execution)["custom"]}

    def baseline(self, batch: Batch) -> LossTerms:
        return {}

    def held_out_batches(self, available: int) -> tuple[int, int]:
        """A loss that couples rows is scored on whole batches of the training size, whatever the devices."""
        if not self.couples_rows:
            return super().held_out_batches(available)
        return max(available // self.batch_size, 1) * self.batch_size, self.batch_size

    def _loss_couples_rows(self) -> bool:
        """Whether a row's loss changes with the batch's other rows, or with their number.

        The head and the loss are tried on a few real examples, with random vectors and random weights.
        """
        random = np.random.default_rng(0)
        batch = self.batch(0, 0.0, np.arange(_PROBED_ROWS))
        vectors = random.standard_normal((*batch["inputs"].ids.shape, self.encoder.config.width), np.float32)
        params = jax.tree.map(
            lambda x: random.normal(0, 0.1, x.shape).astype(x.dtype), self.shapes.get("objective", {})
        )

        @jax.jit
        def losses_and_weights(params: Params, vectors: Array, examples: Mapping[str, Array]) -> Array:
            outputs = self.config.head(self.encoder.vocab_size).apply({"params": params}, vectors, examples)
            return jnp.stack(jnp.broadcast_arrays(*self.config.loss(outputs, examples))).astype(jnp.float32)

        def tried_on(rows: list[int]) -> np.ndarray:
            examples = {name: values[rows] for name, values in batch["examples"].items()}
            found = np.asarray(losses_and_weights(params, vectors[rows], examples))
            require(
                found.shape[1:2] == (len(rows),), f"{type(self.config).__name__}.loss must give losses for each row."
            )
            return found

        together = tried_on(list(range(_PROBED_ROWS)))
        for row in range(_PROBED_ROWS):
            among_copies = tried_on([row] * _PROBED_ROWS)
            if not np.allclose(together[:, row], among_copies[:, row], rtol=1e-5, atol=1e-7, equal_nan=True):
                return True
        # Another number of rows is another program, which may round otherwise.
        losses = together[0]
        losses_when_doubled = tried_on(2 * list(range(_PROBED_ROWS)))[0, :_PROBED_ROWS]
        change = np.nansum(np.abs(losses_when_doubled - losses))
        return bool(change > _ROUNDING_SHARE * np.nansum(np.abs(losses)))


def fingerprint_code(objective: CustomObjective) -> str:
    """Of its methods and its head's, so that a run whose code has changed is not taken for the same."""
    sources = [type(objective).__name__]
    for method in (objective.example, objective.head, objective.loss, type(objective.head(2)).__call__):
        with suppress(OSError, TypeError):  # what was typed at a prompt has no source
            sources.append(inspect.getsource(method))
    return digest(sources)


def _without_padding(output: Array, real: Array) -> Array:
    """A loss may be NaN on rows of zeros."""
    return mask_by_weight(output, real) if jnp.shape(output)[:1] == real.shape else output


def _real_rows(inputs: Inputs) -> Array:
    """Rows of zeros fill up a batch for the devices."""
    return jnp.any(inputs.segments > 0, axis=1)
