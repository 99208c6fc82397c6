"""Prints an embedder's gradient on several devices and micro-batches, with dropout, for `test_objective.py`."""

import json
import sys

import jax

import lmjax
from lmjax.training.step import compute_gradients
from lmjax.training.stepper_choice import make_stepper
from tests.finetuning.similarity.support import config_for, objective_for


def gradient(objective, num_devices, accumulation):
    config = lmjax.TrainConfig(accumulation=accumulation, learning_rate=1.0)
    stepper = make_stepper(objective, config, jax.devices()[:num_devices])
    batch, _ = stepper.load_batch(0, 0)
    compute = jax.jit(lambda params, batch: compute_gradients(objective, params, *batch, (), stepper.execution))
    grads, _, _ = compute(jax.device_get(objective.init()), batch)
    return grads["tuned"]["table"].tolist()


if __name__ == "__main__":
    objective = objective_for(config_for(*sys.argv[1:], {"train.batch_size": 25, "retriever": "bm25"}))
    print(json.dumps([gradient(objective, *layout) for layout in [(1, 1), (3, 2)]]))
