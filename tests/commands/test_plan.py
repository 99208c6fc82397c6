from importlib.util import find_spec

import jax
import pytest

import lmjax
from lmjax import UserError
from lmjax.pretraining.recipes.catalog import abstract_objective
from lmjax.training import chips
from lmjax.training.memory import program_bytes
from lmjax.training.planning.collectives import collective_results
from lmjax.training.planning.topologies import find_topology
from lmjax.training.stepper_choice import make_stepper
from tests.support import isolated, result_of

SMALL = {"model.layers": 4, "model.width": 128, "model.heads": 2, "model.feed_forward": 512, "model.max_length": 96}
SMALL |= {"data.length": 96, "data.final_length": None, "tokenizer.vocab_size": 501, "train.batch_size": 160}


@pytest.fixture(autouse=True)
def without_accelerators_compilers(monkeypatch):
    monkeypatch.setattr("lmjax.training.planning.topologies.compile_only_gpus", lambda *_: None)
    monkeypatch.setattr("lmjax.training.planning.topologies.find_spec", lambda _: None)


def analytic_flops(layers, width, hidden, vocab, rows, length):
    """Six for each weight and token, with attention's products; the last layer and the head see 15% of the tokens."""
    block = 4 * width**2 + 2 * width * hidden + 2 * length * width
    return 6 * rows * length * ((layers - 1) * block + 2 * width**2 + 0.15 * (block - width**2 + width * vocab))


@pytest.mark.slow
def test_it_counts_the_step_and_names_what_makes_it_fit(monkeypatch):
    def plan(gibibytes, changes=None):
        monkeypatch.setitem(chips._CHIPS, "TPU v5 lite", chips.Chip(197, gibibytes))
        config = lmjax.preset("bert_base", SMALL | (changes or {}))
        return lmjax.run(lmjax.PlanConfig(**vars(config), topology="v5litepod-8", utilization=0.5))

    saving = plan(16, {"train.remat": True})
    found = plan(1.1 * saving["bytes_per_device"] / 2**30, {"train.remat": False})
    assert saving["fits"] and not found["fits"] and found["remedy"] == "--train.remat=true"
    expected = analytic_flops(4, 128, 512, 501, 160, 96)
    assert found["phases"][0]["model_flops"] == pytest.approx(expected, rel=0.02)
    assert 0.9 * expected < found["phases"][0]["flops"] < saving["phases"][0]["flops"] < 1.45 * expected
    assert found["days"] == pytest.approx(1e6 * expected / (8 * 197e12 * 0.5) / 86_400, rel=0.02)
    assert found["attention"] == "einsum, since splash has no attention dropout" and found["estimated"]


def test_without_the_cuda_extra_a_gpus_plan_is_an_estimate_and_has_no_bound(cli):
    shape = "--model.layers=1 --model.width=16 --model.feed_forward=16 --data.length=32 --tokenizer.vocab_size=50"
    status, (found,), log = cli(f"plan --config=fast_tiny --topology=H100-1 {shape} --train.optimizer=adamw")
    assert status == 0 and found["estimated"] and found["fits"] and found["device_memory"] == 80 * 2**30
    assert found["megabytes_per_token"] is None and found["max_tokens_per_second"] is None
    assert "an estimate" in log and "lmjax[cuda]" in log


@pytest.mark.slow
def test_a_sharded_step_holds_an_eighth_of_the_state_and_sends_no_activations():
    config, topology = lmjax.preset("bert_base", SMALL | {"train.fsdp": 8}), find_topology("v5e-8")
    objective = abstract_objective(config, "bfloat16", 8)
    stepper = make_stepper(objective, config.train, topology.devices, topology.simulated_platform)
    compiled = stepper.trace(stepper.batch_shapes(objective.batch(0, 0))).lower().compile()
    state = 3 * 4 * sum(x.size for x in jax.tree.leaves(objective.shapes))
    assert state / 8 < compiled.memory_analysis().alias_size_in_bytes < state / 7
    sent = list(collective_results(compiled.as_text()))
    assert "all-gather" in {kind for kind, *_ in sent} and max(size for *_, size in sent) <= 4 * 512 * 128
    assert not [shape for _, shape, _ in sent if {20, 160, 20 * 96, 160 * 96} & set(shape)]


