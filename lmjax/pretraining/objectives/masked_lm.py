"""BERT's objective: masked language modelling, with next-sentence prediction and three other optional losses.

A batch goes from text to gradient like this:

1. `recipes/transformer.py` tokenizes the corpus once, into a stream of ids.
2. `TransformerObjective.batch` cuts rows out of that stream for each step.
3. `MaskedLM.make_examples` has a `Masker` choose the tokens to predict, and corrupt them.
4. `MaskedLM.loss` runs the encoder and its heads, and returns the cross-entropy at the chosen tokens.
5. `training/step.py` takes the gradient of that loss, and updates the weights.
"""

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Bool, UInt32, UInt64

from lmjax.common import randomness
from lmjax.common.arrays import Array, Batch, Inputs, LossTerms, Params
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.batching.pretraining_rows import Rows
from lmjax.data.files import find_files
from lmjax.data.text_files import read_lines
from lmjax.io.cache import digest
from lmjax.models.pretraining_heads import MaskedLanguageModel
from lmjax.models.sampled_softmax import SampledSoftmax
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.transformer_embeddings import occurs_in_other_text
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.nn.losses import cross_entropy, weighted_sum
from lmjax.nn.module import with_execution
from lmjax.pretraining.objectives.masking import Masker, tokenize_phrases
from lmjax.pretraining.objectives.transformer_objective import (
    EVAL_MASK_RATE,
    TokenizedCorpus,
    TransformerObjective,
    TransformerObjectiveConfig,
)

# A row has a slot for one pair of texts for each 32 tokens, and at least two. Any further pairs are not scored.
_TOKENS_PER_PAIR_SLOT = 32
_MIN_PAIR_SLOTS = 2


@settings
class MaskedLMConfig(TransformerObjectiveConfig):
    """What the encoder is pretrained to predict."""

    ALLOWS_TOKEN_FEATURES: ClassVar[bool] = True

    mask_rate: float = 0.15
    """The share of tokens to predict."""
    whole_words: bool = False
    """Choose all the pieces of a word together."""
    span: float = 1.0
    """Above 1, choose whole spans of this many words on average."""
    phrases: str | None = None
    """A file with a phrase or an entity's name on each line. Each is chosen whole, and so is each word."""
    next_sentence: float = 1.0
    """The weight of next-sentence prediction. Without it and sentence order, rows hold no pairs."""
    sentence_order: float = 0.0
    """The weight of telling whether two neighbouring texts were swapped."""
    repeats: float = 0.0
    """The weight of telling whether each token occurs again in its text."""
    matches: float = 0.0
    """The weight of predicting, for each token of a masked pair of texts, whether the other text has it too."""
    label_smoothing: float = 0.0
    """The share of each masked target that is spread over the vocabulary."""
    unigram_bias: bool = False
    """Start a fresh output bias at the log-frequencies of the corpus's tokens."""
    samples: int = 0
    """Train against this many sampled tokens in place of the whole vocabulary. The held-out loss stays exact."""

    def __post_init__(self) -> None:
        require(0 < self.mask_rate < 1, "`objective.mask_rate` must be between 0 and 1.")
        require(1 <= self.span < math.inf, "`objective.span` must be 1 or more.")
        require(0 <= self.label_smoothing < 1, "`objective.label_smoothing` must be from 0 to under 1.")
        for name in ("next_sentence", "sentence_order", "repeats", "matches", "samples"):
            require(0 <= getattr(self, name) < math.inf, f"`objective.{name}` must be 0 or more.")
        require(self.samples != 1, "`objective.samples` must be 2 or more, or 0 for the whole vocabulary.")
        require(not (self.samples and self.label_smoothing), "`objective.label_smoothing` needs `objective.samples=0`.")
        require(
            not (self.next_sentence and self.sentence_order),
            "`objective.next_sentence` and `objective.sentence_order` share one head. Set one of them to 0.",
        )
        require(
            self.next_sentence or self.sentence_order or not self.matches,
            "`objective.matches` needs pairs of texts. Give `objective.next_sentence` or `objective.sentence_order`.",
        )

    def check_model(self, model: TransformerConfig, model_name: str) -> None:
        super().check_model(model, model_name)
        require(
            not (self.matches and model.match_feature),
            "`model.match_feature` gives the model the answers of `objective.matches`. Use only one of them.",
        )

    def build_objective(
        self, encoder: Transformer, corpus: TokenizedCorpus, seed: int, init_weights: Params
    ) -> "MaskedLM":
        return MaskedLM(self, encoder, corpus, seed, init_weights)

    def read_phrases(self) -> list[str]:
        """Returns the phrases in the file `phrases`, or none if that is not set."""
        if not self.phrases:
            return []
        phrases = []
        for file in find_files(self.phrases, "objective.phrases"):
            phrases += [" ".join(line.split()) for line in read_lines(file) if line.strip()]
        require(phrases, f"`objective.phrases={self.phrases}` is empty. Give one phrase on each line.")
        return phrases

    def content_hashes(self) -> dict[str, str | None]:
        hashes = super().content_hashes()
        if self.phrases:
            hashes["objective.phrases"] = digest(self.read_phrases())
        return hashes

    def without_input_files(self) -> Self:
        return replace(self, phrases=None)


