"""`lmjax.setup` and `lmjax.new_model`: a model, batches and a loss, for a training loop that the user writes."""

import logging
import math
from pathlib import Path

import jax
import jax.numpy as jnp

from lmjax.common.arrays import Array, Batch, DTypeName, Inputs, Params
from lmjax.common.errors import require
from lmjax.inference.loading import find_tokenizer
from lmjax.inference.model import Model
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.language_model import GenerativeLM
from lmjax.models.local_attention_init import init_local_attention
from lmjax.models.match_attention_init import init_match_attention
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.weights import ParameterSpec
from lmjax.nn.execution import ExecutionConfig
from lmjax.pretraining.config import PretrainConfig
from lmjax.pretraining.recipes.catalog import recipe_for
from lmjax.pretraining.recipes.transformer import adapt_tokenizer
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.training.config import TrainConfig
from lmjax.training.mesh import make_mesh
from lmjax.training.objective import Objective
from lmjax.training.precision import fastest_dtype
from lmjax.training.step import total_loss

logger = logging.getLogger(__name__)


class Setup:
    """The model, the batches and the loss that `lmjax pretrain` would train with. `lmjax.setup` makes one."""

    def __init__(self, model: Model, objective: Objective, train: TrainConfig) -> None:
        self.model = model
        """The model at the start of the run. Its `weights` hold the encoder and the objective's heads."""
        self._objective = objective
        self._execution = ExecutionConfig(make_mesh(), remat=bool(train.remat), scan=bool(train.scan))
        self._total_steps = math.inf  # A budget in minutes has no known last step.
        if train.minutes is None:
            self._total_steps = train.total_steps(objective.steps_per_epoch)

    def batch(self, step: int) -> Batch:
        """Returns the batch of a step, counted from 0, as NumPy arrays. "inputs" is what `model.module` takes."""
        require(step >= 0, f"A batch's step counts from 0, and cannot be {step}.")
        return self._objective.batch(step, step / self._total_steps)

    def loss(self, weights: Params, batch: Batch, rng: Array | None = None) -> Array:
        """Returns the scalar that the trainer minimises. With a random key `rng`, dropout is on."""
        missing_parts = [part for part in self.model.weights if part not in weights]
        require(
            not missing_parts,
            f"The weights lack {', '.join(missing_parts)}. Give the whole of model.weights, not model.params.",
        )
        dropout_keys = None
        if rng is not None:
            dropout_keys = jax.random.bits(rng, (len(batch["inputs"].ids),), jnp.uint32)
        losses = self._objective.loss(weights, batch, dropout_keys, self._execution)
        return total_loss(losses, self._objective.loss_weights)

    def evaluate(self, weights: Params) -> dict[str, float]:
        """Returns "eval_loss", and the other scores on held-out text that `lmjax pretrain` reports."""
        return self._objective.evaluate(weights)


def setup(config: PretrainConfig) -> Setup:
    """Prepares a transformer's pretraining run as `lmjax pretrain` does, but trains nothing and writes no workdir.

    The tokenizer is trained and the corpus is tokenized, or both are found in the cache.
    """
    require(
        isinstance(config, PretrainConfig), f"lmjax.setup takes a pretraining config, not a {type(config).__name__}."
    )
    config.check()
    require(
        isinstance(config.model, TransformerConfig),
        f"lmjax.setup is for a transformer, and this config trains {config.model.noun}. Train that with lmjax.run.",
    )
    recipe = recipe_for(config)
    recipe.check_config()
    run = recipe.prepare_run(recipe.make_tokenizer())
    model = Model(run.description, run.tokenizer, run.objective.init(), config.dtype or fastest_dtype())
    return Setup(model, run.objective, config.train)


def new_model(
    config: TransformerConfig, tokenizer: Tokenizer | str | Path, seed: int = 0, dtype: DTypeName = "float32"
) -> Model:
    """Returns a transformer with random weights. An encoder gets no head.

    `tokenizer` is another model's `tokenizer`, or a file, a folder or a hub name that holds one. `dtype` is that of the
    matrix products.
    """
    require(
        isinstance(config, TransformerConfig),
        f"lmjax.new_model takes a TransformerConfig, such as a preset's .model, not a {type(config).__name__}.",
    )
    require(not isinstance(tokenizer, Model), "lmjax.new_model takes a model's .tokenizer, not the model itself.")
    if not isinstance(tokenizer, Tokenizer):
        tokenizer = find_tokenizer(str(tokenizer), "tokenizer")
    tokenizer = adapt_tokenizer(tokenizer, config, "tokenizer")
    description = ModelDescription(config, tokenizer.vocab_size)

    weights = _random_weights(config, tokenizer.vocab_size, seed)
    if config.local_start:
        weights["encoder"] = init_local_attention(weights["encoder"], config)
    if config.match_start:
        weights["encoder"] = init_match_attention(weights["encoder"], config)
    if config.vector_start:
        logger.warning("`vector_start` needs a corpus, so the embeddings start at random. lmjax.setup applies it.")
    return Model(description, tokenizer, weights, dtype)


def _random_weights(config: TransformerConfig, vocab_size: int, seed: int) -> Params:
    inputs = Inputs.blank()
    if config.is_generative:
        encoder_inputs = inputs if config.decoder_layers else None
        return ParameterSpec(GenerativeLM(config, vocab_size=vocab_size), inputs, encoder_inputs).initialize(seed, {})
    return {"encoder": ParameterSpec(Transformer(config, vocab_size=vocab_size), inputs).initialize(seed, {})}
