from pathlib import Path

import pytest

import lmjax
from lmjax import UserError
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
        patch.setattr("lmjax.tasks.classify.draw_confusion", interrupt)
        lmjax.run(config)
    assert not (tmp_path / "report").exists()
    assert lmjax.run(config)["resumed_from"] == 2 and (tmp_path / "report/confusion.png").exists()
