"""What `lmjax plan` predicts for a pretraining row on this machine."""

import os
from typing import Any

from benchmarks.settings import start_jax

import lmjax
from accelerator_parts.sizes import pretraining_config


def predict(device: str, preset: str, length: int) -> dict[str, Any]:
    """Returns the plan's figures. It compiles as for an absent GPU, and so takes no memory on the device."""
    os.environ["XLA_FLAGS"] = f"--xla_gpu_autotune_level=0 {os.environ.get('XLA_FLAGS', '')}"
    start_jax(device)
    config = pretraining_config(preset, length, device)
    plan = lmjax.run(lmjax.PlanConfig(**vars(config), topology="local"))
    return {name: plan[name] for name in ("bytes_per_device", "megabytes_per_token", "max_tokens_per_second")}
