"""ELECTRA's objective: telling which tokens a small masked LM has replaced."""

import math
from typing import Any

import numpy as np
import optax
import scipy

from lmjax.common import randomness
from lmjax.common.arrays import Array, Batch, Inputs, LossTerms, Params
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.batching.pretraining_rows import Rows
from lmjax.models.pretraining_heads import ReplacedTokenModel
from lmjax.models.transformer import Transformer
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.nn.losses import cross_entropy, weighted_sum
from lmjax.nn.module import with_execution
from lmjax.pretraining.objectives.masking import Masker
from lmjax.pretraining.objectives.transformer_objective import EVAL_RATE, TokenizedCorpus, TransformerObjective


@settings
class ReplacedTokenConfig:
    """What the discriminator and its generator are pretrained to predict."""

    mask_rate: float = 0.15
    """The share of tokens that the generator fills in."""
    generator_share: float = 1 / 3
    """The generator's width as a share of the encoder's, rounded to whole heads."""
    detection_weight: float = 50.0
    """The weight of the discriminator's loss, beside 1 for the generator's."""

    def __post_init__(self) -> None:
        require(0 < self.mask_rate < 1, "`objective.mask_rate` must be between 0 and 1.")
        for name in ("generator_share", "detection_weight"):
            require(0 < getattr(self, name) < math.inf, f"`objective.{name}` must be positive.")


class ReplacedToken(TransformerObjective):
    training_only_parts = ("generator", "generator_head")

    def __init__(
        self, config: ReplacedTokenConfig, encoder: Transformer, corpus: TokenizedCorpus, seed: int, given: Params
    ) -> None:
        super().__init__(encoder, corpus, seed, given)
        self.module = ReplacedTokenModel(encoder.config, encoder.dtype, encoder.vocab_size, config.generator_share)
        columns = np.zeros((1, 1), np.int32)
        self.parameter_spec = ParameterSpec(self.module, Inputs.blank(), columns, columns, np.zeros(1, np.uint32))
        self.loss_weights = {"discriminator_loss": config.detection_weight, "generator_loss": 1.0}
        self._maskers = [Masker(corpus.tokenizer, rate, shares=(0.85, 0.0)) for rate in (config.mask_rate, EVAL_RATE)]

    def init(self) -> Params:
        """The generator starts as the corpus's frequencies, and the discriminator as the share that is masked."""
        params, rate = super().init(), self._maskers[0].rate
        params["generator_head"]["bias"] = self.log_frequencies
        if "discriminator" not in self.given:
            params["discriminator"]["score"]["bias"] = np.full(1, np.log(rate / (1 - rate)), np.float32)
        return params

    def examples(self, rows: Rows, keys: np.ndarray, held_out: bool) -> Batch:
        draws = randomness.bits(keys, "sample").astype(np.uint32)
        return self._maskers[held_out].batch(rows, keys) | {"original": rows.inputs.ids, "draws": draws}

    def loss(
        self, params: Params, batch: Batch, keys: Array | None, execution: ExecutionConfig = DEFAULT_EXECUTION
    ) -> LossTerms:
        """A sample that happens to be right counts as not replaced."""
        arguments = (batch[name] for name in ("inputs", "columns", "weights", "draws"))
        outputs: Any = with_execution(self.module, execution).apply({"params": params}, *arguments, keys)
        (guesses, ids, logits), real = outputs, batch["inputs"].segments > 0
        replaced = ids != batch["original"]
        return {
            "discriminator_loss": weighted_sum(optax.sigmoid_binary_cross_entropy(logits, replaced), real),
            "generator_loss": weighted_sum(cross_entropy(guesses, batch["targets"]), batch["weights"]),
            "replaced": weighted_sum(replaced.astype(float), real),
        }

    def score(self, params: Params, batch: Batch, execution: ExecutionConfig) -> LossTerms:
        terms = self.loss(params, batch, None, execution)
        return {
            "eval_loss": terms["discriminator_loss"],
            **{f"eval_{x}": terms[x] for x in ("generator_loss", "replaced")},
        }

    def evaluate(self, params: Params) -> dict[str, float]:
        """`constant_loss` is that of giving every token the same chance of being replaced."""
        scores = super().evaluate(params)
        share = scores.pop("eval_replaced")
        return scores | {"constant_loss": float(scipy.special.entr(share) + scipy.special.entr(1 - share))}
