"""`top_k`, `precision` and calibration as users reach them, on a classifier whose logits transformers gives."""

import json
from dataclasses import replace

import numpy as np
import pytest
import scipy

import lmjax
from lmjax import UserError
from lmjax.tasks.multilabel import MultiLabel
from tests.support import ROOT, evaluate, numbered_tokenizer, predict, read_rows, rescore, write_rows

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

WORD_IDS = range(5, 15)
TEXTS = [f"w{word_id}" for word_id in WORD_IDS]
LABELS = np.array(["x", "y", "z"])


def logits_of(folder):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    return model(torch.tensor([[2, word_id, 3] for word_id in WORD_IDS])).logits.detach().numpy()


def save_with_task(model, task, folder):
    description = replace(model.description, head=replace(model.description.head, task=task))
    lmjax.Model(description, model.tokenizer, model.weights, model.dtype).save(folder)
    return folder


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    torch.manual_seed(0)
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=20, initializer_range=0.8, id2label=dict(enumerate("xyz")), **shape)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    numbered_tokenizer(folder, 20)
    return folder


@pytest.fixture(scope="module")
def chances(source):
    return scipy.special.softmax(logits_of(source) / 2.5, axis=1)


@pytest.fixture(scope="module")
def calibrated(source, chances, tmp_path_factory):
    """A model whose held-out answers were all right above the median of its scores for `TEXTS`."""
    model = lmjax.load(source)
    curve = ((float(np.median(chances.max(1))), 200, 200), (0.0, 400, 300))
    task = replace(model.description.head.task, temperature=2.5, held_out_curve=curve)
    return save_with_task(model, task, tmp_path_factory.mktemp("calibrated") / "model")


@pytest.fixture(scope="module")
def expected_labels(chances):
    return np.where(chances.max(1) > np.median(chances.max(1)), LABELS[chances.argmax(1)], None).tolist()


def test_python_lists_runners_up_and_abstains_only_in_the_call_that_asks(calibrated, chances, expected_labels):
    model = lmjax.load(calibrated)
    *answers, empty = model.predict([*TEXTS, ""], top_k=0, precision=95)
    assert [answer["label"] for answer in answers] == expected_labels
    assert empty == {"label": None, "score": None, "top": []}
    for answer, row in zip(answers, chances, strict=True):
        assert answer["top"] == [
            {"label": LABELS[x], "score": pytest.approx(row[x], abs=1e-5)} for x in np.argsort(-row)
        ]
    assert model.predict(TEXTS) == [answer["top"][0] for answer in answers]
    assert [len(model.predict(TEXTS, top_k=top_k)[0]["top"]) for top_k in (2, 9)] == [2, 3]


def test_a_table_of_answers_is_scored_as_the_model_is(calibrated, chances, expected_labels, tmp_path, caplog):
    caplog.set_level("INFO", "lmjax")
    second_best = LABELS[np.argsort(-chances)[:, 1]]
    true = [second_best[row] if row % 3 == 0 else LABELS[chances[row].argmax()] for row in range(10)]
    data = write_rows(tmp_path / "a.csv", [("text", "label", "score"), *zip(TEXTS, true, range(10), strict=True)])
    predict(calibrated, data, output=str(tmp_path / "out.csv"), top_k=2, precision=95)
    header, *rows = read_rows(tmp_path / "out.csv")
    assert header[3:] == ["prediction", "score_2", "top1_label", "top1_score", "top2_label", "top2_score", "source"]
    assert [row[3] or None for row in rows] == expected_labels
    assert [row[7] for row in rows] == list(second_best)

    scores = evaluate(calibrated, data, top_k=2, precision=95, report=str(tmp_path / "report"))
    num_right = sum(map(np.equal, np.array(true, object), expected_labels))
    assert (scores["coverage"], scores["precision"], scores["top_k_accuracy"]) == (50, 20 * num_right, 100)
    assert "95% interval" in caplog.text
    assert [row[0] for row in read_rows(tmp_path / "report" / "classes.csv")] == ["label", *LABELS]
    for name in ("reliability.png", "precision_coverage.png"):
        assert (tmp_path / "report" / name).read_bytes().startswith(b"\x89PNG")
    rescored = rescore("classify", data, tmp_path / "out.csv")
    for name in ("accuracy", "precision", "coverage", "calibration_error"):
        assert rescored[name] == pytest.approx(scores[name])


