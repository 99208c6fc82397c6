"""What XLA's GPU compiler makes of a step. It needs JAX's CUDA plugin, and no GPU."""

import re
from importlib.util import find_spec

import pytest

import lmjax
from tests.support import isolated, result_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("jax_cuda12_plugin"), reason="needs the GPU's compiler, from the cuda extra"),
]


def test_bert_base_moves_under_1_9_megabytes_a_token_and_the_bound_follows():
    flags = "--config=bert_base --topology=h100-1 --train.batch_size=128 --data.final_length=None"
    found = result_of(isolated("-m", "lmjax", "plan", *flags.split(), env={"JAX_PLATFORMS": ""}))
    assert (found["estimated"], found["fits"], found["attention"]) == (False, True, "flash")
    assert 1 < found["megabytes_per_token"] < 1.9
    (phase,) = found["phases"]
    seconds = phase["model_flops"] / 700e12 + found["megabytes_per_token"] * 1e6 * 128 * 128 / 3e12
    assert found["max_tokens_per_second"] == pytest.approx(128 * 128 / seconds)
    assert phase["flops"] == pytest.approx(phase["model_flops"], rel=0.05) and not phase["remat"]


def test_a_step_on_two_machines_has_no_array_of_all_queries_by_all_keys():
    from lmjax.pretraining.learning_rates import fill_learning_rates
    from lmjax.pretraining.recipes.catalog import abstract_objective
    from lmjax.training.planning.hlo import parse_hlo
    from lmjax.training.planning.topologies import find_topology
    from lmjax.training.planning.traffic import list_kernels
    from lmjax.training.stepper_choice import make_stepper

    shape = {"model.layers": 2, "model.width": 128, "model.heads": 2, "model.feed_forward": 64, "model.local_window": 8}
    sizes = {"data.length": 160, "data.final_length": None, "tokenizer.vocab_size": 500, "train.batch_size": 48}
    config = lmjax.preset("fast_base", shape | sizes | {"model.attention_dropout": 0.1, "train.fsdp": 8})
    topology = find_topology("a100-16")
    objective = abstract_objective(config, "bfloat16", 16)
    stepper = make_stepper(objective, fill_learning_rates(config).train, topology.devices)
    text = stepper.compile_within(stepper.batch_shapes(objective.batch(0, 0)), topology.usable_memory).program.as_text()
    written = [array.shape for kernel in list_kernels(parse_hlo(text)) for array in kernel.instruction.results]
    assert (3, 160, 2, 64) in written and not [shape for shape in written if shape.count(160) > 1]
    assert len(re.findall(r'custom_call_target="[^"]*triton', text)) == 4
    assert all(len({device.process_index for device in shards}) == 1 for shards in stepper.mesh.devices)
