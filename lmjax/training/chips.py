"""Accelerators' published figures, looked up by the name that JAX gives a device."""

from typing import NamedTuple


class Chip(NamedTuple):
    """The figures of one kind of accelerator."""

    teraflops: float
    """The peak rate of dense bf16 matrix products."""
    gibibytes: float
    """The size of its memory."""
    sustained_teraflops: float | None = None
    """The rate that `lmjax plan` assumes for a step's matmuls: 90% of an A100's peak, and 71% of a later GPU's."""
    sustained_terabytes_per_second: float | None = None
    """The rate that `lmjax plan` assumes for the other kernels' memory traffic: about 90% of the bandwidth."""

    @property
    def memory_bytes(self) -> int:
        """The size of its memory in bytes."""
        return int(self.gibibytes * 2**30)


_V5E = Chip(197, 16)
_V5P = Chip(459, 95)
_V6E = Chip(918, 32)

# The keys are JAX's `device_kind`. Each of the newer TPUs goes by two names.
_CHIPS = {
    "TPU v4": Chip(275, 32),
    "TPU v5 lite": _V5E,
    "TPU v5e": _V5E,
    "TPU v5": _V5P,
    "TPU v5p": _V5P,
    "TPU v6 lite": _V6E,
    "TPU v6e": _V6E,
    "NVIDIA A100-SXM4-40GB": Chip(312, 40, 280, 1.4),
    "NVIDIA A100-PCIE-40GB": Chip(312, 40, 280, 1.4),
    "NVIDIA A100-SXM4-80GB": Chip(312, 80, 280, 1.8),
    "NVIDIA A100 80GB PCIe": Chip(312, 80, 280, 1.7),
    "NVIDIA A100-PCIE-80GB": Chip(312, 80, 280, 1.7),
    "NVIDIA H100 PCIe": Chip(756, 80, 535, 1.8),
    "NVIDIA H100 NVL": Chip(835, 94, 590, 3.5),
    "NVIDIA H100 80GB HBM3": Chip(989, 80, 700, 3.0),
    "NVIDIA H200 NVL": Chip(835, 140, 590, 4.3),
    "NVIDIA H200": Chip(989, 140, 700, 4.3),
    "NVIDIA H200 141GB HBM3e": Chip(989, 140, 700, 4.3),
    "NVIDIA L40S": Chip(362, 45),
    "NVIDIA L40": Chip(181, 45),
    "NVIDIA L4": Chip(121, 22),
}


def find_chip(device_kind: str) -> Chip | None:
    """Returns the figures of a kind of device, if they are known.

    The name must match exactly, since "TPU v4 lite" is not "TPU v4", and a MIG slice is only a part of its GPU.
    """
    return _CHIPS.get(device_kind)
