import pytest

import lmjax
from lmjax import UserError
from tests.support import evaluate, write_table


def counts(data):
    result = lmjax.run(lmjax.InspectConfig(task="classify", data=str(data), text="body", label="topic"))
    return result["train_examples"], result["dev_examples"]


def lay_out(folder, sizes):
    for name, rows in sizes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_table(folder / name, rows)


@pytest.mark.parametrize(
    "sizes",
    [
        {"train/a.csv": 20, "train/deep/b.csv": 10, "dev/a.csv": 7, "sample.csv": 5},
        {"train.csv": 30, "dev.csv": 7, "original/dev.csv": 9, "README.md": 1},
        {"notes.csv": 5, "v1/train.csv": 30, "v1/valid.csv": 7},
    ],
)
def test_splits_are_found_at_any_depth_also_under_a_tilde(tmp_path, monkeypatch, sizes):
    lay_out(tmp_path / "data", sizes)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert counts(tmp_path / "data") == counts("~/data") == (30, 7)


def test_other_splits_never_stand_in_for_a_missing_one(finetuned, tmp_path, monkeypatch):
    lay_out(tmp_path / "data", {"dev.csv": 5, "test.csv": 5})
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(UserError, match="no file named as a train split"):
        counts("~/data")
    with pytest.raises(UserError, match="Set `split`"):
        evaluate(finetuned, "~/data", split="train")


def test_a_folder_of_documents_is_read_with_its_subfolders(tmp_path):
    for number in range(10):
        path = tmp_path / ("more" * (number % 2)) / f"{number}.conll"
        path.parent.mkdir(exist_ok=True)
        path.write_text("Ann B-PER\nleft O\n")
    assert lmjax.run(lmjax.InspectConfig(task="ner", data=str(tmp_path)))["examples"] == 10
