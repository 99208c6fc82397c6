from pathlib import Path

import pytest

from lmjax import UserError
from lmjax.data.reading import ReadingContext
from lmjax.finetuning.split_files import DataFiles
from lmjax.finetuning.split_names import find_split
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.catalog import find_task


@pytest.mark.parametrize(
    ("name", "rows", "test_rows", "start", "label"),
    [
        ("CoLA", 1043, 50, "The sailors rode", "1"),
        ("SST-2", 872, 50, "it 's a charming", "1"),
        ("MRPC", 408, 50, "He said the foodservice", "1"),
        ("STS-B", 1500, 50, "A man with a hard hat", 5.0),
        ("QQP", 9, 9, "Why are African-Americans", "0"),
        ("MNLI", 1, 1, "The new rights", "neutral"),
        ("QNLI", 5463, 50, "What came into force", "entailment"),
        ("RTE", 277, 50, "Dana Reeve", "not_entailment"),
        ("WNLI", 71, 50, "The drain is clogged", "0"),
    ],
)
def test_glues_published_files_are_read(shared, name, rows, test_rows, start, label):
    task, options = find_task(name), ReadOptions()
    files = DataFiles(shared / "glue", task)
    dev = list(task.read(*files.split("dev"), options, ReadingContext()))
    assert len(list(map(task.fit(dev).target, dev))) == rows
    assert dev[0].texts[0].startswith(start) and dev[0].label == label
    assert len(dev[0].texts) == (1 if name in ("CoLA", "SST-2") else 2)
    assert [file.name for file in files.split("train")] == ["train.tsv.gz"]
    assert len(list(task.read(*files.split("test"), options, ReadingContext(), labelled=False))) == test_rows


def test_an_unmatched_quote_in_a_glue_file_is_text(tmp_path):
    (tmp_path / "dev.tsv").write_text('sentence\tlabel\n" so it begins\t1\nnull\t0\nand ends "\t0\n')
    examples = find_task("sst2").read(tmp_path / "dev.tsv", ReadOptions(), ReadingContext())
    assert [example.texts for example in examples] == [('" so it begins',), ("null",), ('and ends "',)]


@pytest.mark.parametrize(
    ("names", "train", "dev"),
    [
        ("eng.testa eng.testb eng.train", "eng.train", "eng.testa"),
        ("train_heldout.tsv Train.TSV.gz validation.tsv", "Train.TSV.gz", "validation.tsv"),
        ("reviews-train.csv reviews_dev.csv devices.csv", "reviews-train.csv", "reviews_dev.csv"),
        ("dev_mismatched.tsv dev_matched.tsv train.tsv", "train.tsv", "dev_matched.tsv"),
        ("emerging.dev.conll wnut17train.conll strain.conll", "wnut17train.conll", "emerging.dev.conll"),
        (
            "nq-train-00.jsonl.gz nq-train-01.jsonl.gz nq-dev-00.jsonl",
            "nq-train-00.jsonl.gz nq-train-01.jsonl.gz",
            "nq-dev-00.jsonl",
        ),
        ("snli_1.0_dev.jsonl snli_1.0_dev.txt snli_1.0_train.txt", "snli_1.0_train.txt", "snli_1.0_dev.jsonl"),
    ],
)
def test_splits_are_found_by_their_usual_names(names, train, dev):
    files = list(map(Path, names.split()))
    assert [" ".join(map(str, find_split(files, split))) for split in ("train", "dev")] == [train, dev]


def test_two_files_that_could_be_one_split_are_refused():
    with pytest.raises(UserError, match=r"train\.csv and train\.jsonl"):
        find_split([Path("train.csv"), Path("train.jsonl")], "train")
