import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lmjax
from lmjax import UserError
from lmjax.common.errors import RunError
from lmjax.io.cache import entry_name, load_or_build
from lmjax.io.storage import atomic_write, write_text
from tests.support import ROOT, tiny_finetuning

STORED = ROOT / "tests/promises/v1"


@pytest.mark.parametrize(
    "line",
    [
        "embed --model={0}/bert --input={0}/corpus.txt --output={1}.npy",
        "predict --model={0}/tagger --input={0}/corpus.txt --output={1}.jsonl",
        "evaluate --model={0}/finetuning --data={0}/table.csv --report={1}",
        "export --model={0}/bert --output={1}",
        "export --model={0}/vectors --output={1}.txt",
        "neighbors goat --model={0}/vectors --map={1}.png",
        "probe heads --model={0}/bert --sentence=goat --output={1}.html",
        "demo --data_only --workdir={1}",
    ],
)
@pytest.mark.parametrize(("place", "cause"), [("gs://lab/a", "is a URL"), ("mine/a", "mine is a file")])
def test_an_output_that_cannot_be_written_is_refused(cli, line, place, cause):
    Path("mine").write_text("notes")
    status, _, err = cli(line.format(STORED, place))
    assert status == 2 and cause in err and [path.name for path in Path().iterdir()] == ["mine"]


def test_a_model_is_not_saved_in_a_folder_named_like_a_bucket():
    with pytest.raises(UserError, match="is a URL"):
        lmjax.load(STORED / "bert").save("gs://lab/model")


def test_vectors_are_not_written_under_another_formats_name(cli):
    status, _, err = cli(f"embed --model={STORED}/bert --input={STORED}/corpus.txt --output=vectors.csv")
    assert status == 2 and "End its name in .npy" in err


def test_glue_keeps_a_submission_that_it_did_not_make(cli):
    Path("glue/RTE").mkdir(parents=True)
    Path("glue/RTE/train.tsv").write_text("sentence1\tsentence2\tlabel\na\tb\tentailment\n")
    Path("submission.zip").write_text("mine")
    status, _, err = cli(f"finetune --model={STORED}/bert --task=glue --data=glue --workdir=.")
    assert status == 2 and "holds submission.zip" in err and Path("submission.zip").read_text() == "mine"


def test_a_run_that_was_interrupted_in_its_report_writes_it_when_started_again(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    changes = {"train.steps": 2, "train.checkpoint_every": 2}
    config = tiny_finetuning(STORED / "bert", STORED / "table.csv", tmp_path, changes)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("lmjax.tasks.classify.draw_confusions", interrupt)
        lmjax.run(config)
    assert (tmp_path / "model/lmjax.json").exists() and not (tmp_path / "report").exists()
    assert lmjax.run(config)["step"] == 2 and (tmp_path / "report/confusion.png").exists()


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_two_writers_of_one_file_both_keep_their_whole_output(tmp_path):
    with pytest.raises(RunError, match="Something else wrote") as refusal, atomic_write(tmp_path / "a.txt") as draft:
        draft.write_text("slow")
        write_text(tmp_path / "a.txt", ["quick"])
    (kept,) = set(tmp_path.iterdir()) - {tmp_path / "a.txt"}
    assert files(tmp_path) == {"a.txt": b"quick", kept.name: b"slow"} and str(kept) in str(refusal.value)


def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    (path := tmp_path / "a.txt").touch(0o600)
    write_text(path, ["new"])
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_pipe_is_not_replaced(cli):
    os.mkfifo("a.txt")
    status, _, err = cli(f"export --model={STORED}/vectors --output=a.txt --overwrite")
    assert status == 2 and "a device or a pipe" in err and Path("a.txt").is_fifo()


def test_the_cache_drops_what_a_killed_builder_left(tmp_path):
    (left := tmp_path / f".partial0123abcd.{entry_name(['a'])}").mkdir()
    assert load_or_build(tmp_path, ["a"], Path.mkdir, os.listdir) == [] and not left.exists()


@pytest.mark.parametrize(("model", "name"), [("bert", "own"), ("elmo", "own"), ("vectors", "own.txt")])
def test_export_keeps_the_model_that_it_reads(cli, model, name):
    assert cli(f"export --model={STORED}/{model} --output={name}")[0] == 0
    before = files(".")
    status, _, err = cli(f"export --model={name} --output={name} --head=false --overwrite")
    assert status == 2 and "is also what is read" in err and files(".") == before


@pytest.mark.parametrize(
    "line",
    [
        "export --model={0}/elmo --output=out",
        "export --model={0}/bert --output=out",
        "evaluate --model={0}/finetuning --data={0}/table.csv --report=out",
    ],
)
def test_a_write_that_fails_is_named_and_leaves_nothing(tmp_path, line):
    (tmp_path / "out").mkdir()
    program = """import resource, sys, matplotlib.font_manager, lmjax.commands.main as cli
resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))
sys.exit(cli.run(sys.argv[1:]))"""
    command = [sys.executable, "-B", "-c", program, *line.format(STORED).split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    last = done.stderr.splitlines()[-1]
    assert done.returncode == 1 and "File too large" in last and ("/out" in last or "model.safetensors" in last)
    assert "Traceback" not in done.stderr and list(tmp_path.rglob("*")) == [tmp_path / "out"]


def test_a_finished_run_whose_model_was_moved_keeps_the_users_files(tmp_path):
    def run(steps):
        return lmjax.run(tiny_finetuning(STORED / "bert", STORED / "table.csv", tmp_path, {"train.steps": steps}))

    run(2)
    for name in ("model", "checkpoints"):
        shutil.rmtree(tmp_path / name)
    (notes := tmp_path / "report/notes.txt").write_text("mine")
    with pytest.raises(UserError, match="holds a different run"):
        run(3)
    (tmp_path / "model").mkdir()
    with pytest.raises(UserError, match="is not a saved model"):
        run(2)
    (tmp_path / "model").rmdir()
    assert Path(run(2)["model"], "lmjax.json").exists() and notes.read_text() == "mine"


def test_the_demo_takes_no_corpus_of_the_users_for_its_own(cli):
    Path("corpus.jsonl").write_text("mine")
    status, _, err = cli("demo --data_only --workdir=.")
    assert status == 2 and "corpus.jsonl exists" in err and files(".") == {"corpus.jsonl": b"mine"}
