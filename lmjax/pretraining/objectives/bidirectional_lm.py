"""ELMo's objective: predicting the next word and the previous word, with the LSTMs' state carried between batches."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, UInt32

from lmjax.common import randomness
from lmjax.common.arrays import Array, Batch, LossTerms, Params
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.batching.elmo_batches import ElmoBatcher, SpelledText
from lmjax.data.corpus.token_stream import sample_counts
from lmjax.models.elmo import Elmo
from lmjax.models.elmo_config import DIRECTIONS, Carry, ElmoConfig
from lmjax.models.sampled_softmax import WordSoftmax
from lmjax.models.weights import ParameterSpec
from lmjax.nn.dropout import dropout, fold_in, split_keys
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.nn.losses import weighted_sum
from lmjax.nn.module import with_execution
from lmjax.pretraining.data_config import DataConfig
from lmjax.pretraining.objectives.objective_config import ObjectiveConfig
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID, SPECIAL_TOKEN_IDS, UNKNOWN_ID, VocabularyConfig
from lmjax.training.config import TrainConfig
from lmjax.training.forward import ShardedForward, mean_losses
from lmjax.training.objective import GradientObjective

_EVAL_ROWS = 32


@settings
class BidirectionalLMConfig(ObjectiveConfig):
    """What ELMo is pretrained to predict."""

    SECTION_TYPES: ClassVar[dict[str, type]] = {"data": DataConfig, "tokenizer": VocabularyConfig, "model": ElmoConfig}

    samples: int = 8192
    """How many words the sampled softmax draws in each step. With the whole vocabulary, the softmax is exact."""

    def __post_init__(self) -> None:
        require(self.samples > 1, f"`objective.samples` must be 2 or more, not {self.samples}.")


class ElmoWithSoftmax(nn.Module):
    """ELMo's encoder under the softmax that predicts words."""

    encoder: Elmo
    num_shards: int = 1
    """The runs of rows that each spell their own words. With one for each device, no device needs another's words."""

    @nn.compact
    def __call__(
        self, batch: Batch, carry: Carry, num_samples: int = 0, dropout_keys: UInt32[Array, " row"] | None = None
    ) -> tuple[Float[Array, "row direction token"], Carry]:
        """Returns the loss of each target in an `ElmoBatcher`'s batch, and the LSTMs' states after it.

        With `num_samples` the softmax is sampled, and otherwise exact.
        """
        encoder = self.encoder
        width = encoder.config.projection
        top_layer, carry = self._encode_shards(batch, carry, dropout_keys)
        vectors = encoder.execution.shard_batch(top_layer.reshape(-1, width))

        # The targets are put in the vectors' order, `[shard, token, direction, row]`, and the losses are put back.
        batch_shape = batch["targets"].shape
        targets = batch["targets"].reshape(self.num_shards, -1, *batch_shape[1:]).swapaxes(1, 3)
        softmax = WordSoftmax(encoder.vocab_size, width, encoder.dtype, execution=encoder.execution, name="softmax")
        if num_samples:
            losses = softmax.sampled(vectors, targets.reshape(-1), num_samples, batch["softmax_key"].max())
        else:
            losses = softmax(vectors, targets.reshape(-1))
        return losses.reshape(targets.shape).swapaxes(1, 3).reshape(batch_shape), carry

    @nn.nowrap
    def _encode_shards(self, batch: Batch, carry: Carry, dropout_keys: Array | None) -> tuple[Array, Carry]:
        inputs = {name: batch[name] for name in ("short", "long", "words", "joined")}
        if self.num_shards == 1:
            return _encode(self.encoder, inputs, carry, dropout_keys)

        execution = self.encoder.execution

        def split_into_shards(x: Array) -> Array:
            return execution.shard_batch(x.reshape(self.num_shards, -1, *x.shape[1:]))

        encoder, variables = self.encoder.unbind()
        encode_shard = partial(nn.apply(_encode, encoder), execution.replicate(variables))
        top_layer, carry = jax.vmap(encode_shard)(*jax.tree.map(split_into_shards, (inputs, carry, dropout_keys)))
        return top_layer, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), carry)


def _encode(
    encoder: Elmo, inputs: Batch, carry: Carry, dropout_keys: Array | None
) -> tuple[Float[Array, "token direction row projection"], Carry]:
    """Returns the top LSTM layer after dropout, and the LSTMs' states."""
    config = encoder.config
    distinct_words = encoder.characters(inputs["short"], inputs["long"]).reshape(-1, config.projection)
    vectors = distinct_words[inputs["words"].T]  # [token, direction, row, projection]
    keeps_state = inputs["joined"].T
    layers, carry = encoder.run_lstms(
        (vectors[:, 0], vectors[:, 1]), (keeps_state[:, 0], keeps_state[:, 1]), carry, dropout_keys
    )
    top_layer = jnp.stack(layers[-1], axis=1)
    if dropout_keys is None:
        return top_layer, carry
    direction_keys = split_keys(fold_in(dropout_keys, "softmax"), len(DIRECTIONS))
    token_keys = split_keys(direction_keys, len(top_layer)).T
    return dropout(top_layer, config.dropout, token_keys, encoder.execution), carry


