"""Accelerators' published figures."""

from typing import NamedTuple


class Chip(NamedTuple):
    teraflops: float
    """The peak of dense bf16 products."""
    gibibytes: float


# By the start of JAX's `device_kind`, the more particular first.
_CHIPS = {
    "TPU v4": Chip(275, 32),
    "TPU v5 lite": Chip(197, 16),
    "TPU v5": Chip(459, 95),
    "TPU v6 lite": Chip(918, 32),
    "NVIDIA A100-SXM4-40GB": Chip(312, 40),
    "NVIDIA A100-PCIE-40GB": Chip(312, 40),
    "NVIDIA A100": Chip(312, 80),
    "NVIDIA H100 PCIe": Chip(756, 80),
    "NVIDIA H100 80GB": Chip(989, 80),
    "NVIDIA H200 NVL": Chip(835, 140),
    "NVIDIA H200": Chip(989, 140),
    "NVIDIA L40S": Chip(362, 45),
    "NVIDIA L40": Chip(181, 45),
    "NVIDIA L4": Chip(121, 22),
}


def find_chip(kind: str) -> Chip | None:
    return next((chip for start, chip in _CHIPS.items() if kind.startswith(start)), None)
