"""The device mesh, on stand-ins that have the attributes of real TPUs and GPUs."""

import itertools
from dataclasses import dataclass

import jax
import numpy as np
import pytest

from lmjax import TrainConfig
from lmjax.training.batch_layout import BatchLayout
from lmjax.training.mesh import make_mesh, training_mesh
from lmjax.training.planning.topologies import TPU_SLICES

BERT_BASE = 110_000_000
BERT_LARGE = 335_000_000


@dataclass(frozen=True)
class Device:
    id: int
    process_index: int
    slice_index: int
    platform: str
    device_kind: str
    coords: tuple[int, ...] = ()
    core_on_chip: int = 0


def tpus(name, slices=1):
    """A host has a block of 2 x 2 chips, and the devices are listed host by host."""
    sizes = [int(size) for size in TPU_SLICES[name].shape.split("x")]
    sizes += [1] * (3 - len(sizes))
    chips = itertools.product(range(slices), *map(range, sizes))
    by_host = sorted((number, z, y // 2, x // 2, y, x) for number, x, y, z in chips)
    kind = TPU_SLICES[name].device_kind
    return [
        Device(index, index // 4, number, "tpu", kind, (x, y, z))
        for index, (number, z, _, _, y, x) in enumerate(by_host)
    ]


def gpus(*per_machine):
    """Each GPU has a process of its own, as under Slurm."""
    machines = [machine for machine, count in enumerate(per_machine) for _ in range(count)]
    return [Device(index, index, machine, "gpu", "NVIDIA H100") for index, machine in enumerate(machines)]


def divisors(number):
    return [size for size in range(1, number + 1) if number % size == 0]


def assert_is_arrangement(mesh, devices, shards):
    assert dict(mesh.shape) == {"data": len(devices) // shards, "fsdp": shards}
    assert sorted(device.id for device in mesh.devices.flat) == list(range(len(devices)))


@pytest.mark.parametrize("name", TPU_SLICES)
def test_every_tpu_slice_has_a_mesh_for_every_fsdp_size(name):
    devices = tpus(name)
    for shards in divisors(len(devices)):
        assert_is_arrangement(make_mesh(shards, devices), devices, shards)


@pytest.mark.parametrize(
    "devices",
    [
        gpus(8),
        gpus(1, 1),
        gpus(8, 8, 8),
        gpus(6, 6),
        gpus(4, 4, 4, 4),
        tpus("v6e-16", slices=2),
        tpus("v4-64", slices=3),
    ],
    ids=["8 GPUs", "2 x 1", "3 x 8", "2 x 6", "4 x 4", "2 x v6e-16", "3 x v4-64"],
)
def test_the_fsdp_axis_crosses_the_fewest_slices_that_can_share_it_equally(devices):
    slice_size = sum(device.slice_index == 0 for device in devices)
    for shards in divisors(len(devices)):
        mesh = make_mesh(shards, devices)
        assert_is_arrangement(mesh, devices, shards)
        fewest = min(count for count in divisors(shards) if slice_size % (shards // count) == 0)
        assert {len({device.slice_index for device in group}) for group in mesh.devices} == {fewest}


def test_machines_with_unequal_numbers_of_gpus_have_a_mesh():
    devices = gpus(8, 4)
    for shards in divisors(12):
        assert_is_arrangement(make_mesh(shards, devices), devices, shards)
    assert [{device.slice_index for device in group} for group in make_mesh(4, devices).devices] == [{0}, {0}, {1}]


@pytest.mark.parametrize(
    ("parameters", "devices", "shards"),
    [
        (4_000_000, gpus(8, 8), 1),
        (BERT_BASE, tpus("v6e-16"), 2),
        (BERT_LARGE, tpus("v5p-1024"), 8),
        (BERT_LARGE, gpus(2), 2),
        (BERT_LARGE, gpus(8, 8, 8), 8),  # Six would do, but would cross machines.
        (BERT_LARGE, gpus(4, 4, 4, 4), 4),
        (BERT_BASE, gpus(1, 1), 1),
        (10 * BERT_LARGE, gpus(8, 8, 8, 8), 16),
        (100 * BERT_LARGE, gpus(8, 8), 16),
    ],
)
def test_by_default_only_a_model_too_large_for_one_machine_is_sharded_over_several(parameters, devices, shards):
    shapes = {"weights": jax.ShapeDtypeStruct((parameters,), np.float32)}
    assert training_mesh(TrainConfig(), shapes, devices).shape["fsdp"] == shards
    assert training_mesh(TrainConfig(fsdp=len(devices)), shapes, devices).shape["fsdp"] == len(devices)


@pytest.mark.parametrize("name", ["v5e-16", "v6e-32", "v4-64"])
def test_a_host_cuts_the_rows_that_jax_lays_on_its_devices(name, monkeypatch):
    devices = tpus(name)
    batch = np.arange(2 * 3 * len(devices)).reshape(2, -1)
    for shards, host in itertools.product(divisors(len(devices)), range(len(devices) // 4)):
        layout = BatchLayout(make_mesh(shards, devices), num_micro_batches=2)
        parts = layout.sharding.devices_indices_map(batch.shape)
        expected = np.hstack([batch[part] for device, part in parts.items() if device.process_index == host])
        monkeypatch.setattr(jax, "process_index", lambda host=host: host)
        np.testing.assert_array_equal(layout.local_rows(batch.size), np.sort(expected))
