"""Which of a model's weights fine-tuning changes: all of them, the head alone, or the head and LoRA's adapters."""

from collections.abc import Iterable
from functools import partial

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from lmjax.common.arrays import Inputs, Params, Role
from lmjax.data.batching.packing import next_power_of_two, round_up
from lmjax.finetuning.config import FinetuneConfig
from lmjax.models import lora, vocabulary_subset
from lmjax.models.weights import count_parameters
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID

_HEAD_PARTS = ("head", "readout", "mix", "words")
"""These learn at `head_learning_rate`: the head, a BiLSTM under it, the mix of layers, and word vectors beside ELMo."""
_NEGLIGIBLE_PARAMETERS = 1 << 17
"""The optimizer updates this many in a fraction of a millisecond."""


class TrainedWeights:
    """The parameters that the trainer holds for a model: its weights, any adapters, and any subset of its embeddings.

    `merge_trained_weights` in `models/encoders.py` turns them back into the weights of a plain model.
    """

    def __init__(
        self, shapes: Params, roles: Params, config: FinetuneConfig, text_ids: Iterable[np.ndarray] | None = None
    ) -> None:
        """`shapes` and `roles` are the model's. Given the training texts' token ids, only those embeddings train."""
        self.shapes = dict(shapes)
        self.roles = dict(roles)
        self.learning_rate_scales: dict[str, float] = dict.fromkeys(_HEAD_PARTS, _head_learning_rate_scale(config))
        self._subset_ids: np.ndarray | None = None
        self.subset_size: int | None = None
        """The size of the vocabulary that the model has in training, if only some token embeddings are trained."""
        self._init_adapters = None
        if config.freeze:
            self._freeze("encoder")
            self._freeze("embedding")  # A sentence embedder's dense layers count as a part of its encoder.
        if config.lora:
            self._freeze("encoder")
            self._init_adapters = partial(
                lora.init_adapters, shapes["encoder"], roles["encoder"], config.lora, config.train.seed
            )
            self.shapes[lora.PART] = jax.eval_shape(self._init_adapters)
            # The adapters are optimised like an embedding table, with weight decay.
            self.roles[lora.PART] = jax.tree.map(lambda _: Role.TABLE, self.shapes[lora.PART])
        if text_ids is not None:
            self._train_only_used_embeddings(text_ids)
        if config.token_learning_rate and config.train.learning_rate:
            self.learning_rate_scales[vocabulary_subset.PART] = config.token_learning_rate / config.train.learning_rate

    def decay_rate_by_layer(self, lowest_scale: float) -> None:
        """Lowers the learning rate by one factor from block to block, down to this share at the embeddings."""
        blocks = [name for name in self.shapes["encoder"] if name.startswith("layer_")]
        if not blocks:
            return
        for depth in range(len(blocks)):
            blocks_above = len(blocks) - 1 - depth
            self.learning_rate_scales[f"encoder/layer_{depth}"] = lowest_scale ** (blocks_above / len(blocks))
        self.learning_rate_scales["encoder/embeddings"] = lowest_scale
        self.learning_rate_scales[vocabulary_subset.PART] = lowest_scale

    def from_model(self, weights: Params) -> Params:
        """Returns the parameters at the first step, for a model that starts from these weights."""
        if self._subset_ids is not None:
            weights = self._extract_subset(weights)
        if self._init_adapters:
            weights = weights | {lora.PART: jax.jit(self._init_adapters)()}
        return weights

    def renumber_tokens(self, inputs: Inputs) -> Inputs:
        """Returns the inputs with each token's id in the subset of the embeddings, if there is one."""
        if self._subset_ids is None:
            return inputs
        return inputs._replace(ids=self._subset_ids.searchsorted(inputs.ids).astype(np.int32))

    def for_forward_pass(self, params: Params) -> Params:
        """Returns the weights that the model computes with in training, on inputs from `renumber_tokens`."""
        if self._subset_ids is not None:
            params = vocabulary_subset.with_table(params, params[vocabulary_subset.PART]["table"])
        return lora.merge_adapters(params)

    def _freeze(self, part: str) -> None:
        if part in self.roles:
            self.roles[part] = jax.tree.map(lambda _: Role.FROZEN, self.roles[part])

    def _train_only_used_embeddings(self, text_ids: Iterable[np.ndarray]) -> None:
        """Freezes the table of token embeddings, and trains a copy of the rows that the training texts use.

        A step then spends no time on the other rows, which have no gradient.
        """
        table_path = vocabulary_subset.table_path(self.roles)
        if not table_path or flatten_dict(self.roles)[table_path] is Role.FROZEN:
            return
        # Word vectors know their special tokens by id. With all the lowest ids in the subset, those keep their numbers.
        special_ids = np.arange(FIRST_WORD_ID)
        self._subset_ids = np.unique(np.concatenate([special_ids, *text_ids], dtype=np.int32))
        self.subset_size = _padded_subset_size(len(self._subset_ids), self.shapes, table_path)
        self._extract_subset = partial(vocabulary_subset.extract_rows, rows=self._subset_ids, size=self.subset_size)
        self.shapes = jax.eval_shape(self._extract_subset, self.shapes)
        self.roles = vocabulary_subset.with_table(self.roles, Role.FROZEN)
        self.roles[vocabulary_subset.PART] = {"rows": Role.FROZEN, "table": Role.TABLE}
        table_part = table_path[0]
        self.learning_rate_scales[vocabulary_subset.PART] = self.learning_rate_scales.get(table_part, 1.0)


def _padded_subset_size(num_tokens: int, shapes: Params, table_path: tuple[str, ...]) -> int:
    """Rounds up the number of trained embeddings, so that runs on similar texts share one compiled step.

    The padding has at most a quarter as many parameters as the rest of the model, and costs only their updates.
    """
    vocab_size, width = flatten_dict(shapes)[table_path].shape
    other_parameters = count_parameters(shapes) - vocab_size * width
    multiple = next_power_of_two(max(other_parameters // 8, _NEGLIGIBLE_PARAMETERS, width) // width)
    return min(round_up(num_tokens, multiple), vocab_size)


def _head_learning_rate_scale(config: FinetuneConfig) -> float:
    """Returns the head's learning rate as a multiple of the encoder's."""
    if not (config.head_learning_rate and config.train.learning_rate):
        return 1.0
    return config.head_learning_rate / config.train.learning_rate