class BidirectionalLM(GradientObjective):
    """Trains ELMo by truncated backpropagation through time (Peters et al. 2018).

    Each row of a batch goes on for `length` words from where the same row of the previous batch stopped.
    """

    def __init__(
        self,
        config: BidirectionalLMConfig,
        encoder: Elmo,
        *,
        text: SpelledText,
        held_out: SpelledText,
        length: int,
        train: TrainConfig,
        init_weights: Params,
        devices: int,
    ) -> None:
        self.config = config
        self.held_out = held_out
        self.seed = train.seed
        self.init_weights = init_weights
        self._devices = devices
        self._num_rows = train.batch
        self.loss_weights = {"language_model": 2.0}  # The term is the directions' mean, and the loss is their sum.
        self.steps_per_epoch = len(text) / (self._num_rows * length)

        # The rows start evenly spaced around the text, from a random word.
        first_start = int(randomness.uniform(train.seed)[0] * len(text))
        starts = first_start + np.arange(self._num_rows) * len(text) // self._num_rows
        self.batcher = ElmoBatcher(text, starts, length, num_shards=train.accumulation * devices)

        self.module = ElmoWithSoftmax(encoder)
        self.parameter_spec = ParameterSpec(self.module, self.batcher.batch(0), self.initial_carry())
        self.shapes = self.parameter_spec.shapes
        self.roles = self.parameter_spec.roles
        self._compiled_eval_losses = ShardedForward(self._eval_losses)

    def init(self) -> Params:
        """Returns the weights to start from. A new softmax starts at the corpus's word frequencies."""
        params = self.parameter_spec.initialize(self.seed, self.init_weights)
        if "softmax" not in self.init_weights:
            text = self.batcher.text
            word_counts = sample_counts(text.ids, len(text.targets))
            counts = 1 + np.bincount(text.targets, word_counts, self.module.encoder.vocab_size)
            # A sentence boundary is predicted as [SEP] going forward, and as [CLS] going backward.
            boundary_ids = [SPECIAL_TOKEN_IDS.cls, SPECIAL_TOKEN_IDS.sep]
            counts[boundary_ids] = counts[boundary_ids].mean()
            params["softmax"]["bias"] = np.log(counts / counts.sum()).astype(np.float32)
        return params

    def final_weights(self, params: Params) -> Params:
        """Returns the weights that the saved model keeps, which are all of them."""
        return params

    def initial_carry(self) -> Carry:
        return self.module.encoder.config.initial_carry(self._num_rows)

    def batch(self, step: int, progress: float) -> Batch:
        # The whole batch shares one sample of the vocabulary. Each row has a copy of its key, so any device does.
        key = randomness.bits(self.seed, "samples", step).astype(np.uint32)
        return self.batcher.batch(step) | {"softmax_key": key.repeat(self._num_rows)}

    def loss_and_carry(
        self,
        params: Params,
        batch: Batch,
        dropout_keys: UInt32[Array, " row"] | None,
        carry: Carry,
        execution: ExecutionConfig = DEFAULT_EXECUTION,
    ) -> tuple[LossTerms, Carry]:
        module = with_execution(self.module.clone(num_shards=self._devices), execution)
        outputs: Any = module.apply({"params": params}, batch, carry, self.config.samples, dropout_keys)
        losses, carry = outputs
        return {"language_model": weighted_sum(losses, batch["weights"])}, carry

    def evaluate(self, params: Params) -> dict[str, float]:
        """Predicts each held-out word and sentence boundary once in each direction, with the exact softmax."""
        length = self.batcher.length
        num_steps = math.ceil(len(self.held_out) / (_EVAL_ROWS * length))
        words_per_row = num_steps * length
        starts = np.arange(_EVAL_ROWS) * words_per_row
        batcher = replace(self.batcher, text=self.held_out, starts=starts, num_shards=1)

        carry = self.module.encoder.config.initial_carry(_EVAL_ROWS)
        step_losses = []
        for step in range(num_steps):
            batch = batcher.batch(step)
            # The text is circular, and the last rows run past its end. What they read a second time is not scored.
            forward_offsets = step * length + np.arange(length)
            offsets = np.stack([forward_offsets, words_per_row - 1 - forward_offsets])
            batch["weights"] *= starts[:, None, None] + offsets < len(self.held_out)
            terms, carry = self._compiled_eval_losses(params, (batch, carry))
            carry = {name: state[:_EVAL_ROWS] for name, state in carry.items()}  # without the devices' padding
            step_losses.append(terms)

        losses = mean_losses(step_losses)
        return {
            "eval_loss": (losses["forward"] + losses["backward"]) / 2,
            "forward_perplexity": float(np.exp(losses["forward"])),
            "backward_perplexity": float(np.exp(losses["backward"])),
            "unknown_share": _unknown_share(self.held_out),
        }

    def _eval_losses(
        self, params: Params, batch_and_carry: tuple[Batch, Carry], execution: ExecutionConfig
    ) -> tuple[LossTerms, Carry]:
        batch, carry = batch_and_carry
        outputs: Any = with_execution(self.module, execution).apply({"params": params}, batch, carry)
        losses, carry = outputs
        terms = {name: weighted_sum(losses[:, i], batch["weights"][:, i]) for i, name in enumerate(DIRECTIONS)}
        return terms, carry


def _unknown_share(text: SpelledText) -> float:
    """Returns the share of the text's words that the softmax's vocabulary lacks."""
    targets = text.targets[text.ids]
    num_unknown = int((targets == UNKNOWN_ID).sum())
    num_known = int((targets >= FIRST_WORD_ID).sum())
    return num_unknown / max(num_unknown + num_known, 1)
