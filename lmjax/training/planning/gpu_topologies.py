"""NVIDIA GPUs described to XLA's compiler, which then compiles for them on a machine that has none."""

import os
from pathlib import Path
from typing import NamedTuple

import jax

GPUS_PER_MACHINE = 8
_GPU_DEVICE_FILES = ("/dev/nvidia0", "/dev/nvidiactl", "/dev/dxg")  # The last is that of Windows's WSL.


class Gpu(NamedTuple):
    """The public figures of a GPU by which XLA chooses its kernels."""

    device_kind: str
    compute_capability: int
    """The major version, such as 9 for an H100."""
    multiprocessors: int
    fp32_units: int
    """The fp32 units of each multiprocessor."""
    shared_kibibytes: int
    """The shared memory of each multiprocessor."""
    l2_mebibytes: int
    gigahertz: float
    gigabytes_per_second: int


GPUS = {
    "a100": Gpu("NVIDIA A100-SXM4-80GB", 8, 108, 64, 164, 40, 1.41, 2039),
    "h100": Gpu("NVIDIA H100 80GB HBM3", 9, 132, 128, 228, 50, 1.98, 3352),
    "h200": Gpu("NVIDIA H200", 9, 132, 128, 228, 50, 1.98, 4800),
}


def compile_only_gpus(gpu: Gpu, count: int, memory: int) -> list[jax.Device] | None:
    """Returns devices that a program can be compiled for but not run on, or None without JAX's CUDA plugin."""
    from jax.experimental import topologies

    machines = -(-count // GPUS_PER_MACHINE)
    layout = f"{machines}x1x{count // machines}"
    allow_missing_gpu()
    try:
        description = topologies.get_topology_desc(
            platform="cuda", target_config=_target_config(gpu, memory), topology=layout
        )
    except NotImplementedError:
        return None
    return description.devices


def allow_missing_gpu() -> None:
    """Lets JAX's CUDA plugin load on a machine without a GPU, where its check of the driver would raise an error."""
    if not any(Path(name).exists() for name in _GPU_DEVICE_FILES):
        os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")


def _target_config(gpu: Gpu, memory: int) -> str:
    """Writes XLA's `GpuTargetConfigProto` as text."""
    features = "ACCELERATED_FEATURES" if gpu.compute_capability >= 9 else "NONE"
    return f"""
        platform_name: "CUDA"
        device_description_str: "{gpu.device_kind}"
        dnn_version_info {{ major: 9 minor: 10 }}
        gpu_device_info {{
            cuda_compute_capability {{ major: {gpu.compute_capability} feature_extension: {features} }}
            core_count: {gpu.multiprocessors}
            fpus_per_core: {gpu.fp32_units}
            clock_rate_ghz: {gpu.gigahertz}
            device_memory_size: {memory}
            memory_bandwidth: {gpu.gigabytes_per_second * 10**9}
            l2_cache_size: {gpu.l2_mebibytes * 2**20}
            shared_memory_per_core: {gpu.shared_kibibytes * 1024}
            shared_memory_per_block_optin: {(gpu.shared_kibibytes - 1) * 1024}
            shared_memory_per_block: 49152
            registers_per_core_limit: 65536
            registers_per_block_limit: 65536
            threads_per_warp: 32
            threads_per_block_limit: 1024
            threads_per_core_limit: 2048
            block_dim_limit_x: {2**31 - 1}
            block_dim_limit_y: 65535
            block_dim_limit_z: 65535
        }}"""