@pytest.mark.parametrize(("preset", "part", "name"), [("elmo", "softmax", "table"), ("cbow", "contexts", "tokens")])
def test_word_tables_are_split_by_rows_whatever_their_number(preset, part, name):
    config = lmjax.preset(preset, {"tokenizer.vocab_size": 10_002, "train.fsdp": 8})
    stepper = make_stepper(abstract_objective(config, "bfloat16", 8), config.train, find_topology("v5e-8").devices)
    table = stepper.shapes.params[part][name]
    assert table.sharding.shard_shape(table.shape) == (1251, table.shape[1])
    assert stepper.checkpoint_shapes.params[part][name].shape[0] == 10_007


@pytest.mark.parametrize(("name", "chips"), [("v4-32", 16), ("v5e-16", 16), ("v5p-8", 4), ("v6e-1", 1)])
def test_a_slices_name_counts_chips_or_cores_as_googles_do(name, chips):
    assert len(find_topology(name).devices) == chips


@pytest.mark.parametrize(
    ("preset", "topology", "message"),
    [
        ("bert_tiny", "", "`topology` is missing"),
        ("bert_tiny", "v5e-7", "v5e-4, v5e-8"),
        ("bert_tiny", "h100-12", "h100-12` is unknown.*a100-N, h100-N, h200-N.*v5e-8"),
        ("bert_tiny", "b200-8", "b200-8` is unknown.*a100-N, h100-N, h200-N"),
        ("bert_tiny", "h100-0", "h100-0` is unknown"),
        ("bert_tiny", "v5e-64", "Use a multiple of 64"),
        ("glove", "v5e-8", "CPU alone"),
    ],
)
def test_a_mistake_is_named(preset, topology, message):
    with pytest.raises(UserError, match=message):
        lmjax.run(lmjax.PlanConfig(**vars(lmjax.preset(preset)), topology=topology))


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("libtpu"), reason="needs the TPU's compiler, from the tpu extra")
def test_the_tpus_own_compiler_takes_the_splash_kernel():
    found = result_of(isolated("-m", "lmjax", "plan", "--config=fast_tiny", "--topology=v5e-8"))
    assert (found["fits"], found["attention"], found["estimated"]) == (True, "splash", False)


def test_a_step_gets_remat_only_where_it_would_not_fit_and_the_config_leaves_that_open():
    def compiled(memory, changes):
        sizes = {"model.layers": 2, "model.width": 8, "model.feed_forward": 8, "train.batch_size": 2}
        config = lmjax.preset("gpt_tiny", SMALL | sizes | {"data.length": 8} | changes)
        objective = abstract_objective(config, "float32", 1)
        stepper = make_stepper(objective, config.train)
        return stepper.compile_within(stepper.batch_shapes(objective.batch(0, 0)), memory)

    plain = compiled(2**40, {})
    tight = compiled(program_bytes(plain.program) - 1, {})
    assert (plain.remat, tight.remat) == (False, True)
    assert "rematted_computation" in tight.program.as_text() and "rematted_computation" not in plain.program.as_text()
    assert not compiled(1, {"train.remat": False}).remat


@pytest.mark.parametrize("fraction", ["abc", "75", "0"])
def test_a_gpus_usable_memory_follows_the_share_that_jax_is_given(monkeypatch, fraction):
    assert find_topology("h100-1").usable_memory == pytest.approx(0.95 * 0.75 * 80 * 2**30)
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", ".9")
    assert find_topology("h200-2").usable_memory == pytest.approx(0.95 * 0.9 * 140 * 2**30)
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", fraction)
    with pytest.raises(UserError, match=f"XLA_CLIENT_MEM_FRACTION is '{fraction}'"):
        find_topology("h100-1")
