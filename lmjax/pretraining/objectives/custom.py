"""`lmjax.CustomObjective`, the base class of a pretraining objective in a user's own file, and how one is trained."""

import inspect
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, UInt32, UInt64

from lmjax.common.arrays import Array, Batch, LossTerms, Params
from lmjax.common.errors import require
from lmjax.data.batching.pretraining_rows import Rows
from lmjax.io.cache import digest
from lmjax.models.transformer import Transformer
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.nn.losses import mask_by_weight, weighted_sum
from lmjax.nn.module import with_execution
from lmjax.pretraining.objectives.transformer_objective import (
    TokenizedCorpus,
    TransformerObjective,
    TransformerObjectiveConfig,
)
from lmjax.tokenizers.tokenizer import Tokenizer

_TRIAL_ROWS = 4
_ROUNDING_TOLERANCE = 0.02
"""The share by which losses may differ between two batch sizes through rounding alone."""


@dataclass(frozen=True)
class CustomObjective(TransformerObjectiveConfig):
    """An encoder's objective, as a frozen dataclass. Each of its fields is a setting in the `objective` section."""

    @abstractmethod
    def example(self, ids: np.ndarray, tokenizer: Tokenizer, random: np.random.Generator) -> Mapping[str, Any]:
        """Turns one row's token ids into arrays of fixed shapes. The encoder reads the one named "ids", if any."""

    @abstractmethod
    def head(self, vocab_size: int) -> nn.Module:
        """Returns a module that is called with the last layer, `[row, token, width]`, and the examples' arrays."""

    @abstractmethod
    def loss(self, outputs: Any, examples: Mapping[str, Array]) -> tuple[Array, Array]:
        """Returns losses `[row, ...]`, and their weights. Training lowers the weighted mean.

        A row's loss may depend on the other rows. It then sees the whole batch, on any number of devices, and
        `train.accumulation` is refused.
        """

    def build_objective(
        self, encoder: Transformer, corpus: TokenizedCorpus, seed: int, init_weights: Params
    ) -> "UserObjective":
        return UserObjective(self, encoder, corpus, seed, init_weights)

    def content_hashes(self) -> dict[str, str | None]:
        """Hashes the source of the user's methods and head, so that a run whose code has changed is not resumed."""
        sources = [type(self).__name__]
        for method in (self.example, self.head, self.loss, type(self.head(2)).__call__):
            with suppress(OSError, TypeError):  # What was typed at a prompt has no source.
                sources.append(inspect.getsource(method))
        return {"objective": digest(sources)}


class _EncoderWithHead(nn.Module):
    encoder: Transformer
    objective: nn.Module
    """The user's head. Checkpoints store its parameters under this name."""

    def __call__(self, batch: Batch, dropout_keys: Array | None = None) -> Any:
        hidden_states = self.encoder(batch["inputs"], dropout_keys)[-1]
        return self.objective(hidden_states, batch["examples"])