@pytest.mark.parametrize("more_columns", [{}, {"score": 4}])
def test_predictions_without_probabilities_have_no_calibration_error(tmp_path, more_columns):
    data = write_rows(tmp_path / "a.csv", [("text", "label"), ("a", "x"), ("b", "y")])
    (tmp_path / "b.jsonl").write_text(2 * (json.dumps({"label": "x"} | more_columns) + "\n"))
    scores = rescore("classify", data, tmp_path / "b.jsonl")
    assert scores["accuracy"] == 50
    assert "calibration_error" not in scores


def test_an_export_gives_the_calibrated_scores(calibrated, chances, tmp_path):
    result = lmjax.run(lmjax.ExportConfig(model=str(calibrated), output=str(tmp_path)))
    assert "not_exported" not in result
    np.testing.assert_allclose(scipy.special.softmax(logits_of(tmp_path), axis=1), chances, atol=1e-5)


def test_several_labels_are_exported_with_their_scores_but_not_their_thresholds(source, tmp_path):
    task = MultiLabel("classify", labels=tuple("xyz"), temperature=2.0, offset=-1.0, thresholds=(0.0, 1.0, 1.0))
    folder = save_with_task(lmjax.load(source), task, tmp_path / "model")
    assert lmjax.run(lmjax.ExportConfig(model=str(folder), output=str(tmp_path / "hf")))["not_exported"] == [
        "thresholds"
    ]
    (tmp_path / "a.txt").write_text("\n".join(TEXTS))
    answers = predict(folder, tmp_path / "a.txt", top_k=0)
    for answer, row in zip(answers, scipy.special.expit(logits_of(tmp_path / "hf")), strict=True):
        assert answer["labels"] == ["x"]
        assert {entry["label"]: entry["score"] for entry in answer["top"]} == pytest.approx(
            dict(zip("xyz", row, strict=True)), abs=1e-5
        )
    with pytest.raises(UserError, match="one label a row"):
        lmjax.load(folder).predict(TEXTS, precision=95)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": 0.95}, "For 95%, give `precision=95`"),
        ({"precision": 101}, "must be a percentage"),
        ({"top_k": -1}, "or 0 for all"),
        ({"top_k": 2, "task": "sts"}, "`top_k` is only for"),
        ({"precision": 95, "task": "classify", "predictions": "a.csv"}, "`precision` is only for"),
    ],
)
def test_a_setting_that_means_nothing_is_refused_before_a_model_is_loaded(settings, message):
    with pytest.raises(UserError, match=message):
        evaluate("no-model", "no-data", **settings)


def test_an_empty_input_has_blank_runners_up(calibrated, tmp_path):
    (tmp_path / "a.txt").write_text("\nw5\n")
    predict(calibrated, tmp_path / "a.txt", output=str(tmp_path / "out.csv"), top_k=0)
    header, empty, answered = read_rows(tmp_path / "out.csv")
    assert header[-2:] == ["top3_score", "source"]
    assert not any(empty[:-1])
    assert all(answered)


def test_a_model_that_writes_its_labels_has_no_runners_up(tmp_path):
    (tmp_path / "a.txt").write_text("The goat.")
    with pytest.raises(UserError, match="writes one answer"):
        predict(ROOT / "tests/promises/v1/t5", tmp_path / "a.txt", task="classify", labels=("a", "the"), top_k=2)


def test_a_tagger_refuses_the_settings_of_a_classifier():
    with pytest.raises(UserError, match="`top_k` is only for classifiers"):
        lmjax.load(ROOT / "tests/promises/v2/tagger").predict(TEXTS, top_k=2)
