"""Checkpoint averaging: the saved model is the mean of the weights at several points near the end of its run.

The mean is kept as the run goes, and is saved in its checkpoints. So it does not depend on when those are written.
"""

import jax
import jax.numpy as jnp

from lmjax.common.arrays import Array, Params
from lmjax.training.config import TrainConfig
from lmjax.training.progress import Progress


def is_snapshot_due(config: TrainConfig, progress: Progress, total_steps: float) -> bool:
    """Returns whether the weights join the mean after this step. The last step's are added by `Trainer.conclude`."""
    num_left_before_last = config.average - 1 - progress.num_averaged
    steps_left = total_steps - progress.step
    return 0 < steps_left <= num_left_before_last * max(config.average_every * total_steps, 1)


def add_to_mean(mean: Params | None, params: Params, count: int) -> Params:
    """Returns the mean of `params` and of the `count` earlier weights whose mean is given."""
    if mean is None:
        return jax.tree.map(jnp.copy, params)  # The next step overwrites the training state.

    def update(old: Array, new: Array) -> Array:
        return old + ((new - old) / (count + 1)).astype(old.dtype)

    return jax.tree.map(update, mean, params)