class MaskedLM(TransformerObjective):
    """Trains an encoder to predict the tokens that were masked in its input (Devlin et al. 2019)."""

    training_only_parts = ("repeats", "matches")

    def __init__(
        self, config: MaskedLMConfig, encoder: Transformer, corpus: TokenizedCorpus, seed: int, init_weights: Params
    ) -> None:
        super().__init__(encoder, corpus, seed, init_weights)
        self.config = config

        self.loss_weights = {"masked_lm": 1.0}
        if config.next_sentence:
            self.pair_task = "next"
            self.loss_weights["next_sentence"] = config.next_sentence
        if config.sentence_order:
            self.pair_task = "order"
            self.loss_weights["sentence_order"] = config.sentence_order
        if config.repeats:
            self.loss_weights["repeats"] = config.repeats
        if config.matches:
            self.loss_weights["matches"] = config.matches

        self._token_heads = tuple(name for name in _TOKEN_LABEL_FUNCTIONS if name in self.loss_weights)
        self.module = MaskedLanguageModel(
            encoder.config, encoder.dtype, encoder.vocab_size, token_heads=self._token_heads
        )
        dummy_columns = np.zeros((1, 1), np.int32)
        dummy_pair_columns = dummy_columns if self.pair_task else None
        self.parameter_spec = ParameterSpec(self.module, Inputs.blank(), dummy_columns, dummy_pair_columns)

        self._train_masker = Masker(
            corpus.tokenizer,
            config.mask_rate,
            whole_words=config.whole_words or config.span > 1 or bool(config.phrases),
            span=config.span,
            phrases=tokenize_phrases(config.read_phrases(), corpus.tokenizer),
        )
        self._eval_masker = Masker(corpus.tokenizer, EVAL_MASK_RATE)

    def init(self) -> Params:
        params = super().init()
        if self.config.unigram_bias and "masked_lm" not in self.init_weights:
            params["masked_lm"]["bias"] = self.unigram_log_probs
        return params

    def batch(self, step: int, progress: float, rows: np.ndarray | None = None) -> Batch:
        batch = super().batch(step, progress, rows)
        if self.config.samples:
            # The whole batch shares one sample of the vocabulary. Each row has a copy of its key, so any device does.
            key = randomness.bits(self.seed, "samples", step).astype(np.uint32)
            batch["softmax_key"] = key.repeat(len(batch["targets"]))
        return batch

    def make_examples(self, rows: Rows, keys: UInt64[np.ndarray, " row"], is_eval: bool) -> Batch:
        """Returns the masked "inputs", the "columns" (token indices) to predict, and their "targets" and "weights"."""
        if is_eval:
            return self._eval_masker.make_batch(rows, keys)
        batch = self._train_masker.make_batch(rows, keys)
        if self.pair_task:
            batch |= _pair_examples(rows)
        return batch

    def loss(
        self,
        params: Params,
        batch: Batch,
        dropout_keys: UInt32[Array, " row"] | None,
        execution: ExecutionConfig = DEFAULT_EXECUTION,
    ) -> LossTerms:
        inputs = batch["inputs"]
        targets = batch["targets"]
        sampled_softmax = self._sampled_softmax(batch)
        logits: Any = with_execution(self.module, execution).apply(
            {"params": params},
            inputs,
            masked_columns=batch["columns"],
            pair_columns=batch.get("pair_columns"),
            dropout_keys=dropout_keys,
            sampled_softmax=sampled_softmax,
        )

        if sampled_softmax is None:
            losses = cross_entropy(logits["masked_lm"], targets, self.config.label_smoothing)
        else:
            sampled_logits, sampled_targets = logits["masked_lm"]
            losses = cross_entropy(sampled_logits, sampled_targets).reshape(targets.shape)
        terms = {"masked_lm": weighted_sum(losses, batch["weights"])}

        if self.pair_task:
            name = {"next": "next_sentence", "order": "sentence_order"}[self.pair_task]
            losses = cross_entropy(logits["next_sentence"], batch["pair_targets"])  # One head serves either task.
            terms[name] = weighted_sum(losses, batch["pair_weights"])
        for name in self._token_heads:
            labels = _TOKEN_LABEL_FUNCTIONS[name](inputs)
            losses = optax.sigmoid_binary_cross_entropy(logits[name], labels)
            terms[name] = weighted_sum(losses, inputs.segments > 0)
        return terms

    def eval_losses(self, params: Params, batch: Batch, execution: ExecutionConfig) -> LossTerms:
        module = with_execution(self.module, execution)
        logits: Any = module.apply({"params": params}, batch["inputs"], masked_columns=batch["columns"])
        return {"eval_loss": weighted_sum(cross_entropy(logits["masked_lm"], batch["targets"]), batch["weights"])}

    def _sampled_softmax(self, batch: Batch) -> SampledSoftmax | None:
        if not self.config.samples:
            return None
        key = batch["softmax_key"].max()  # A row that only pads the batch holds 0.
        ids_by_frequency = np.argsort(-self.unigram_log_probs, kind="stable")
        return SampledSoftmax(batch["targets"].ravel(), self.config.samples, key, ids_by_frequency)


