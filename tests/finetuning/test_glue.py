import shutil
import zipfile

import pytest

import lmjax
from lmjax import UserError
from tests.promises.interface import assert_has_pinned_keys
from tests.support import predict


@pytest.mark.slow
def test_glue_averages_the_tasks_that_it_finds_and_writes_their_submission(pretrained, shared, tmp_path, caplog):
    for name in ("MNLI", "STS-B", "WNLI"):
        shutil.copytree(shared / "glue" / name, tmp_path / "glue" / name)
    train, workdir = lmjax.TrainConfig(steps=2), tmp_path / "run"
    config = lmjax.FinetuneConfig(model=str(pretrained), task="glue", data=str(tmp_path / "glue"), train=train)
    result = lmjax.run(lmjax.override(config, {"workdir": str(workdir)}))
    mnli, stsb, wnli = (result["tasks"][name] for name in ("mnli", "stsb", "wnli"))
    assert_has_pinned_keys("finetune glue", result)
    halves = mnli["accuracy"] + mnli["accuracy_mismatched"] + stsb["pearson"] + stsb["spearman"]
    assert result["score"] == pytest.approx((halves / 2 + wnli["accuracy"]) / 3)
    assert result["missing"] == ["cola", "sst2", "mrpc", "qqp", "qnli", "rte"] and "cola, sst2" in caplog.text
    with zipfile.ZipFile(result["submission"]) as archive:
        files = {name: archive.read(name).decode().splitlines() for name in archive.namelist()}
    assert {name: len(lines) for name, lines in files.items()} == {
        "STS-B.tsv": 51,
        "MNLI-m.tsv": 2,
        "MNLI-mm.tsv": 2,
        "WNLI.tsv": 51,
    }
    answers = predict(workdir / "wnli", tmp_path / "glue" / "WNLI" / "test.tsv.gz")
    assert files["WNLI.tsv"] == ["index\tprediction", *(f"{n}\t{x['label']}" for n, x in enumerate(answers))]


def test_a_folder_without_glue_is_refused(pretrained, tmp_path):
    with pytest.raises(UserError, match="none of GLUE's folders"):
        lmjax.run(lmjax.FinetuneConfig(model=str(pretrained), task="glue", data=str(tmp_path)))
