"""Prints a contrastive loss's gradient on 1, 3 and 4 devices with 1 to 3 micro-batches, for `test_batch_layout.py`."""

import json

import jax
import jax.numpy as jnp
import numpy as np

from lmjax import TrainConfig
from lmjax.common.arrays import Role
from lmjax.data.batching.epochs import EpochBatcher
from lmjax.data.batching.row_groups import example_indices, gather_examples
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.training.forward import ShardedForward, mean_losses
from lmjax.training.objective import Objective
from lmjax.training.step import compute_gradients
from lmjax.training.stepper_choice import make_stepper

_random = np.random.default_rng(0)
TABLE = _random.normal(0, 0.2, (20, 4)).astype(np.float32)
# Each example is a query, its positive, and one or two negatives.
EXAMPLES = [list(range(4 * number, 4 * number + 3 + number % 2)) for number in range(7)]
TEXTS = [_random.integers(1, 20, length) for length in _random.integers(40, 129, 28)]


class Contrastive(Objective):
    """A text's vector is the sum of its tokens' vectors. The query should score its positive above its negatives."""

    def __init__(self):
        texts = [TokenSequence.from_ids(ids) for ids in TEXTS]
        self.batcher = EpochBatcher(texts, len(EXAMPLES), seed=0, width=4, examples=EXAMPLES)
        self.rows_per_group = self.batcher.rows_per_group
        self.loss_weights = {"contrastive": 1.0}
        self.roles = {"table": Role.TABLE}
        self.shapes = jax.eval_shape(self.init)

    def init(self):
        return {"table": TABLE}

    def batch(self, step, progress):
        packed = self.batcher.batch(step)
        examples = [EXAMPLES[number] for number in self.batcher.example_numbers(step)]
        inputs = packed.inputs()
        indices = example_indices(packed, examples, self.rows_per_group)
        return {"inputs": inputs, "examples": indices, "tokens": (inputs.segments > 0).sum(1)}

    def loss(self, params, batch, dropout_keys, execution):
        in_text = batch["inputs"].segment_masks(batch["examples"].shape[1])
        text_vectors = jnp.einsum("rst,rtw->rsw", in_text.astype(float), params["table"][batch["inputs"].ids])
        vectors, is_text = gather_examples(text_vectors, batch["examples"])
        scores = jnp.einsum("rsw,rsmw->rsm", vectors[:, :, 0], vectors[:, :, 1:]) / 50
        losses = -jax.nn.log_softmax(jnp.where(is_text[..., 1:], scores, -1e9))[..., 0]
        is_example = is_text[..., 0].astype(float)
        return {"contrastive": ((losses * is_example).sum(), is_example.sum())}

    def evaluate(self, params):
        forward = ShardedForward(lambda p, batch, execution: self.loss(p, batch, None, execution), self.rows_per_group)
        return mean_losses([forward(params, self.batch(0, 0))])


def gradient(objective, num_devices, accumulation):
    config = TrainConfig(accumulation=accumulation, learning_rate=1.0)
    stepper = make_stepper(objective, config, jax.devices()[:num_devices])
    batch, _ = stepper.load_batch(0, 0)
    for shard in batch.micro_batches["tokens"].addressable_shards:
        assert shard.data.shape[1] % objective.rows_per_group == 0
    compute = jax.jit(lambda params, batch: compute_gradients(objective, params, *batch, (), stepper.execution))
    grads, _, _ = compute(objective.init(), batch)
    return grads["table"].tolist()


if __name__ == "__main__":
    objective = Contrastive()
    gradients = [gradient(objective, *layout) for layout in [(1, 1), (1, 3), (3, 1), (4, 2)]]
    rows = len(objective.batch(0, 0)["tokens"])
    print(json.dumps({"gradients": gradients, "rows": rows} | objective.evaluate(objective.init())))
