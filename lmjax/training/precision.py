"""The floating-point types that a model can compute in, and the faster of them on this machine."""

from pathlib import Path

import jax

from lmjax.common.arrays import DTypeName


def fastest_dtype() -> DTypeName:
    """Returns bfloat16 where the hardware multiplies it natively, and float32 elsewhere."""
    if _has_native_bfloat16(jax.devices()[0]):
        return "bfloat16"
    return "float32"


def _has_native_bfloat16(device: jax.Device) -> bool:
    if device.platform == "cpu":
        cpu_info = Path("/proc/cpuinfo")
        return cpu_info.exists() and "avx512_bf16" in cpu_info.read_text()
    # Of the accelerators, only NVIDIA's GPUs before Ampere lack it.
    compute_capability = str(getattr(device, "compute_capability", ""))
    return not compute_capability.startswith(("5.", "6.", "7."))
