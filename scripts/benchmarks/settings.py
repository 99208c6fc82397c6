"""How each side is set up."""

import argparse
import os
from contextlib import AbstractContextManager
from typing import Any, NamedTuple


class Torch(NamedTuple):
    device: str
    bf16: bool
    compiled: bool

    def __str__(self) -> str:
        return ("bf16" if self.bf16 else "fp32") + ", compiled" * self.compiled

    def autocast(self) -> AbstractContextManager:
        import torch

        return torch.autocast(self.device, torch.bfloat16, enabled=self.bf16)

    def forward(self, model: Any, **options: Any) -> Any:
        import torch

        return torch.compile(model, **options) if self.compiled else model

    def wait(self) -> None:
        import torch

        if self.device == "cuda":
            torch.cuda.synchronize()


PEERS = {"fp32": (False, False), "bf16": (True, False), "compiled": (True, True), "fp32-compiled": (False, True)}


def torch_settings(options: argparse.Namespace) -> list[Torch]:
    """Without native bf16, PyTorch is many times slower in it than in fp32."""
    from lmjax.training.precision import fastest_dtype

    native = options.device == "cuda" or fastest_dtype() == "bfloat16"
    usual = ["fp32"] * (options.device == "cpu") + (["bf16", "compiled"] if native else ["fp32-compiled"])
    return [Torch(options.device, *PEERS[name]) for name in options.peers or usual]


def start_jax(device: str) -> str:
    """As the commands do, but with nothing compiled before. Gives the type of the products."""
    platforms = {"cpu": "cpu", "cuda": "cuda,cpu"}[device]  # a run on a GPU has JAX's CPU backend too
    os.environ["JAX_PLATFORMS"] = platforms
    import jax

    from lmjax.commands.process import set_up
    from lmjax.training.precision import fastest_dtype

    jax.config.update("jax_platforms", platforms)
    jax.config.update("jax_enable_compilation_cache", False)
    set_up()
    if device == "cuda" and jax.default_backend() != "gpu":
        raise RuntimeError("JAX finds no GPU. To try the script without one, give --device=cpu.")
    return fastest_dtype()
