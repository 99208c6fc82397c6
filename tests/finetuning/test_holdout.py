from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmjax.finetuning.config import TaskData
from lmjax.finetuning.holdout import held_out_mask
from lmjax.finetuning.splits import read_splits
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.catalog import TASKS
from tests.support import write_rows

FIRST_RELEASE = {"rules_version": 1}


@given(st.lists(st.integers(1, 120), min_size=2, max_size=8).filter(lambda sizes: max(sizes) > 1))
def test_each_label_gives_a_tenth_of_its_rows_to_within_one(sizes):
    labels = [str(label) for label, size in enumerate(sizes) for _ in range(size)]
    held = held_out_mask(TASKS["classify"], [Example((f"text {n}",), label) for n, label in enumerate(labels)])
    counts = Counter(np.array(labels)[held].tolist())
    assert held.sum() == max(round(len(labels) / 10), 1)
    for label, size in enumerate(sizes):
        assert abs(counts[str(label)] - size / 10) < 1 and counts[str(label)] < size


@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from("ab"), st.booleans()), min_size=30, max_size=200))
def test_no_held_out_text_is_trained_on(rows):
    rows += [(41, "a", False), (42, "a", False)]
    examples = [Example((f"TEXT  {number}" if loud else f"text {number}",), label) for number, label, loud in rows]
    held = held_out_mask(TASKS["classify"], examples)
    numbers = np.array([number for number, _, _ in rows])
    assert held.any() and set(numbers[held]).isdisjoint(numbers[~held])


def test_each_range_of_a_number_gives_a_tenth():
    values = np.random.default_rng(1).lognormal(size=300)
    held = held_out_mask(TASKS["regress"], [Example((str(n),), value) for n, value in enumerate(values.tolist())])
    assert held[np.argsort(values)].reshape(10, 30).sum(1).tolist() == [3] * 10


def test_a_run_of_the_first_release_gets_the_rows_that_it_began_with(cases, tmp_path):
    def read(name, task="classify"):
        splits = read_splits(TaskData(task=task, data=str(cases / "tables" / name)), FIRST_RELEASE)
        return [example.label for example in splits.trainable]

    # These are the faults that the cases' description gives for that release.
    assert len(read("two_train_files")) == 4
    assert len(read("empty_text.csv")) == 8
    assert read("czech_cp1250.csv")[0] == "úètování"
    assert read("thousands.csv", "regress")[:2] == [950, 1.2]
    data = write_rows(tmp_path / "a.csv", [("text", "label"), *((n, n % 3) for n in range(50))])
    dev = read_splits(TaskData(task="classify", data=str(data)), FIRST_RELEASE).dev[""]
    assert [int(example.texts[0]) for example in dev] == sorted(np.random.default_rng(0).permutation(50)[:5])


def test_a_resumed_run_keeps_the_encoding_that_it_recorded(cases):
    config = TaskData(task="classify", data=str(cases / "tables/czech_cp1250.csv"))
    record = read_splits(config).record
    assert [encoding[-4:] for encoding in record["encodings"].values()] == ["1250"]
    record["encodings"] = dict.fromkeys(record["encodings"], "cp1252")
    assert "úètování" in read_splits(config, record).task.labels
