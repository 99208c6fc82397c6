import random

import numpy as np
import pytest

import lmjax
from lmjax import UserError
from tests.support import TOPICS, evaluate, predict, read_rows, report_of, rescore, sentence, tensors, write_rows

sklearn = pytest.importorskip("sklearn.metrics")


def test_class_weights_move_a_guess_from_the_labels_shares_to_even_odds(train, tmp_path):
    data = write_rows(tmp_path / "a.csv", [("text", "label"), *[("goat", "common")] * 80, *[("goat", "rare")] * 20])
    runs = [
        train("classify", data, {"class_weights": on, "eval_data": str(data), "train.batch_size": 100})
        for on in (False, True)
    ]
    scores = [lmjax.load(run["model"]).predict(["goat"])[0]["score"] for run in runs]
    assert scores == pytest.approx([0.8, 0.5], abs=0.02)


def test_the_report_has_each_class_a_picture_and_the_worst_errors_as_text(finetuned, tmp_path):
    rows = [("=comet orbit", "farm"), ("The whale.", "sea"), ("The goat.", "farm"), ('-anchor and whale, "é"', "sky")]
    data = write_rows(tmp_path / "a.csv", [("body", "topic"), *rows])
    scores = evaluate(finetuned, data, report=str(tmp_path / "report"))
    predicted = [answer["label"] for answer in predict(finetuned, data)]
    expected = sklearn.classification_report([x for _, x in rows], predicted, output_dict=True, zero_division=0)
    for label, precision, recall, _, support in read_rows(tmp_path / "report" / "classes.csv")[1:]:
        assert [float(precision), float(recall)] == pytest.approx(
            [100 * expected[label][x] for x in ("precision", "recall")]
        )
        assert int(support) == scores["classes"][label]["support"] == expected[label]["support"]
    errors = read_rows(tmp_path / "report" / "errors.csv")[1:]
    wrong = {text for (text, label), found in zip(rows, predicted, strict=True) if label != found}
    assert {row[0].removeprefix("'") for row in errors} == wrong and "'=comet orbit" in [row[0] for row in errors]
    assert float(errors[0][3]) >= float(errors[1][3]) and errors[0][4].startswith(f"{data}, line")
    assert (tmp_path / "report" / "confusion.png").read_bytes().startswith(b"\x89PNG")
    assert (
        rescore("classify", data, tmp_path / "report" / "predictions.csv", text="body", label="topic")["f1"]
        == scores["f1"]
    )
    with pytest.raises(UserError, match="Give a new folder"):
        evaluate(finetuned, data, report=str(tmp_path))


def test_lora_changes_only_the_matrices_by_its_rank_and_saves_a_plain_model(train, encoder, tmp_path):
    rng = random.Random(0)
    data = write_rows(tmp_path / "a.csv", [("text", "label"), *((sentence(rng, x), x) for x in list(TOPICS) * 50)])
    result = train("classify", data, {"lora": 2, "word_deletion": 0.0, "train.checkpoint_every": 400}, steps=400)
    model = lmjax.load(result["model"])
    assert set(model.weights) == {"encoder", "pooler", "head"} and evaluate(result["model"], data)["accuracy"] == 100
    before, after = tensors(lmjax.load(encoder).params), tensors(model.params)
    ranks = {name: np.linalg.matrix_rank(np.atleast_2d(after[name] - before[name]), 1e-4) for name in before}
    assert ranks == {name: 2 if name.endswith("kernel") else 0 for name in before}
    checkpoint = lmjax.load(report_of(result).parent / "checkpoints" / "400")
    np.testing.assert_allclose(checkpoint.embed(["goat"]), model.embed(["goat"]), atol=1e-6)


def test_early_stopping_saves_the_best_epochs_model(train, tmp_path):
    rng = random.Random(0)
    rows = [(sentence(rng, topic), topic) for topic in list(TOPICS) * 32]
    data = write_rows(tmp_path / "a.csv", [("text", "label"), *rows])
    wrong = write_rows(tmp_path / "b.csv", [("text", "label"), *((text, "sea") for text, _ in rows[::3])])
    result = train("classify", data, {"eval_data": str(wrong), "train.patience": 2})
    assert result["step"] == result["best_step"] + 2 * 3
    assert evaluate(result["model"], wrong)["eval_loss"] == pytest.approx(result["eval_loss"], abs=1e-6)


def test_a_file_of_predictions_is_matched_by_value_and_must_be_in_order(tmp_path, caplog):
    data = write_rows(tmp_path / "a.csv", [("text", "label"), ("a", -1), ("b", 0), ("c", 0), ("d", 0)])
    rows = [("a", "-1.0"), ("b", "0.0"), ("c", "0"), ("d", "n/a")]
    scores = rescore("classify", data, write_rows(tmp_path / "b.csv", [("text", "prediction"), *rows]))
    assert (scores["accuracy"], scores["f1"]) == (75, pytest.approx(90)) and "such as 'n/a'" in caplog.text
    with pytest.raises(UserError, match="Keep the rows in order"):
        rescore("classify", data, write_rows(tmp_path / "b.csv", [("text", "prediction"), *rows[::-1]]))


def test_all_labels_that_look_alike_are_named(tmp_path, caplog):
    data = write_rows(
        tmp_path / "a.csv", [("text", "label"), *enumerate(["no go", "no-go", "no_go", "1", "1.0", "hay"])]
    )
    lmjax.run(lmjax.InspectConfig(task="classify", data=str(data)))
    assert "'1' and '1.0'; 'no go' and 'no-go' and 'no_go' count as different" in caplog.text


def test_folds_calibrate_a_guess_to_the_labels_shares(train, tmp_path):
    data = write_rows(tmp_path / "a.csv", [("text", "label"), *[("goat", "common")] * 80, *[("goat", "rare")] * 20])
    result = train("classify", data, {"cross_validate": None, "train.batch_size": 100})
    assert lmjax.load(result["model"]).predict(["goat"])[0]["score"] == pytest.approx(0.8, abs=0.02)
