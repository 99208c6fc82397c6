"""The base classes of a transformer's pretraining objectives: how a batch is made, and how held-out text is scored.

`TransformerObjective.batch` makes the batch of a step in two parts. A `RowSampler` cuts rows of one length out of the
tokenized corpus, and adds [CLS] and [SEP]. The subclass's `make_examples` turns those rows into inputs and targets.
The trainer then differentiates the subclass's `loss` on that batch.

Rows are packed: one row can hold several short documents, called segments, which do not attend to each other.
`inputs.segments` numbers them from 1, and is 0 for padding.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from statistics import fmean
from typing import ClassVar, Literal, Self

import jax
import numpy as np
from jaxtyping import Float, UInt32, UInt64

from lmjax.common import randomness
from lmjax.common.arrays import Array, Batch, LossTerms, Params
from lmjax.common.errors import require
from lmjax.data.batching.mixture import Mixture
from lmjax.data.batching.pretraining_rows import Rows, RowSampler
from lmjax.data.corpus.token_stream import TokenStream, sample_counts
from lmjax.models.local_attention_init import init_local_attention
from lmjax.models.match_attention_init import init_match_attention
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import DEFAULT_EXECUTION, ExecutionConfig
from lmjax.pretraining.data_config import DataConfig
from lmjax.pretraining.objectives.objective_config import ObjectiveConfig
from lmjax.pretraining.spectral_init import init_token_embeddings
from lmjax.tokenizers.special_tokens import Template
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.training import TokenizerConfig
from lmjax.training.forward import ShardedForward, mean_losses
from lmjax.training.objective import Objective

EVAL_MASK_RATE = 0.15
"""The share of held-out tokens that is masked whatever the settings, so that runs can be compared."""
_EVAL_SEED = 0
_EVAL_ROWS_PER_DEVICE = 16

PairTask = Literal["next", "order"]
"""How a negative pair of texts is made: with a random second text, or by swapping the two."""


@dataclass(frozen=True)
class TokenizedCorpus:
    """The token ids to train and to evaluate on, with a stream for each corpus, and the size of their batches."""

    tokenizer: Tokenizer
    train: Sequence[TokenStream]
    held_out: Sequence[TokenStream]
    length_at: Callable[[float], int]
    """Returns the tokens in a row, given the share of the run that is done."""
    batch_size: int
    eval_rows: int
    """The most rows of each held-out stream to score."""
    temperature: float = 1.0
    """Each training stream supplies rows in proportion to its size to the power `1 / temperature`."""


class Architecture(Enum):
    """The three kinds of transformer, with the words by which messages name them."""

    ENCODER = "an encoder alone"
    CAUSAL = "a causal model"
    ENCODER_DECODER = "an encoder with a decoder"

    @classmethod
    def of(cls, config: TransformerConfig) -> "Architecture":
        """Returns the kind of transformer that the config describes."""
        if config.decoder_layers:
            return cls.ENCODER_DECODER
        if config.causal:
            return cls.CAUSAL
        return cls.ENCODER


@dataclass(frozen=True)
class TransformerObjectiveConfig(ObjectiveConfig, ABC):
    """The settings of a transformer's objective. A subclass says what it needs, and builds its objective."""

    SECTION_TYPES: ClassVar[dict[str, type]] = {
        "data": DataConfig,
        "tokenizer": TokenizerConfig,
        "model": TransformerConfig,
    }
    ARCHITECTURE: ClassVar[Architecture] = Architecture.ENCODER
    """The kind of transformer that the objective trains."""
    ALLOWS_TOKEN_FEATURES: ClassVar[bool] = False
    """Whether the model may have `case_feature` and `match_feature`, which give most objectives' targets away."""

    @abstractmethod
    def build_objective(
        self, encoder: Transformer, corpus: TokenizedCorpus, seed: int, init_weights: Params
    ) -> "TransformerObjective":
        """Returns the objective. `init_weights` are those of the model to go on from, or empty."""

    def check_model(self, model: TransformerConfig, model_name: str) -> None:
        """Raises a `UserError` if the objective cannot train this transformer, which messages call `model_name`."""
        architecture = Architecture.of(model)
        require(
            architecture is self.ARCHITECTURE,
            f"This config's objective trains {self.ARCHITECTURE.value}, and {model_name} is {architecture.value}."
            " Use a preset of that family, such as bert_base, gpt_base or t5_base.",
        )
        if not self.ALLOWS_TOKEN_FEATURES:
            require(not model.case_feature, "`model.case_feature` is for a masked LM.")
            require(not model.match_feature, "`model.match_feature` is for a masked LM.")

    def check_tokenizer(self, tokenizer: Tokenizer, model_name: str) -> None:
        """Raises a `UserError` if the model's tokenizer lacks tokens that the objective needs."""

    def without_input_files(self) -> Self:
        """Returns a config that reads no file and makes batches of the same shapes, for planning a run."""
        return self


