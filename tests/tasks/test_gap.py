import random

import pytest

import lmjax
from lmjax import UserError
from tests.promises.interface import assert_has_pinned_keys
from tests.support import predict, rescore, write_rows


def write_gap(path, count):
    rng, rows = random.Random(0), ["ID Text Pronoun Pronoun-offset A A-offset A-coref B B-offset B-coref".split()]
    for number in range(count):
        (a, b), pronoun = rng.sample(["Ann", "Sue", "Bob", "Tom"], 2), rng.choice(["he", "she"])
        text = f"{a} met {b} {'goat ' * rng.choice([0, 2, 40])}and {pronoun} left"
        truths = [name == {"he": "Bob", "she": "Ann"}[pronoun] for name in (a, b)]
        rows.append([number, text, pronoun, text.rindex(pronoun), a, 0, truths[0], b, 8, truths[1]])
    return write_rows(path, rows)


@pytest.mark.slow
def test_gap_is_learned_even_where_the_mentions_lie_further_apart_than_the_model_reads(train, tmp_path):
    data = write_gap(tmp_path / "gap.csv", 300)
    result = train("gap", data)
    assert_has_pinned_keys("finetune gap", result)
    assert (result["f1_masculine"], result["f1_feminine"], result["bias"]) == (100, 100, 1)
    predict(result["model"], data, output=str(tmp_path / "system.tsv"))
    assert rescore("gap", data, tmp_path / "system.tsv")["f1"] == 100
    model = lmjax.load(result["model"])
    given = [("Tom met Ann and she left", "she", "Tom", (8, 11)), ("Tom met Sue and he left", "he", "Tom", "Sue")]
    found, neither = model.predict(given)
    assert_has_pinned_keys("predict gap", found)
    assert found["clusters"] == [[{"start": 8, "end": 11, "text": "Ann"}, {"start": 16, "end": 19, "text": "she"}]]
    assert (found["label"], neither["label"], neither["clusters"]) == ("B", "neither", [])
    with pytest.raises(UserError, match="'Bob' is neither a phrase"):
        model.predict([("Tom met Ann and she left", "she", "Tom", "Bob")])
