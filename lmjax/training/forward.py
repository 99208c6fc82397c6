"""Running a function of the weights and a batch over the device mesh, without training."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from lmjax.common.arrays import LossTerms, Params
from lmjax.nn.execution import ExecutionConfig
from lmjax.training.compiler import compiler_options
from lmjax.training.mesh import make_mesh
from lmjax.training.sharding import batch_sharding, batch_to_devices, replicated_sharding

logger = logging.getLogger(__name__)


class ShardedForward:
    """A compiled `function(params, batch, execution, *static)`, with the batch's rows spread over the devices.

    Every host gives the whole batch, and gets the whole result.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._programs: dict[Mesh, Any] = {}

    def __call__(self, params: Params, batch: Any, *static: Any) -> Any:
        return jax.device_get(self.dispatch(params, batch, *static))

    def dispatch(self, params: Params, batch: Any, *static: Any) -> Any:
        """Starts the function and the copy of its result to the host, and waits for neither."""
        mesh = mesh_of(params)
        result = self._program(mesh)(params, batch_to_devices(batch, mesh), static)
        for array in jax.tree.leaves(result):
            array.copy_to_host_async()
        return result

    def trace(self, params: Params, batch: Any, *static: Any) -> jax.stages.Traced:
        """The program that `dispatch` would run. Nothing is compiled, or put on a device."""
        mesh = mesh_of(params)

        def placed(x: np.ndarray) -> jax.ShapeDtypeStruct:
            shape = (1, len(x) + -len(x) % mesh.size, *x.shape[1:])
            return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(x.dtype), sharding=batch_sharding(mesh))

        return self._program(mesh).trace(params, jax.tree.map(placed, batch), static)

    def _program(self, mesh: Mesh) -> Any:
        """Gives the function under `jax.jit`, for that mesh and with the compiler's options for its devices."""
        if mesh not in self._programs:
            execution = ExecutionConfig(mesh, scan=ExecutionConfig(mesh).platform == "tpu")

            def run(params: Params, batch: Any, static: tuple) -> Any:
                earlier_attention = execution.chosen_kernels.get("attention")
                result = self._function(params, jax.tree.map(lambda x: x[0], batch), execution, *static)
                if execution.platform != "cpu" and execution.chosen_kernels.get("attention") != earlier_attention:
                    logger.info(f"Attention in inference: {execution.chosen_kernels['attention']}.")
                if mesh.is_multi_process:
                    return jax.lax.with_sharding_constraint(result, replicated_sharding(mesh))
                return result

            self._programs[mesh] = jax.jit(run, static_argnums=2, compiler_options=compiler_options(execution))
        return self._programs[mesh]


def mesh_of(params: Params) -> Mesh:
    """The mesh that the weights lie on. For weights on the host, it is one of all devices."""
    sharding = getattr(jax.tree.leaves(params)[0], "sharding", None)
    return getattr(sharding, "mesh", None) or make_mesh()


def mean_losses(parts: Iterable[LossTerms]) -> dict[str, float]:
    """Each term's total over its total weight."""
    fetched = jax.device_get(list(parts))
    totals = {name: np.sum([terms[name] for terms in fetched], axis=0, dtype=float) for name in fetched[0]}
    return {name: float(total / max(weight, 1e-9)) for name, (total, weight) in totals.items()}
