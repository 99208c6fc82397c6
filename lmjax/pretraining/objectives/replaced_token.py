"""ELECTRA's objective: telling which tokens a small masked language model has replaced."""

import math
from typing import Any

import numpy as np
import optax
import scipy
from jaxtyping import UInt32, UInt64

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
from lmjax.pretraining.objectives.transformer_objective import (
    EVAL_MASK_RATE,
    TokenizedCorpus,
    TransformerObjective,
    TransformerObjectiveConfig,
)

_CORRUPTION: dict[str, Any] = {"mask_probability": 0.85, "random_probability": 0.0}


@settings
class ReplacedTokenConfig(TransformerObjectiveConfig):
    """What the discriminator and its generator are pretrained to predict."""

    mask_rate: float = 0.15
    """The share of tokens that the generator fills in."""
    generator_share: float = 1 / 3
    """The generator's width as a share of the encoder's, rounded to whole heads."""
    detection_weight: float = 50.0
    """The weight of the discriminator's loss, beside 1 for the generator's."""

    def __post_init__(self) -> None:
        require(0 < self.mask_rate < 1, "`objective.mask_rate` must be between 0 and 1.")
        require(0 < self.generator_share < math.inf, "`objective.generator_share` must be positive.")
        require(0 < self.detection_weight < math.inf, "`objective.detection_weight` must be positive.")

    def build_objective(
        self, encoder: Transformer, corpus: TokenizedCorpus, seed: int, init_weights: Params
    ) -> "ReplacedToken":
        return ReplacedToken(self, encoder, corpus, seed, init_weights)


class ReplacedToken(TransformerObjective):
    """Trains a generator to fill masks, and the encoder to detect the tokens that changed (Clark et al. 2020)."""

    training_only_parts = ("generator", "generator_head")

    def __init__(
        self,
        config: ReplacedTokenConfig,
        encoder: Transformer,
        corpus: TokenizedCorpus,
        seed: int,
        init_weights: Params,
    ) -> None:
        super().__init__(encoder, corpus, seed, init_weights)
        self.config = config
        self.loss_weights = {"discriminator_loss": config.detection_weight, "generator_loss": 1.0}
        self.module = ReplacedTokenModel(encoder.config, encoder.dtype, encoder.vocab_size, config.generator_share)
        dummy_columns = np.zeros((1, 1), np.int32)
        dummy_keys = np.zeros(1, np.uint32)
        self.parameter_spec = ParameterSpec(self.module, Inputs.blank(), dummy_columns, dummy_columns, dummy_keys)
        self._train_masker = Masker(corpus.tokenizer, config.mask_rate, **_CORRUPTION)
        self._eval_masker = Masker(corpus.tokenizer, EVAL_MASK_RATE, **_CORRUPTION)

    def init(self) -> Params:
        """Starts the generator at the corpus's token frequencies, and a new discriminator at the masking rate."""
        params = super().init()
        params["generator_head"]["bias"] = self.unigram_log_probs
        if "discriminator" not in self.init_weights:
            rate = self.config.mask_rate
            params["discriminator"]["score"]["bias"] = np.full(1, np.log(rate / (1 - rate)), np.float32)
        return params

    def make_examples(self, rows: Rows, keys: UInt64[np.ndarray, " row"], is_eval: bool) -> Batch:
        """Returns a masked LM's batch, with the "original_ids" and the keys by which the generator samples."""
        masker = self._eval_masker if is_eval else self._train_masker
        sampling_keys = randomness.bits(keys, "sample").astype(np.uint32)
        return masker.make_batch(rows, keys) | {"original_ids": rows.inputs.ids, "sampling_keys": sampling_keys}

    def loss(
        self,
        params: Params,
        batch: Batch,
        dropout_keys: UInt32[Array, " row"] | None,
        execution: ExecutionConfig = DEFAULT_EXECUTION,
    ) -> LossTerms:
        outputs: Any = with_execution(self.module, execution).apply(
            {"params": params},
            batch["inputs"],
            masked_columns=batch["columns"],
            column_weights=batch["weights"],
            sampling_keys=batch["sampling_keys"],
            dropout_keys=dropout_keys,
        )
        generator_logits, filled_ids, discriminator_logits = outputs
        is_replaced = filled_ids != batch["original_ids"]  # A sample that happens to be right is not a replacement.
        is_token = batch["inputs"].segments > 0
        discriminator_losses = optax.sigmoid_binary_cross_entropy(discriminator_logits, is_replaced)
        return {
            "discriminator_loss": weighted_sum(discriminator_losses, is_token),
            "generator_loss": weighted_sum(cross_entropy(generator_logits, batch["targets"]), batch["weights"]),
            "replaced": weighted_sum(is_replaced.astype(float), is_token),  # only logged
        }

    def eval_losses(self, params: Params, batch: Batch, execution: ExecutionConfig) -> LossTerms:
        terms = self.loss(params, batch, None, execution)
        return {
            "eval_loss": terms["discriminator_loss"],
            "eval_generator_loss": terms["generator_loss"],
            "eval_replaced": terms["replaced"],
        }

    def evaluate(self, params: Params) -> dict[str, float]:
        """Adds "constant_loss": that of a discriminator which gives every token the same probability."""
        scores = super().evaluate(params)
        replaced_share = scores.pop("eval_replaced")
        entropy = scipy.special.entr(replaced_share) + scipy.special.entr(1 - replaced_share)
        return scores | {"constant_loss": float(entropy)}
