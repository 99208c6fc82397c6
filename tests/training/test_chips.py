import pytest

from lmjax.training import chips


@pytest.mark.parametrize(
    ("kind", "figures"),
    [
        ("TPU v5e", (197, 16)),
        ("TPU v5 lite", (197, 16)),
        ("TPU v5", (459, 95)),
        ("TPU v5p", (459, 95)),
        ("TPU v6e", (918, 32)),
        ("NVIDIA H100 NVL", (835, 94)),
        ("NVIDIA L40S", (362, 45)),
        ("TPU v4 lite", None),
        ("NVIDIA A100-SXM4-80GB MIG 1g.10gb", None),
    ],
)
def test_a_device_kind_has_its_makers_teraflops_and_gibibytes(kind, figures):
    chip = chips.find_chip(kind)
    assert (chip and (chip.teraflops, chip.gibibytes)) == figures
