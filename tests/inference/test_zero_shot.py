import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import lmjax
from lmjax.inference.zero_shot.by_embedding import TEMPLATES, adapt_label_vectors
from lmjax.inference.zero_shot.candidates import describe_candidates
from lmjax.models.embedder_config import EmbedderConfig, Prompt
from tests.interop.references import saved, transformers
from tests.support import ROOT, evaluate, write_rows

TEXTS = ["The goat and the barn.", "A whale.", "The comet, the rocket and the pilot."]
CANDIDATES = {"farm_life": None, "b": "whale and sailor", "SkyAbove": ""}
LABEL_TEXTS = ["farm life", "whale and sailor", "sky above"]


def probabilities(classifier, texts, labels):
    answers = classifier.predict(texts, top_k=0)
    return np.array(
        [[{top["label"]: top["score"] for top in each["top"]}[name] for name in labels] for each in answers]
    )


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def assert_softmax_of_scaled(found, cosines):
    """Asserts that the probabilities are a softmax of the cosines times one positive number."""
    log_ratios = np.log(found / found[:, :1])
    differences = cosines - cosines[:, :1]
    scale = np.abs(log_ratios).sum() / np.abs(differences).sum()
    np.testing.assert_allclose(found, softmax(scale * cosines, axis=1), atol=1e-3)


def test_an_embedder_compares_each_text_as_a_query_with_the_labels_as_documents():
    stored = lmjax.load(ROOT / "tests/promises/v1/bert")
    embedding = EmbedderConfig(prompts=(Prompt("query", "storm: "), Prompt("passage", "orbit: ")), truncate_dim=3)
    model = lmjax.Model(replace(stored.description, embedding=embedding), stored.tokenizer, stored.weights, "float32")
    wordings = ["orbit: " + template.format(text) for text in LABEL_TEXTS for template in TEMPLATES]
    vectors = stored.embed([*("storm: " + text for text in TEXTS), *wordings], normalize=True)
    label_vectors = unit(vectors[3:].reshape(3, len(TEMPLATES), -1).mean(axis=1))
    found = probabilities(lmjax.zero_shot(model, CANDIDATES), TEXTS, CANDIDATES)
    assert_softmax_of_scaled(found, vectors[:3] @ label_vectors.T)


def test_adapted_labels_classify_clusters_that_their_names_only_point_towards():
    rng = np.random.default_rng(0)
    centres = unit(rng.normal(size=(6, 40)) + 1)
    labels = rng.choice(6, size=600, p=[0.4, 0.2, 0.1, 0.1, 0.1, 0.1])
    texts = unit(centres[labels] + 0.15 * rng.normal(size=(600, 40)))
    names = unit(centres + 0.17 * rng.normal(size=(6, 40)))
    adapted = adapt_label_vectors(names, texts[:300], scale=20)
    before, after = (np.mean((texts[300:] @ each.T).argmax(axis=1) == labels[300:]) for each in (names, adapted))
    assert after > before + 0.05
    np.testing.assert_allclose(adapt_label_vectors(names, texts[:0], scale=20), names)


@pytest.fixture(scope="module")
def entailment_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("entailment")
    ids = {"NEUTRAL": 0, "CONTRADICTION": 1, "ENTAILMENT": 2}
    saved(folder, "Bert", "ForSequenceClassification", list(ids), label2id=ids)
    return folder


def test_an_entailment_model_answers_as_transformers_pipeline_does(entailment_folder, tmp_path):
    texts = ["w5 w6 w7", "w30", "w9 w20 w21 w22 w8", "w11 w11"]
    candidates = {"a": "w10", "b": "w12 w13", "c": "w33"}
    pipeline = transformers.pipeline("zero-shot-classification", model=str(entailment_folder), device="cpu")
    theirs = pipeline(texts, list(candidates.values()), hypothesis_template="w14 {} w15")
    expected = np.array([[each["scores"][each["labels"].index(x)] for x in candidates.values()] for each in theirs])

    classifier = lmjax.zero_shot(entailment_folder, candidates, template="w14 {} w15")
    np.testing.assert_allclose(probabilities(classifier, texts, candidates), expected, atol=1e-5)
    assert np.ptp(expected) > 0.01
    assert pickle.loads(pickle.dumps(classifier)).description == classifier.description
    with pytest.raises(lmjax.UserError, match="Save the entailment model"):
        classifier.save(tmp_path / "saved")
    with pytest.raises(lmjax.UserError, match="`unlabelled` is for an embedder"):
        lmjax.zero_shot(entailment_folder, candidates, unlabelled=texts)

    # `labels` names the outputs of a model that has lost their names. One of the four rows gets a wrong label.
    numbered = tmp_path / "numbered"
    saved(numbered, "Bert", "ForSequenceClassification", ["LABEL_0", "LABEL_1", "LABEL_2"])
    best = (expected.argmax(axis=1) + np.array([1, 0, 0, 0])) % 3
    data = write_rows(
        tmp_path / "t.csv", [["text", "label"], *zip(texts, np.array(["a", "b", "c"])[best], strict=True)]
    )
    settings = {"candidates": [f"{name}={text}" for name, text in candidates.items()], "template": "w14 {} w15"}
    assert evaluate(numbered, data, labels=["neutral", "contradiction", "entailment"], **settings)["accuracy"] == 75
    with pytest.raises(lmjax.UserError, match=r"nli-MiniLM2.*name them with `labels`"):
        evaluate(numbered, data, **settings)


def test_a_label_is_read_as_its_description_or_else_as_its_name_in_words(caplog):
    assert describe_candidates(CANDIDATES) == dict(zip(CANDIDATES, LABEL_TEXTS, strict=True))
    assert describe_candidates(np.array(["a_bill", "x=y", "none"])) == {
        "a_bill": "a bill",
        "x=y": "x=y",
        "none": "none",
    }


@pytest.mark.parametrize(
    ("candidates", "cause"),
    [
        ("billing", "takes a list"),
        (["billing"], "two or more"),
        (["bug", "billing", "bug"], "'bug' 2 times"),
        (["bug", " "], "needs a name"),
        (["bug", 3], "needs a name"),
        ({"bug": 1, "billing": 2}, "must be a string"),
        (["0", "1"], "say nothing"),
        (["card_lost", "card-lost"], "both read 'card lost'"),
    ],
)
def test_bad_candidates_are_refused_before_the_model_is_loaded(candidates, cause):
    with pytest.raises(lmjax.UserError, match=cause):
        lmjax.zero_shot("./absent", candidates)


@pytest.mark.slow
def test_a_published_embedder_routes_tickets(hub):
    model = hub("sentence-transformers/all-MiniLM-L6-v2", weights=True)
    classifier = lmjax.zero_shot(model, ["billing", "bug", "feature_request"])
    answers = classifier.predict(["My invoice is too high", "The app crashes on start", "Please add a dark mode"])
    assert [answer["label"] for answer in answers] == ["billing", "bug", "feature_request"]
