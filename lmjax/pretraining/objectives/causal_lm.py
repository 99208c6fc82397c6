"""GPT's objective: predicting each next token."""

from typing import Any, ClassVar

import numpy as np
from jaxtyping import UInt32, UInt64

from lmjax.common.arrays import Array, Batch, Inputs, LossTerms, Params
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.batching.pretraining_rows import Rows
from lmjax.models.language_model import GenerativeLM
from lmjax.models.transformer import Transformer
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.nn.losses import cross_entropy, weighted_sum
from lmjax.nn.module import with_execution
from lmjax.pretraining.objectives.transformer_objective import (
    Architecture,
    TokenizedCorpus,
    TransformerObjective,
    TransformerObjectiveConfig,
)
from lmjax.tokenizers.special_tokens import Template


@settings
class CausalLMConfig(TransformerObjectiveConfig):
    """What a causal model is pretrained to predict."""

    ARCHITECTURE: ClassVar[Architecture] = Architecture.CAUSAL

    label_smoothing: float = 0.0
    """The share of each target that is spread over the vocabulary."""

    def __post_init__(self) -> None:
        require(0 <= self.label_smoothing < 1, "`objective.label_smoothing` must be from 0 to under 1.")

    def build_objective(
        self, encoder: Transformer, corpus: TokenizedCorpus, seed: int, init_weights: Params
    ) -> "CausalLM":
        return CausalLM(self, encoder, corpus, seed, init_weights)


class CausalLM(TransformerObjective):
    """Trains a causal transformer to predict each token from those before it (Radford et al. 2018)."""

    def __init__(
        self, config: CausalLMConfig, encoder: Transformer, corpus: TokenizedCorpus, seed: int, init_weights: Params
    ) -> None:
        super().__init__(encoder, corpus, seed, init_weights)
        self.config = config
        self.loss_weights = {"causal_lm": 1.0}
        self.module = GenerativeLM(encoder.config, encoder.dtype, encoder.vocab_size)
        self.parameter_spec = ParameterSpec(self.module, Inputs.blank())

    @property
    def template(self) -> Template:
        """Each segment is its text and then [SEP], which serves as the end-of-text token."""
        return Template(opening=0, between=0, closing=1)

    def make_examples(self, rows: Rows, keys: UInt64[np.ndarray, " row"], is_eval: bool) -> Batch:
        """Returns the "inputs", the next token after each as "targets", and "weights" that are 1 where that counts."""
        inputs = rows.inputs
        targets = np.roll(inputs.ids, -1, axis=1)
        has_target = (inputs.segments > 0) & (np.roll(inputs.segments, -1, axis=1) == inputs.segments)
        has_target[:, -1] = False

        # A segment also ends where the row cuts a document off. Only a document's true end is learned, and no end
        # is scored in evaluation.
        is_scored = targets != self.corpus.tokenizer.specials.sep
        if not is_eval:
            is_scored |= np.roll(rows.document_ends, -1, axis=1)
        return {"inputs": inputs, "targets": targets, "weights": (has_target & is_scored).astype(np.float32)}

    def loss(
        self,
        params: Params,
        batch: Batch,
        dropout_keys: UInt32[Array, " row"] | None,
        execution: ExecutionConfig = DEFAULT_EXECUTION,
    ) -> LossTerms:
        module = with_execution(self.module, execution)
        logits: Any = module.apply({"params": params}, batch["inputs"], dropout_keys=dropout_keys)
        losses = cross_entropy(logits, batch["targets"], self.config.label_smoothing)
        return {"causal_lm": weighted_sum(losses, batch["weights"])}

    def eval_losses(self, params: Params, batch: Batch, execution: ExecutionConfig) -> LossTerms:
        logits: Any = with_execution(self.module, execution).apply({"params": params}, batch["inputs"])
        return {"eval_loss": weighted_sum(cross_entropy(logits, batch["targets"]), batch["weights"])}
