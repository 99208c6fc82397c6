"""Chooses how XLA compiles training steps and inference for each platform."""

from dataclasses import replace
from typing import Any

from jax.sharding import Mesh

from lmjax.nn.execution import ExecutionConfig


def default_execution(mesh: Mesh, simulated_platform: str | None = None) -> ExecutionConfig:
    """Returns how a model runs on a mesh by default. On a TPU, it scans over a transformer's blocks."""
    execution = ExecutionConfig(mesh, simulated_platform=simulated_platform)
    return replace(execution, scan=execution.platform == "tpu")


def compiler_options(execution: ExecutionConfig) -> dict[str, Any]:
    """Returns XLA's options for the devices."""
    if execution.simulated_platform:
        # A CPU would otherwise run independent parts at once, in more memory than an accelerator needs.
        return {"xla_cpu_enable_concurrency_optimized_scheduler": False}
    if execution.platform != "gpu":
        return {}
    options: dict[str, Any] = {
        # Every matmul goes to cuBLAS, so a run has the kernels that `lmjax plan` counted, and fewer to autotune.
        "xla_gpu_enable_triton_gemm": False,
        # XLA would join a gated MLP's two products, and then copy their gradients side by side.
        "xla_gpu_dot_merger_threshold_mb": 0,
    }
    if not execution.has_real_devices:
        options["xla_gpu_autotune_level"] = 0
    return options
