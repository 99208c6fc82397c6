"""ELMo's objective: predicting the next word, and the one before, with the LSTMs' state carried between batches."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from lmjax.common import randomness
from lmjax.common.arrays import Array, Batch, LossTerms, Params
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.batching.elmo_batches import ElmoBatcher, SpelledText
from lmjax.data.corpus.token_stream import sample_counts
from lmjax.models.elmo import DIRECTIONS, Carry, Elmo
from lmjax.models.sampled_softmax import WordSoftmax
from lmjax.models.weights import ParameterSpec
from lmjax.nn.dropout import dropout, fold_in, split_keys
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.nn.losses import weighted_sum
from lmjax.nn.module import with_execution
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID, SPECIAL_TOKEN_IDS, UNKNOWN_ID
from lmjax.training.config import TrainConfig
from lmjax.training.forward import ShardedForward, mean_losses
from lmjax.training.objective import GradientObjective

_EVAL_LANES = 32


@settings
class BidirectionalLMConfig:
    """What ELMo is pretrained to predict."""

    samples: int = 8192
    """Words that each step's targets are told from. With the whole vocabulary, the softmax is exact."""

    def __post_init__(self) -> None:
        require(self.samples > 1, f"`objective.samples` must be 2 or more, not {self.samples}.")


class BothWays(nn.Module):
    """The loss of each target in a batch from `Lanes`, and the states after it."""

    encoder: Elmo
    parts: int = 1
    """Runs of rows that each list their own distinct words: one for each device, which then needs no other's."""

    @nn.compact
    def __call__(self, batch: Batch, carry: Carry, samples: int = 0, keys: Array | None = None) -> tuple[Array, Carry]:
        c, parts, execution = self.encoder.config, self.parts, self.encoder.execution
        rows = {name: batch[name] for name in ("short", "long", "words", "joined")}, carry, keys
        if parts == 1:
            top, carry = _read(self.encoder, *rows)
        else:
            encoder, weights = self.encoder.unbind()
            each = jax.vmap(partial(nn.apply(_read, encoder), execution.replicate(weights)))
            top, carry = each(*jax.tree.map(lambda x: execution.shard_batch(x.reshape(parts, -1, *x.shape[1:])), rows))
            carry = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), carry)
        softmax = WordSoftmax(
            self.encoder.vocab_size, c.projection, self.encoder.dtype, execution=execution, name="softmax"
        )
        targets = batch["targets"].reshape(parts, -1, *batch["targets"].shape[1:]).swapaxes(1, 3)
        x, flat = execution.shard_batch(top.reshape(-1, c.projection)), targets.reshape(-1)
        losses = softmax.sampled(x, flat, samples, batch["draw"].max()) if samples else softmax(x, flat)
        return losses.reshape(targets.shape).swapaxes(1, 3).reshape(batch["targets"].shape), carry


def _read(encoder: Elmo, batch: Batch, carry: Carry, keys: Array | None) -> tuple[Array, Carry]:
    """The top layer, `[token, way, row, projection]`."""
    c, joined = encoder.config, batch["joined"].T
    vectors = encoder.characters(batch["short"], batch["long"]).reshape(-1, c.projection)[batch["words"].T]
    layers, carry = encoder.run_lstms((vectors[:, 0], vectors[:, 1]), (joined[:, 0], joined[:, 1]), carry, keys)
    top = jnp.stack(layers[-1], axis=1)
    return dropout(
        top,
        c.dropout,
        None if keys is None else split_keys(split_keys(fold_in(keys, "softmax"), 2), len(top)).T,
        encoder.execution,
    ), carry