def _pair_examples(rows: Rows) -> Batch:
    """Returns the index of each pair's [CLS] token, and a target that is 1 if the pair is random or swapped."""
    row_length = rows.pair_labels.shape[1]
    num_slots = max(row_length // _TOKENS_PER_PAIR_SLOT, _MIN_PAIR_SLOTS)
    has_no_label = rows.pair_labels < 0  # Only the [CLS] of a pair has a label.
    columns = np.argsort(has_no_label, axis=1, kind="stable")[:, :num_slots]
    labels = np.take_along_axis(rows.pair_labels, columns, axis=1)
    return {
        "pair_columns": columns.astype(np.int32),
        "pair_targets": np.maximum(labels, 0),
        "pair_weights": (labels >= 0).astype(np.float32),
    }


def is_repeated(inputs: Inputs) -> Bool[Array, "row token"]:
    """Returns whether each token's id occurs again in the same segment of its row."""
    ids = jnp.asarray(inputs.ids)
    segments = jnp.asarray(inputs.segments)
    same_id = ids[:, :, None] == ids[:, None, :]
    same_segment = segments[:, :, None] == segments[:, None, :]
    return (same_id & same_segment).sum(axis=-1) > 1


_TOKEN_LABEL_FUNCTIONS = {"repeats": is_repeated, "matches": occurs_in_other_text}
"""Maps each binary loss on tokens to the function that computes its labels."""
