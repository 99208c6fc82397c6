"""Several hosts, buckets and failures. Each runs where no address but loopback can be reached."""

import signal
import time
from pathlib import Path

import numpy as np
import pytest

import lmjax
from lmjax import UserError
from lmjax.training import hosts
from tests.support import (
    ROOT,
    TINY,
    assert_same_bits,
    flags,
    isolated,
    records,
    result_of,
    tiny_pretraining,
    two_machines,
)


@pytest.mark.slow
def test_corpus_cache_and_workdir_may_lie_in_a_bucket(corpus, table, pretrained, tmp_path):
    found = result_of(isolated(Path(__file__).with_name("bucket_journey.py"), corpus, table, tmp_path))
    assert [part["complete"] for part in found["parts"]] == [False, True]
    assert found["first"] == found["again"] and found["first"]["model"] == "gs://lab/run/model"
    assert "`train.seed` was 0 and is now 1" in found["other"] and "matches no object" in found["taken"]
    assert {"loss.png", "metrics.jsonl", "run.json", "model/lmjax.json"} <= set(found["names"])
    assert found["resumed"]["resumed_from"] == 8 and found["tuned"]["examples"] == 20 and found["report"]
    assert "gs://lab/run is in use by another run" in found["second"] and found["silent"] == []
    assert sum(name.endswith("notes.txt") for name in found["after"]) == 6
    assert [name for name in found["after"] if name.startswith(".locks")] == [".locks/notes.txt"]
    steps = {name.split("/")[1] for name in found["after"] if name.startswith("checkpoints/")}
    assert set(filter(str.isdecimal, steps)) == {"4", "12"}
    for saved in ("checkpoint", "model"):
        assert_same_bits(lmjax.load(tmp_path / saved).weights, lmjax.load(pretrained).weights)


@pytest.mark.slow
def test_sharded_runs_have_the_losses_of_one_device_and_go_on_from_its_checkpoints(corpus, table):
    inputs = [f"--corpus={corpus}", f"--table={table}", "--text=body", "--label=topic"]
    found = result_of(isolated(ROOT / "scripts/layouts.py", *inputs, "--runs", "elmo", "cbow", "--layouts", "sharded"))
    assert [max(each.values()) < 1e-4 for each in found.values()] == [True, True]


