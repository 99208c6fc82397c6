from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from lmjax.models.linear_probe import fit_logistic_regression
from lmjax.probes.layers import L2_PENALTY
from tests.interop.references import torch
from tests.promises.interface import assert_has_pinned_keys

linear_model = pytest.importorskip("sklearn.linear_model")


def reference_probe(vectors, tags):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), linear_model.LogisticRegression(C=1 / L2_PENALTY, tol=1e-8)).fit(
        vectors, tags
    )


def write_tagged(name, sentences):
    Path(name).write_text("\n".join("".join(f"{word}\t{tag}\n" for word, tag in pairs) for pairs in sentences))


def test_the_classifier_is_scikit_learns_logistic_regression():
    rng = np.random.default_rng(0)
    tags = rng.integers(3, size=200)
    vectors = ((rng.normal(size=(200, 5)) + np.eye(5)[tags]) * [1, 100, 0.01, 1, 0] + 3).astype(np.float32)
    expected = reference_probe(vectors.astype(float), tags).predict_proba(vectors)
    probe = fit_logistic_regression(vectors, tags, 3, l2_penalty=L2_PENALTY, standardize=True)
    np.testing.assert_allclose(softmax(probe.logits(vectors), axis=1), expected, atol=2e-3)


@pytest.mark.parametrize("size", [0.02, 1, 30])
def test_without_standardizing_the_penalty_is_on_the_weights_of_the_vectors_as_they_are(size):
    rng = np.random.default_rng(0)
    tags = rng.integers(3, size=200)
    vectors = size * ((rng.normal(size=(200, 5)) + np.eye(5)[tags]) * [1, 2, 0.5, 1, 0] + 3).astype(np.float32)
    expected = linear_model.LogisticRegression(C=10, tol=1e-10, max_iter=5000).fit(vectors.astype(float), tags)
    probe = fit_logistic_regression(vectors, tags, 3, l2_penalty=0.1, standardize=False)
    np.testing.assert_allclose(softmax(probe.logits(vectors), axis=1), expected.predict_proba(vectors), atol=2e-3)


def test_each_layer_scores_as_scikit_learn_does_on_transformers_first_tokens(cli, tiny, spell):
    (folder, reference), rng, splits = tiny(), np.random.default_rng(0), {}
    for name in ("train", "dev"):
        numbers = rng.integers(5, 20, (30, 4)).tolist()
        sentences = [[(f"w{n}" + "-w9" * (n % 4 == 0), "ABC"[n % 3]) for n in row] for row in numbers]
        sentences[0][0] = ("w5", "UNSEEN" if name == "dev" else "C")
        write_tagged(f"{name}.conll", sentences)
        vectors = []
        for ids, places in (spell([word for word, _ in pairs]) for pairs in sentences):
            layers = reference(input_ids=torch.tensor([ids]), output_hidden_states=True).hidden_states
            vectors.append(torch.cat(layers)[:, [own[0] for own in places]].numpy())
        splits[name] = np.concatenate(vectors, axis=1), [tag for pairs in sentences for _, tag in pairs]
    (train, taught), (dev, true) = splits.values()
    expected = [100 * reference_probe(train[n], taught).score(dev[n], true) for n in range(3)]

    _, (result,), _ = cli(f"probe layers --model={folder} --data=.")
    assert_has_pinned_keys("probe layers", result)
    assert result["layers"] == pytest.approx(expected) and len(set(expected)) > 1
    assert (result["accuracy"], result["best_layer"]) == (pytest.approx(max(expected)), np.argmax(expected))
    assert (result["examples"], result["commonest_tag"]) == (30, pytest.approx(100 * 119 / 120))


def test_word_vectors_are_one_layer_and_entities_are_scored_by_f1(cli):
    Path("vectors.txt").write_text("ann 1 0 0\nsaw 0 1 0\nrome 0 0 1\nparis 0 0.1 1\n")
    write_tagged("train.conll", [[("Ann", "B-PER"), ("saw", "O"), ("Rome", "B-LOC")]] * 50)
    write_tagged("other.conll", [[("Ann", "B-PER"), ("saw", "O"), ("Paris", "B-LOC"), ("saw", "B-LOC")]])
    _, (result,), _ = cli("probe layers --model=vectors.txt --data=train.conll --eval_data=other.conll --sample=20")
    assert (result["metric"], result["layers"]) == ("f1", [pytest.approx(80)])
    assert (result["train_examples"], result["examples"]) == (20, 1)


def test_a_sentence_that_is_scored_is_not_trained_on(cli):
    Path("vectors.txt").write_text("ann 1 0 0\nsaw 0 1 0\nrome 0 0 1\n")
    scored = [("Rome", "PLACE"), ("saw", "VERB")]
    write_tagged("train.conll", [[("Ann", "NAME"), ("saw", "VERB")]] * 30 + [scored] * 30)
    write_tagged("dev.conll", [scored])
    _, (result,), _ = cli("probe layers --model=vectors.txt --data=train.conll --eval_data=dev.conll")
    assert (result["accuracy"], result["duplicates"], result["left_out"]) == (50, 0, {"also_scored": 30})


def test_elmo_has_a_score_for_each_layer_and_no_other_probe(cli, shared, treebank):
    write_tagged("tags.conll", [[("the", "DET"), ("goat", "NOUN"), ("ran", "VERB")]] * 20)
    model = f"--model={shared}/elmo_fixture"
    _, (result,), _ = cli(f"probe layers {model} --data=tags.conll")
    assert (result["layers"], result["examples"]) == ([100, 100, 100], 2)
    for kind, message in (("syntax", "needs a transformer"), ("heads", "no attention heads")):
        status, _, err = cli(f"probe {kind} {model} --data={treebank[0]}")
        assert status == 2 and message in err
