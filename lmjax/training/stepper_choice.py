"""Chooses the stepper, which takes a run's training steps, for an objective: a model with its data and its loss."""

import logging
from typing import Any

import jax
from jax.sharding import Mesh

from lmjax.training.config import TrainConfig
from lmjax.training.kernel_step import KernelStepper
from lmjax.training.mesh import training_mesh
from lmjax.training.objective import BaseObjective, GradientObjective, KernelObjective, SparseObjective
from lmjax.training.sparse_step import SparseStepper
from lmjax.training.step import GradientStepper

logger = logging.getLogger(__name__)


def make_stepper(
    objective: BaseObjective,
    config: TrainConfig,
    devices: list[jax.Device] | None = None,
    simulated_platform: str | None = None,
) -> Any:
    """Returns the stepper that trains an objective, by default on all of JAX's devices.

    With `simulated_platform`, the devices are CPU devices that stand in for a "gpu" or a "tpu".
    """
    if isinstance(objective, KernelObjective):
        return KernelStepper(objective, config)
    mesh = training_mesh(config, objective.shapes, devices)
    if devices is None:
        _log_mesh(mesh)
    if isinstance(objective, SparseObjective):
        return SparseStepper(objective, config, mesh, simulated_platform)
    if isinstance(objective, GradientObjective):
        return GradientStepper(objective, config, mesh, simulated_platform)
    raise TypeError(f"{type(objective).__name__} must subclass an objective of lmjax.training.objective.")


def _log_mesh(mesh: Mesh) -> None:
    fsdp_size = mesh.shape["fsdp"]
    if fsdp_size > 1:
        logger.info(f"Of the {mesh.size} devices, each {fsdp_size} share one copy of the weights.")
    elif mesh.size > 1:
        logger.info(f"Of the {mesh.size} devices, each has all the weights.")