class TransformerObjective(Objective):
    """Gives the trainer a transformer's initial weights, the batch of each step, the loss, and held-out scores."""

    supports_remat = True
    supports_partial_batches = True

    parameter_spec: ParameterSpec
    """The shapes and initializers of the parameters of the encoder and its heads. A subclass sets it."""
    loss_weights: dict[str, float]
    """The trainer minimises the sum of these terms of `loss`, each times its weight here. A subclass sets it."""
    training_only_parts: ClassVar[tuple[str, ...]] = ()
    """The top-level parameters, such as a head's, that the saved model leaves out."""
    pair_task: PairTask | None = None
    """If set, each segment of a training row is a pair of texts."""

    def __init__(self, encoder: Transformer, corpus: TokenizedCorpus, seed: int, init_weights: Params) -> None:
        self.encoder = encoder
        self.corpus = corpus
        self.seed = seed
        self.init_weights = init_weights
        self.batch_size = corpus.batch_size
        self._samplers_by_length: dict[int, RowSampler | Mixture] = {}
        self._compiled_eval_losses = ShardedForward(self.eval_losses)

    # Training.

    def batch(self, step: int, progress: float, rows: np.ndarray | None = None) -> Batch:
        """Returns the batch of a step, or only its given `rows`. The batch depends on nothing but the seed and these.

        `progress` is the share of the run that is done, which can change the length of a row.
        """
        if rows is None:
            rows = np.arange(self.batch_size)
        row_numbers = step * self.batch_size + rows  # counted from the start of the run
        text = self._train_sampler(progress).rows(row_numbers)
        batch = self.make_examples(text, randomness.bits(self.seed, "mask", row_numbers), is_eval=False)
        batch["tokens"] = (text.inputs.segments > 0).sum(axis=1, dtype=np.int32)  # for logging the speed
        return batch

    @abstractmethod
    def make_examples(self, rows: Rows, keys: UInt64[np.ndarray, " row"], is_eval: bool) -> Batch:
        """Turns rows of text into the model's inputs and targets. `keys` is a random seed for each row.

        Examples for evaluation are made alike whatever the objective's settings, so that runs can be compared.
        """

    @abstractmethod
    def loss(
        self,
        params: Params,
        batch: Batch,
        dropout_keys: UInt32[Array, " row"] | None,
        execution: ExecutionConfig = DEFAULT_EXECUTION,
    ) -> LossTerms:
        """Returns each term of the loss as a pair: its sum over the batch, and the count that makes that a mean.

        Without `dropout_keys`, dropout is off. `execution` says which devices and kernels the model runs on.
        """

    @property
    def template(self) -> Template:
        """Where [CLS] and [SEP] go in each segment."""
        return self.corpus.tokenizer.template

    @cached_property
    def steps_per_epoch(self) -> float:  # type: ignore[override]
        return len(self._train_sampler(0.0)) / self.batch_size

    def _train_sampler(self, progress: float) -> RowSampler | Mixture:
        length = self.corpus.length_at(progress)
        if length not in self._samplers_by_length:
            samplers = [self._row_sampler(stream, length, self.seed, self.pair_task) for stream in self.corpus.train]
            if len(samplers) == 1:
                self._samplers_by_length[length] = samplers[0]
            else:
                self._samplers_by_length[length] = Mixture(samplers, self.corpus.temperature)
        return self._samplers_by_length[length]

    def _row_sampler(self, stream: TokenStream, length: int, seed: int, pair_task: PairTask | None) -> RowSampler:
        tokenizer = self.corpus.tokenizer
        return RowSampler(
            stream, tokenizer.specials, length, seed, pair_task, self.template, tokenizer.has_case_feature
        )

    # Weights.

    @cached_property
    def shapes(self) -> Params:  # type: ignore[override]
        return self.parameter_spec.shapes

    @cached_property
    def roles(self) -> Params:  # type: ignore[override]
        return self.parameter_spec.roles

    def init(self) -> Params:
        """Returns the weights to start from: the `init_weights`, and new ones for the parts that those lack."""
        params = self.parameter_spec.initialize(self.seed, self.init_weights)
        if "encoder" in self.init_weights:
            return params
        config = self.encoder.config
        if config.local_start:
            params["encoder"] = init_local_attention(params["encoder"], config)
        if config.vector_start:
            embeddings = init_token_embeddings(self.corpus.train, config, self.encoder.vocab_size, self.seed)
            params["encoder"]["embeddings"]["tokens"] = embeddings
        if config.match_start:
            params["encoder"] = init_match_attention(params["encoder"], config)
        return params

    def final_weights(self, params: Params) -> Params:
        """Returns the weights that the saved model keeps."""
        return {part: weights for part, weights in params.items() if part not in self.training_only_parts}

    @cached_property
    def unigram_log_probs(self) -> Float[np.ndarray, " vocab"]:
        """The log of each token's frequency in the training text, with add-one smoothing."""
        counts = 1 + np.sum(
            [sample_counts(stream.ids, self.encoder.vocab_size) for stream in self.corpus.train], axis=0
        )
        return np.log(counts / counts.sum()).astype(np.float32)

    # Evaluation.

    def evaluate(self, params: Params) -> dict[str, float]:
        """Returns the held-out scores. Of several corpora they are the mean, beside each one's "eval_loss"."""
        by_corpus = [self._evaluate_stream(params, stream) for stream in self.corpus.held_out]
        result = {name: fmean(scores[name] for scores in by_corpus) for name in by_corpus[0]}
        if len(by_corpus) > 1:
            for number, scores in enumerate(by_corpus, 1):
                result[f"eval_loss_{number}"] = scores["eval_loss"]
        return result

    @abstractmethod
    def eval_losses(self, params: Params, batch: Batch, execution: ExecutionConfig) -> LossTerms:
        """Returns the term "eval_loss", and any others to report, on a batch of held-out examples."""

    def baseline_losses(self, batch: Batch) -> LossTerms:
        """Returns the loss of a unigram model on the batch's targets, which a model that learns must fall below."""
        losses = -self.unigram_log_probs[batch["targets"]]
        return {"unigram_loss": (np.sum(losses * batch["weights"]), batch["weights"].sum())}

    def eval_size(self, available_rows: int) -> tuple[int, int]:
        """Returns how many held-out rows to score, and how many of them go in a batch."""
        return available_rows, _EVAL_ROWS_PER_DEVICE * jax.device_count()

    def _evaluate_stream(self, params: Params, stream: TokenStream) -> dict[str, float]:
        sampler = self._row_sampler(stream, self.corpus.length_at(0.0), _EVAL_SEED, pair_task=None)
        num_rows, batch_size = self.eval_size(min(len(sampler), self.corpus.eval_rows))
        losses = []
        for start in range(0, num_rows, batch_size):
            # The last batch has the same shape as the others, and its extra rows are zeros, which count for nothing.
            row_numbers = start + np.arange(min(batch_size, num_rows))
            keys = randomness.bits(_EVAL_SEED, "mask", row_numbers)
            batch = self.make_examples(sampler.rows(row_numbers), keys, is_eval=True)
            batch = _zero_rows(batch, row_numbers >= num_rows)
            losses.append(self._compiled_eval_losses(params, batch) | self.baseline_losses(batch))
        return mean_losses(losses)


def _zero_rows(batch: Batch, is_padding: np.ndarray) -> Batch:
    def zero(array: np.ndarray) -> np.ndarray:
        array = np.array(array)
        array[is_padding] = 0
        return array

    return jax.tree.map(zero, batch)
