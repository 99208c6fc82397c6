"""Runs a function of the weights and a batch over the device mesh, for evaluation and inference."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from lmjax.common.arrays import LossTerms, Params
from lmjax.common.programs import SharedJit
from lmjax.training.batch_layout import BatchLayout
from lmjax.training.compiler import compiler_options, default_execution
from lmjax.training.mesh import make_mesh
from lmjax.training.sharding import replicated_sharding

logger = logging.getLogger(__name__)


class ShardedForward:
    """Compiles `function(params, batch, execution, *static)`, with the batch's rows split over the devices.

    Every host passes the whole batch, and gets the whole result, which may have rows of padding at its end. Each group
    of `rows_per_group` adjacent rows stays on one device.
    """

    def __init__(self, function: Callable[..., Any], rows_per_group: int = 1) -> None:
        self._function = function
        self._rows_per_group = rows_per_group
        self._jitted_by_setting: dict[tuple[Mesh, tuple], SharedJit] = {}

    def __call__(self, params: Params, batch: Any, *static: Any) -> Any:
        """Runs the function, and returns its result on the host."""
        return jax.device_get(self.dispatch(params, batch, *static))

    def dispatch(self, params: Params, batch: Any, *static: Any) -> Any:
        """Starts the function and the copy of its result to the host, and waits for neither."""
        layout = self._layout(params)
        result = self._jitted(layout.mesh, static)(params, layout.put(batch))
        for array in jax.tree.leaves(result):
            array.copy_to_host_async()
        return result

    def trace(self, params: Params, batch: Any, *static: Any) -> jax.stages.Traced:
        """Returns the program that `dispatch` would run. Nothing is compiled, or put on a device."""
        layout = self._layout(params)
        return self._jitted(layout.mesh, static).trace(params, layout.shapes(batch))

    def _layout(self, params: Params) -> BatchLayout:
        return BatchLayout(mesh_of(params), rows_per_group=self._rows_per_group)

    def _jitted(self, mesh: Mesh, static: tuple) -> SharedJit:
        if (mesh, static) not in self._jitted_by_setting:
            self._jitted_by_setting[mesh, static] = self._jit(mesh, static)
        return self._jitted_by_setting[mesh, static]

    def _jit(self, mesh: Mesh, static: tuple) -> SharedJit:
        execution = default_execution(mesh)

        def run(params: Params, micro_batches: Any) -> Any:
            batch = jax.tree.map(lambda x: x[0], micro_batches)
            earlier_kernel = execution.chosen_kernels.get("attention")
            result = self._function(params, batch, execution, *static)
            kernel = execution.chosen_kernels.get("attention")
            if execution.platform != "cpu" and kernel != earlier_kernel:
                logger.info(f"Attention in inference: {kernel}.")
            if mesh.is_multi_process:
                return jax.lax.with_sharding_constraint(result, replicated_sharding(mesh))
            return result

        return SharedJit(run, mesh, compiler_options=compiler_options(execution))


def mesh_of(params: Params) -> Mesh:
    """Returns the mesh that the weights lie on. For weights on the host, it is a mesh of all devices."""
    sharding = getattr(jax.tree.leaves(params)[0], "sharding", None)
    return getattr(sharding, "mesh", None) or make_mesh()


def mean_losses(losses_by_batch: Iterable[LossTerms]) -> dict[str, float]:
    """Returns each named loss's mean over several batches: the total of its sums over the total of its weights."""
    batches = jax.device_get(list(losses_by_batch))
    means = {}
    for name in batches[0]:
        total, weight = np.sum([losses[name] for losses in batches], axis=0, dtype=float)
        means[name] = float(total / max(weight, 1e-9))
    return means
