"""The base class of the predictors that run a Flax module, and so can be trained."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, ClassVar, Self

from lmjax.common.arrays import Array, Batch, Params
from lmjax.inference.predictor import Predictor
from lmjax.models.encoders import Encoder
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import ExecutionConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.task import Loss, Window
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.tokenizer import Tokenizer


class TrainablePredictor(Predictor, ABC):
    """A task on a Flax encoder. For training, `loss` applies the model to a batch that `make_batch` has made."""

    supports_vocabulary_subset: ClassVar[bool] = False
    """Whether the token embeddings are only looked up, so that training needs only the rows of the tokens in use."""
    parameter_spec: ParameterSpec
    """The shapes and roles of the model's parameters."""

    def __init__(self, head: HeadConfig, encoder: Encoder, tokenizer: Tokenizer) -> None:
        super().__init__(head, tokenizer)
        self.encoder = encoder

    @abstractmethod
    def loss(
        self,
        params: Params,
        batch: Batch,
        dropout_keys: Array | None,
        execution: ExecutionConfig,
        label_smoothing: float = 0.0,
        frozen_encoder: bool = False,
    ) -> Loss:
        """Returns the batch's summed loss and the weight that divides it. A frozen encoder runs without dropout."""

    def cache_encoder_layers(
        self, encoder_params: Params, texts: Iterable[TokenSequence], max_gigabytes: float
    ) -> None:
        """Computes a frozen encoder's layers once for all texts to come, if this kind of predictor can reuse them."""

    def with_vocab_size(self, vocab_size: int) -> Self:
        """Returns a predictor for the same model with another number of token embeddings."""
        return type(self)(self.head, self.encoder.clone(vocab_size=vocab_size), self.tokenizer)

    def training_windows(self, examples: Sequence[Any]) -> list[Window]:
        """Returns all the examples' windows in one list. A window is a whole example, or a piece of a long one."""
        if not examples:
            return []
        return list(chain.from_iterable(self.featurize(examples, training=True)))