def two_hosts(corpus, workdir, changes, slurm=False, second=(), program=("-m", "lmjax.pretrain")):
    """Pretrains on two machines, each with a cache of its own. `second` and `program` are the second's."""
    settings = TINY | {"config": "bert_tiny", "data.train": corpus, "workdir": workdir, "train.fsdp": 2} | changes

    def own_settings(number):
        place = {"train.hosts": 2, "train.host": number, "train.coordinator": "127.0.0.1:7070"}
        return settings | {"data.cache": workdir.parent / f"cache{number}"} | ({} if slurm else place)

    def slurm_env(number):
        env = {"SLURM_JOB_ID": "7", "SLURM_STEP_NODELIST": "localhost", "SLURM_PROCID": str(number)}
        return env | {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0"}

    return two_machines(
        workdir.parent,
        ["-m", "lmjax.pretrain", *flags(own_settings(0))],
        [*program, *flags(own_settings(1) | dict(second))],
        envs=[slurm_env(number) if slurm else {} for number in range(2)],
    )


@pytest.fixture(scope="module")
def seen_by_hosts(pretrained, tmp_path_factory):
    """What each of two machines with two devices finds in `host_journey.py`."""
    folder = tmp_path_factory.mktemp("hosts")
    lines = [[Path(__file__).with_name("host_journey.py"), number, pretrained, folder] for number in range(2)]
    return [result_of(process) for process in two_machines(folder, *lines, devices=2)]


def test_the_fsdp_axis_stays_on_one_machine_unless_it_is_larger(seen_by_hosts):
    for seen in seen_by_hosts:
        assert seen["machines"] == {"1": [[0], [0], [1], [1]], "2": [[0, 0], [1, 1]], "4": [[0, 0, 1, 1]]}


def test_rows_and_the_clock_are_right_though_a_host_s_devices_are_not_adjacent(seen_by_hosts):
    for seen in seen_by_hosts:
        assert seen["rows"] == [[1, 2, 3, 4, 5, 6, 7, 8], [9, 10, 11, 0, 0, 0, 0, 0]]
        assert seen["clock"] == [15, 2, 0.5]


def test_each_host_loads_a_model_without_the_others_and_they_embed_as_one_does(seen_by_hosts, pretrained):
    expected = lmjax.load(pretrained).embed(["The goat and the barn.", "The whale."])
    for seen in seen_by_hosts:
        np.testing.assert_allclose(seen["vectors"], expected, atol=1e-5)


def test_hosts_never_look_in_the_compilation_cache(seen_by_hosts):
    for seen in seen_by_hosts:
        assert seen["cache_requests_before_joining"] > 0
        assert seen["compiled"] > 0
        assert seen["cache_requests"] == 0


@pytest.mark.slow
def test_two_hosts_run_as_one_device_does_and_a_signal_to_one_stops_both_at_one_step(corpus, tmp_path):
    changes, workdir = {"train.steps": 200, "train.checkpoint_every": 20, "train.log_every": 1}, tmp_path / "run"
    processes = two_hosts(corpus, workdir, changes, slurm=True)
    while not (workdir / "checkpoints" / "20").exists():
        assert [process.poll() for process in processes] == [None, None], [x.communicate() for x in processes]
        time.sleep(0.01)
    processes[1].send_signal(signal.SIGTERM)
    endings = [process.communicate(timeout=100)[1].splitlines()[-1] for process in processes]
    saved = max(int(path.name) for path in workdir.glob("checkpoints/[0-9]*"))
    assert endings == [f"Stopped and saved at step {saved}. The same command goes on."] * 2
    assert [process.returncode for process in processes] == [143, 143]

    assert lmjax.run(tiny_pretraining(corpus, workdir, changes))["resumed_from"] == saved
    lmjax.run(tiny_pretraining(corpus, tmp_path / "alone", changes))
    assert records(workdir, "train_loss") == pytest.approx(records(tmp_path / "alone", "train_loss"), abs=1e-4)


LATE_TO_END = """import time
from lmjax.commands import main
run = main.run
main.run = lambda *given, **options: (run(*given, **options), time.sleep(2))[0]
main.main("pretrain")"""


@pytest.mark.slow
def test_a_mistake_that_one_host_sees_ends_both_alike_though_one_is_late(corpus, tmp_path):
    processes = two_hosts(
        corpus, tmp_path / "run", {}, second={"workdir": tmp_path / "unshared"}, program=("-c", LATE_TO_END)
    )
    for process in processes:
        assert "is not shared by the hosts" in process.communicate(timeout=100)[1]
    assert [process.returncode for process in processes] == [2, 2]


@pytest.mark.slow
def test_a_run_that_loses_a_host_ends_with_the_bits_of_an_unbroken_one(corpus):
    options = ["--hosts=2", "--own-boot-ids", "--kills=1", "--steps=60"]
    found = result_of(isolated(ROOT / "scripts/kills.py", f"--corpus={corpus}", *options))
    assert found["same_weights"] and found["resumed_from"] > 0


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_its_last_checkpoint_goes_on(corpus, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    changes = {"train.steps": 400, "train.keep_checkpoints": 100}
    settings = TINY | changes | {"config": "bert_tiny", "data.train": corpus, "workdir": disk / "run"}
    script = f"""import shutil, subprocess, sys
status = subprocess.call([sys.executable, "-m", "lmjax.pretrain", *{flags(settings)}])
shutil.copytree("{disk}/run", "{tmp_path}/run")
sys.exit(status)"""
    process = isolated("-c", script, setup=f"mount -t tmpfs -o size=700k none {disk}")
    error = process.communicate(timeout=200)[1]
    assert process.returncode == 1 and "No space left on device" in error.splitlines()[-1] and "Traceback" not in error
    saved = max(int(path.name) for path in tmp_path.glob("run/checkpoints/*") if path.name.isdecimal())
    assert (
        lmjax.run(tiny_pretraining(corpus, tmp_path / "run", changes | {"train.checkpoint_every": 400}))["resumed_from"]
        == saved
    )


@pytest.mark.parametrize(
    ("env", "tpu", "method"),
    [
        ({}, False, None),
        ({"SLURM_JOB_ID": "7", "SLURM_NTASKS": "8"}, False, None),  # in a batch script, outside srun
        ({"SLURM_STEP_NUM_TASKS": "8"}, False, "slurm"),
        ({}, True, "gcetpu"),
        ({"TPU_WORKER_HOSTNAMES": "a,b"}, True, "gketpu"),
        ({"TPU_WORKER_HOSTNAMES": "localhost"}, True, None),
    ],
)
def test_a_cluster_is_told_from_this_machine_alone_and_named_as_jax_names_it(monkeypatch, env, tpu, method):
    from jax._src.clusters import ClusterEnv

    monkeypatch.setattr("os.environ", env)
    monkeypatch.setattr(hosts, "has_tpu", lambda: tpu)
    assert hosts._detect_cluster() == method and method in [None, *(kind.name for kind in ClusterEnv._cluster_types)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.hosts": 2}, "together"),
        ({"train.hosts": 2, "train.host": 2, "train.coordinator": "a:1"}, "from 0 to under N"),
        ({"train.coordinator": "first"}, "HOST:PORT"),
        ({"train.coordinator": "first:1"}, "needs `train.hosts`"),
        ({"data.cache": "s3://lab/cache"}, "is a URL"),
        ({"train.fsdp": 3}, "does not divide the 1 device"),
    ],
)
def test_a_mistake_is_named(corpus, tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        lmjax.run(tiny_pretraining(corpus, tmp_path, changes))


@pytest.mark.parametrize("preset", ["bert_tiny", "elmo_tiny", "cbow"])
def test_prepare_leaves_pretraining_nothing_to_tokenize(cli, corpus, tmp_path, monkeypatch, preset):
    given = f"--config={preset} --data.train={corpus} --data.cache={tmp_path}/cache"
    status, (result,), _ = cli(f"prepare {given}")
    (index,) = tmp_path.glob("cache/tokens/*/index.json")
    assert status == 0 and result["tokens"] == index.with_name("starts.bin").stat().st_size > 1000
    assert not (tmp_path / "runs").exists()
    for name in ("token_cache.train_tokenizer", "token_cache.train_word_tokenizer", "shards.Shards.make"):
        monkeypatch.setattr(f"lmjax.data.corpus.{name}", lambda *_: pytest.fail("made again"))
    monkeypatch.setattr("lmjax.workdir.run_folder.fit", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
    assert cli(f"pretrain {given}")[0] == 130
