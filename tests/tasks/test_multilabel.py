import json
import random

import pytest

import lmjax
from tests.promises.interface import assert_has_pinned_keys
from tests.support import TOPICS, predict, rescore, write_rows


def topical(count, seed=0):
    rng = random.Random(seed)
    chosen = [rng.sample(list(TOPICS), rng.randint(0, 2)) for _ in range(count)]
    return [(" ".join(rng.choice(TOPICS[topic]) for topic in topics) + " left", topics) for topics in chosen]


@pytest.mark.parametrize(
    ("header", "cells", "flags"),
    [
        (["label"], lambda topics: [json.dumps(topics)], {}),
        (["label"], lambda topics: ["; ".join(topics)], {"label_separator": ";"}),
        (list(TOPICS), lambda topics: [int(x in topics) for x in TOPICS], {"label_columns": tuple(TOPICS)}),
    ],
    ids=["lists", "separator", "columns"],
)
def test_several_labels_are_learned_however_they_are_written(train, tmp_path, header, cells, flags):
    data = write_rows(tmp_path / "a.csv", [["text", *header], *([text, *cells(x)] for text, x in topical(200))])
    result = train("classify", data, flags | {"pooling": "mean"})
    assert_has_pinned_keys("finetune classify, several labels", result)
    assert (result["accuracy"], result["f1"], list(result["classes"])) == (100, 100, list(TOPICS))
    both, none = lmjax.load(result["model"]).predict(["goat comet left", "left"])
    assert (sorted(both["labels"]), len(both["scores"]), none) == (["farm", "sky"], 2, {"labels": [], "scores": []})
    predict(result["model"], data, output=str(tmp_path / "out.csv"))
    assert rescore("classify", data, tmp_path / "out.csv", **flags)["accuracy"] == 100


def test_lists_are_read_as_json_pandas_and_people_write_them(tmp_path):
    cells = ['["a", "b"]', "['a' 'b']", "['a', \"b\"]", "[a, b]", "a", "", "[]"]
    data = write_rows(tmp_path / "a.csv", [("text", "label"), *(("goat", cell) for cell in cells)])
    assert lmjax.run(lmjax.InspectConfig(task="classify", data=str(data)))["labels"] == {"a": 5, "b": 4}