class UserObjective(TransformerObjective):
    """Trains an encoder by the examples, the head and the loss of a `CustomObjective`."""

    training_only_parts = ("objective",)

    def __init__(
        self, config: CustomObjective, encoder: Transformer, corpus: TokenizedCorpus, seed: int, init_weights: Params
    ) -> None:
        super().__init__(encoder, corpus, seed, init_weights)
        self.config = config
        self.loss_weights = {"custom": 1.0}
        self.module = _EncoderWithHead(encoder, config.head(encoder.vocab_size))
        self.parameter_spec = ParameterSpec(self.module, self.batch(0, 0.0, rows=np.arange(1)))
        self.couples_rows = self._loss_couples_rows()

    def make_examples(self, rows: Rows, keys: UInt64[np.ndarray, " row"], is_eval: bool) -> Batch:
        """Returns the encoder's "inputs", and under "examples" the user's arrays, stacked over the rows."""
        inputs = rows.inputs
        method = f"{type(self.config).__name__}.example"
        examples = [
            self.config.example(np.array(ids), self.corpus.tokenizer, np.random.default_rng(int(key)))
            for ids, key in zip(inputs.ids, keys, strict=True)
        ]
        stacked = _stack_examples(examples, method)

        ids = stacked.get("ids", inputs.ids)
        require(
            ids.shape == inputs.ids.shape,
            f'{method} must give as many "ids" as it gets, {inputs.ids.shape[1]}, and gave the shape {ids.shape[1:]}.',
        )
        vocab_size = self.encoder.vocab_size
        are_valid = ids.dtype.kind in "iu" and 0 <= ids.min() <= ids.max() < vocab_size
        require(are_valid, f'{method} must give "ids" that are whole numbers from 0 to {vocab_size - 1}.')
        return {"inputs": inputs._replace(ids=ids.astype(np.int32)), "examples": stacked}

    def loss(
        self,
        params: Params,
        batch: Batch,
        dropout_keys: UInt32[Array, " row"] | None,
        execution: ExecutionConfig = DEFAULT_EXECUTION,
    ) -> LossTerms:
        # Rows of zeros fill up a batch for the devices. The user's loss may be NaN on them, and so may its gradient.
        is_real_row = jnp.any(batch["inputs"].segments > 0, axis=1)
        outputs = with_execution(self.module, execution).apply({"params": params}, batch, dropout_keys)
        outputs = jax.tree.map(lambda output: _zero_padding_rows(output, is_real_row), outputs)
        losses, weights = self._user_loss(outputs, batch["examples"], num_rows=len(is_real_row))
        return {"custom": weighted_sum(mask_by_weight(losses, is_real_row), mask_by_weight(weights, is_real_row))}

    def eval_losses(self, params: Params, batch: Batch, execution: ExecutionConfig) -> LossTerms:
        return {"eval_loss": self.loss(params, batch, None, execution)["custom"]}

    def baseline_losses(self, batch: Batch) -> LossTerms:
        return {}

    def eval_size(self, available_rows: int) -> tuple[int, int]:
        """A loss that couples rows is scored on whole batches of the training size, whatever the devices."""
        if not self.couples_rows:
            return super().eval_size(available_rows)
        num_batches = max(available_rows // self.batch_size, 1)
        return num_batches * self.batch_size, self.batch_size

    def _user_loss(self, outputs: Any, examples: Mapping[str, Array], num_rows: int) -> tuple[Array, Array]:
        losses, weights = jnp.broadcast_arrays(*self.config.loss(outputs, examples))
        require(losses.shape[:1] == (num_rows,), f"{type(self.config).__name__}.loss must give losses for each row.")
        return losses, weights

    def _loss_couples_rows(self) -> bool:
        """Returns whether a row's loss changes with the batch's other rows, or with their number.

        The head and the loss are tried on a few real examples, with random hidden states and random weights.
        """
        rng = np.random.default_rng(0)
        rows = np.arange(_TRIAL_ROWS)
        batch = self.batch(0, 0.0, rows)
        hidden_states = rng.standard_normal((*batch["inputs"].ids.shape, self.encoder.config.width), np.float32)
        head_shapes = self.shapes.get("objective", {})
        head_params = jax.tree.map(lambda x: rng.normal(0, 0.1, x.shape).astype(x.dtype), head_shapes)

        @jax.jit
        def run_head(params: Params, hidden_states: Array, examples: Mapping[str, Array]) -> Array:
            outputs = self.config.head(self.encoder.vocab_size).apply({"params": params}, hidden_states, examples)
            return jnp.stack(self._user_loss(outputs, examples, len(hidden_states))).astype(jnp.float32)

        def losses_and_weights(chosen_rows: np.ndarray) -> np.ndarray:
            examples = {name: values[chosen_rows] for name, values in batch["examples"].items()}
            return np.asarray(run_head(head_params, hidden_states[chosen_rows], examples))

        among_others = losses_and_weights(rows)
        for row in rows:
            among_copies = losses_and_weights(np.full(_TRIAL_ROWS, row))
            if not np.allclose(among_others[:, row], among_copies[:, row], rtol=1e-5, atol=1e-7, equal_nan=True):
                return True

        # Another number of rows is another compiled program, which may round otherwise.
        losses = among_others[0]
        losses_in_double_batch = losses_and_weights(np.tile(rows, 2))[0, :_TRIAL_ROWS]
        change = np.nansum(np.abs(losses_in_double_batch - losses))
        return bool(change > _ROUNDING_TOLERANCE * np.nansum(np.abs(losses)))


def _stack_examples(examples: list[Mapping[str, Any]], method: str) -> dict[str, np.ndarray]:
    """Stacks each array over the examples, or raises a `UserError` that names the user's `method`."""
    first = examples[0]
    require(isinstance(first, Mapping), f"{method} must return a dict of arrays, not {first!r:.60}.")
    first_shapes = {name: np.shape(value) for name, value in first.items()}
    for example in examples[1:]:
        shapes = {name: np.shape(value) for name, value in example.items()}
        require(
            shapes == first_shapes,
            f"{method} gave the shapes {first_shapes} and then {shapes}. Pad them to fixed ones.",
        )
    return {name: np.stack([example[name] for example in examples]) for name in first}


def _zero_padding_rows(output: Array, is_real_row: Bool[Array, " row"]) -> Array:
    if jnp.shape(output)[:1] != is_real_row.shape:  # This output, such as a learned temperature, has no rows.
        return output
    return mask_by_weight(output, is_real_row)
