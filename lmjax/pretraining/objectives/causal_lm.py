"""GPT's objective: predicting each next token."""

from typing import Any

import numpy as np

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
from lmjax.pretraining.objectives.transformer_objective import TokenizedCorpus, TransformerObjective
from lmjax.tokenizers.tokenizer import Template


@settings
class CausalLMConfig:
    """What a causal model is pretrained to predict."""

    label_smoothing: float = 0.0
    """The share of each target that is spread over the vocabulary."""

    def __post_init__(self) -> None:
        require(0 <= self.label_smoothing < 1, "`objective.label_smoothing` must be from 0 to under 1.")


class CausalLM(TransformerObjective):
    def __init__(
        self, config: CausalLMConfig, encoder: Transformer, corpus: TokenizedCorpus, seed: int, given: Params
    ) -> None:
        super().__init__(encoder, corpus, seed, given)
        self.config, self.module = config, GenerativeLM(encoder.config, encoder.dtype, encoder.vocab_size)
        self.parameter_spec, self.loss_weights = ParameterSpec(self.module, Inputs.blank()), {"causal_lm": 1.0}

    @property
    def template(self) -> Template:
        return Template(0, 0, 1)

    def examples(self, rows: Rows, keys: np.ndarray, held_out: bool) -> Batch:
        """The [SEP] that closes a segment is a target only in training, and only where the document ends too."""
        ids, segments, ends = (
            np.roll(x, -1, axis=1) for x in (rows.inputs.ids, rows.inputs.segments, rows.document_ends)
        )
        weights = (segments == rows.inputs.segments) & (segments > 0)
        weights &= (ids != self.corpus.tokenizer.specials.sep) | (ends & (not held_out))
        weights[:, -1] = False
        return {"inputs": rows.inputs, "targets": ids, "weights": weights.astype(np.float32)}

    def loss(
        self, params: Params, batch: Batch, keys: Array | None, execution: ExecutionConfig = DEFAULT_EXECUTION
    ) -> LossTerms:
        return {"causal_lm": self._term(params, batch, execution, keys, self.config.label_smoothing)}

    def score(self, params: Params, batch: Batch, execution: ExecutionConfig) -> LossTerms:
        return {"eval_loss": self._term(params, batch, execution, None, 0.0)}

    def _term(
        self, params: Params, batch: Batch, execution: ExecutionConfig, keys: Array | None, smoothing: float
    ) -> tuple[Array, Array]:
        logits: Any = with_execution(self.module, execution).apply({"params": params}, batch["inputs"], None, keys)
        return weighted_sum(cross_entropy(logits, batch["targets"], smoothing), batch["weights"])
