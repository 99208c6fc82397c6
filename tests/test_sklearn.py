import enum
import pickle
import tempfile

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import lmjax
from lmjax.sklearn import TextClassifier, TextEmbedder
from lmjax.sklearn.inputs import class_names, encode_labels, text_matrix
from tests.support import start

Colour = enum.Enum("Colour", "RED BLUE")
AWKWARD_LABELS = {"farm": "sea ", "sea": "sea", "sky": "Sea"}


@pytest.fixture(scope="module")
def frame(table):
    return pd.read_csv(table)


def tiny_classifier(pretrained, **changes):
    settings = {"pooling": "mean", "dtype": "float32"}
    return TextClassifier(str(pretrained), epochs=8, learning_rate=5e-3, batch_size=16, settings=settings, **changes)


@pytest.mark.parametrize(
    "labels",
    [
        [10, 2, 10],
        [True, False, True],
        [0.5, 1.5, 0.5],
        np.int8([3, -1, 3]),
        ["b", "B", " b"],
        pd.Series(["y", "x", "y"], dtype="category", index=[5, 3, 1]),
    ],
)
def test_classes_are_sorted_and_keep_their_type(labels):
    classes, indices = encode_labels(labels, 3)
    expected_classes, expected_indices = np.unique(np.asarray(labels), return_inverse=True)
    assert classes.dtype == expected_classes.dtype and list(classes) == list(expected_classes)
    assert indices == list(expected_indices)


@pytest.mark.parametrize("labels", [[1, "1", 1], [Colour.RED, Colour.BLUE, Colour.RED]])
def test_labels_without_an_order_come_back_as_they_came(labels):
    classes, indices = encode_labels(labels, 3)
    assert list(classes[indices]) == labels


def test_names_are_the_labels_own_unless_they_would_be_misread():
    assert class_names(["Card lost", "a", " a", "[1, 2]", 7]) == ["Card lost", "a", "a_", "(1, 2)", "7"]


@pytest.mark.parametrize("convert", [list, iter, np.array, pd.Series, pd.DataFrame])
def test_texts_come_in_any_container(convert):
    assert text_matrix(convert(["a", "b"])).tolist() == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        (["a", "b"], [1, 1], "only one class"),
        (["a", "b"], [1, 2, 3], "2 texts and y has 3 labels"),
        (["a", None], [1, 2], "row 1: the text is missing"),
        (pd.Series([np.nan, "b"]), [1, 2], "row 0: the text is missing"),
        (["a", 3], [1, 2], "row 1: 3 is not a text"),
        (["a", "b", "c"], ["x", np.nan, "y"], "row 1: the label is missing"),
        (["a", "b", "c"], [1, 2, None], "row 2: the label is missing"),
        (["a", "b"], np.eye(2), "several columns"),
        (["a"] * 30, np.linspace(0, 1, 30), "continuous"),
        ([["a", "b", "c"]] * 2, [1, 2], "3 columns"),
        ("ab", [1, 2], "a single text"),
        ([], [], "no rows"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_loaded(texts, labels, message):
    with pytest.raises(ValueError, match=message):
        TextClassifier("no such model").fit(texts, labels)


def test_estimators_clone_and_must_be_fitted():
    classifier = TextClassifier("model", epochs=2).set_params(freeze=True)
    assert clone(classifier).get_params() == classifier.get_params() and is_classifier(classifier)
    with pytest.raises(NotFittedError):
        classifier.predict(["a"])
    with pytest.raises(NotFittedError):
        clone(TextEmbedder("model")).transform(["a"])


def test_a_classifier_learns_leaves_no_files_and_pickles(pretrained, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    labels = frame["topic"].map(AWKWARD_LABELS)
    labels[0] = "[alone, here]"
    classifier = tiny_classifier(pretrained).fit(frame[["body"]], labels)
    assert list(tmp_path.iterdir()) == []
    assert list(classifier.classes_) == sorted(set(labels))
    assert classifier.score(frame["body"], labels) > 0.9

    texts = [*frame["body"], ""]
    probabilities = pickle.loads(pickle.dumps(classifier)).predict_proba(texts)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert list(classifier.classes_[probabilities.argmax(axis=1)]) == list(classifier.predict(texts))
    np.testing.assert_allclose(probabilities[-1], labels.value_counts(normalize=True)[classifier.classes_])


def test_an_embedder_feeds_a_pipeline_with_named_features(finetuned, frame):
    model = lmjax.load(finetuned)
    columns = make_column_transformer((TextEmbedder(model), "body"), (TextEmbedder(model, dimensions=2), ["other"]))
    features = clone(columns).set_output(transform="pandas").fit_transform(frame[5:])
    assert list(features.index) == list(frame.index[5:]) and features.columns[-1] == "textembedder-2__textembedder1"
    np.testing.assert_array_equal(features.iloc[:, :16], model.embed(frame["body"][5:]))
    probe = make_pipeline(TextEmbedder(str(finetuned)), LogisticRegression())
    assert cross_val_score(probe, frame["body"], frame["topic"], cv=2).min() > 0.9


@pytest.mark.slow
def test_a_search_on_pairs_gives_a_model_for_another_process(pretrained, frame, tmp_path):
    search = GridSearchCV(
        tiny_classifier(pretrained),
        {"learning_rate": [5e-3]},
        cv=[np.split(np.arange(200), [180])],
        error_score="raise",
    )
    pairs = frame[["body", "other"]]
    search.fit(pairs, frame["price"])
    with pytest.raises(ValueError, match="in that order"):
        search.predict(frame[["other", "body"]])
    joblib.dump((search.best_estimator_, pairs), tmp_path / "fitted")
    program = "import joblib, sys; model, pairs = joblib.load(sys.argv[1]); print(model.predict(pairs).tolist())"
    assert start("-c", program, tmp_path / "fitted").communicate()[0] == f"{search.predict(pairs).tolist()}\n"


def test_the_extra_is_named_where_scikit_learn_is_missing():
    program = "import sys; sys.modules['sklearn'] = None; import lmjax.sklearn"
    assert "pip install 'lmjax[sklearn]'" in start("-c", program).communicate()[1]