class BidirectionalLM(GradientObjective):
    def __init__(
        self,
        config: BidirectionalLMConfig,
        encoder: Elmo,
        texts: tuple[SpelledText, SpelledText],
        length: int,
        train: TrainConfig,
        given: Params,
        devices: int = 1,
    ) -> None:
        """`texts` are the one to learn from and the one to score."""
        self.config, self.seed, self.given, (text, self.held_out) = config, train.seed, given, texts
        starts = np.arange(train.batch) * len(text) // train.batch + int(randomness.uniform(train.seed)[0] * len(text))
        self.lanes = ElmoBatcher(text, starts, length, train.accumulation * devices)
        self.steps_per_epoch = len(text) / (train.batch * length)
        self.module, self._devices = BothWays(encoder), devices
        self.parameter_spec = ParameterSpec(self.module, self.lanes.batch(0), self.initial_carry())
        self.shapes, self.roles = self.parameter_spec.shapes, self.parameter_spec.roles
        self.loss_weights = {"language_model": 2.0}  # the term is the two directions' mean, and the loss is their sum
        self.learning_rate_scales: dict[str, float] = {}
        self._held_out_terms = ShardedForward(self._score)

    def init(self) -> Params:
        """A fresh softmax starts as the corpus's word frequencies."""
        params, text = self.parameter_spec.initialize(self.seed, self.given), self.lanes.text
        if "softmax" not in self.given:
            seen = sample_counts(text.ids, len(text.targets))
            counts = 1 + np.bincount(text.targets, seen, self.module.encoder.vocab_size)
            counts[[SPECIAL_TOKEN_IDS.cls, SPECIAL_TOKEN_IDS.sep]] = counts[
                [SPECIAL_TOKEN_IDS.cls, SPECIAL_TOKEN_IDS.sep]
            ].mean()
            params["softmax"]["bias"] = np.log(counts / counts.sum()).astype(np.float32)
        return params

    def initial_carry(self) -> Carry:
        return self.module.encoder.config.initial_carry(len(self.lanes.starts))

    def batch(self, step: int, progress: float) -> Batch:
        draw = randomness.bits(self.seed, "samples", step).astype(np.uint32)
        return self.lanes.batch(step) | {"draw": draw.repeat(len(self.lanes.starts))}

    def loss_and_carry(
        self,
        params: Params,
        batch: Batch,
        keys: Array | None,
        carry: Carry,
        execution: ExecutionConfig = DEFAULT_EXECUTION,
    ) -> tuple[LossTerms, Carry]:
        module = with_execution(self.module.clone(parts=self._devices), execution)
        outputs: Any = module.apply({"params": params}, batch, carry, self.config.samples, keys)
        return {"language_model": weighted_sum(outputs[0], batch["weights"])}, outputs[1]

    def evaluate(self, params: Params) -> dict[str, float]:
        """With the whole softmax. Each held-out word and sentence border is predicted once in each direction."""
        size, length = len(self.held_out), self.lanes.length
        steps = math.ceil(size / (_EVAL_LANES * length))
        lanes = replace(self.lanes, text=self.held_out, starts=np.arange(_EVAL_LANES) * steps * length, num_shards=1)
        carry, parts = self.module.encoder.config.initial_carry(_EVAL_LANES), []
        for step in range(steps):
            batch, moves = lanes.batch(step), step * length + np.arange(length)
            # Where the lanes overrun the ring, what they would meet a second time is left out.
            batch["weights"] *= lanes.starts[:, None, None] + np.stack([moves, steps * length - 1 - moves]) < size
            terms, carry = self._held_out_terms(params, (batch, carry))
            carry = {name: state[:_EVAL_LANES] for name, state in carry.items()}
            parts.append(terms)
        losses = mean_losses(parts)
        words = self.held_out.targets[self.held_out.ids]
        unknown = int((words == UNKNOWN_ID).sum())
        return {
            "eval_loss": (losses["forward"] + losses["backward"]) / 2,
            **{f"{way}_perplexity": float(np.exp(losses[way])) for way in DIRECTIONS},
            "unknown_share": unknown / max(unknown + int((words >= FIRST_WORD_ID).sum()), 1),
        }

    def selection_metric(self, scores: Mapping[str, float]) -> float:
        return -scores["eval_loss"]

    def _score(
        self, params: Params, inputs: tuple[Batch, Carry], execution: ExecutionConfig
    ) -> tuple[LossTerms, Carry]:
        outputs: Any = with_execution(self.module, execution).apply({"params": params}, *inputs)
        terms = {
            name: weighted_sum(outputs[0][:, way], inputs[0]["weights"][:, way]) for way, name in enumerate(DIRECTIONS)
        }
        return terms, outputs[1]
