"""The first head, self-training, word deletion and the folds, without a model."""

from collections import Counter

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from lmjax.finetuning.classifier.initial_head import fit_initial_head, fit_lda, fit_probe_head
from lmjax.finetuning.classifier.self_training import surest_of_each_label
from lmjax.finetuning.classifier.word_deletion import WordDeletion
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.holdout import first_fold_mask
from lmjax.finetuning.trained_weights import TrainedWeights
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.classify import Classify
from lmjax.tokenizers.encoding import TokenSequence


def clusters(rng, centres, size, noise=1.0):
    labels = np.arange(size) % len(centres)
    return centres[labels] + noise * rng.normal(size=(size, centres.shape[1])), labels


def test_lda_is_the_gaussian_classifier_of_the_shrunk_covariance():
    from scipy.stats import multivariate_normal

    rng = np.random.default_rng(0)
    vectors, labels = clusters(rng, rng.normal(size=(3, 5)) + 7, 30)
    means = [vectors[labels == label].mean(axis=0) for label in range(3)]
    within = np.mean([np.cov(vectors[labels == label].T, bias=True) for label in range(3)], axis=0)
    covariance = (within + vectors.var(axis=0).mean() * np.eye(5)) / 2
    expected = np.array([multivariate_normal(mean, covariance).logpdf(vectors) for mean in means]).T
    logits = fit_lda(vectors, labels, 3).logits(vectors)
    np.testing.assert_allclose(logits - logits[:, :1], expected - expected[:, :1], atol=1e-8)


@pytest.mark.parametrize("rows", [4, 40])
def test_the_first_head_does_not_depend_on_the_vectors_scale_or_offset(rows):
    rng = np.random.default_rng(rows)
    vectors, labels = clusters(rng, 3 * rng.normal(size=(4, 20)), rows)
    shares = np.full(4, 0.25)
    logits = fit_initial_head(vectors, labels, shares).logits(vectors)
    moved = vectors * 50 + 1
    np.testing.assert_allclose(fit_initial_head(moved, labels, shares).logits(moved), logits, atol=1e-3)
    assert (logits.argmax(axis=1) == labels).all()


def test_vectors_that_hardly_differ_get_no_huge_weights():
    rng = np.random.default_rng(0)
    vectors, labels = clusters(rng, rng.normal(size=(2, 20)), 40)
    head = fit_initial_head(vectors / 1000, labels, np.full(2, 0.5))
    assert np.linalg.norm(head.kernel, axis=0) == pytest.approx([4, 4])


def test_vectors_that_say_nothing_give_the_labels_shares():
    shares = np.array([0.9, 0.1])
    odds = np.exp(fit_initial_head(np.ones((6, 3)), np.arange(6) % 2, shares).logits(np.ones((1, 3)))[0])
    np.testing.assert_allclose(odds / odds.sum(), shares, atol=1e-6)


def test_the_surest_texts_are_taken_from_every_label_alike():
    logits = np.array([[9, 0], [7, 0], [8, 0], [6, 0], [0, 1], [0, 2]], float)
    assert set(surest_of_each_label(logits)[:3]) == {0, 2, 5}


def test_whole_words_are_deleted_at_the_rate_and_special_tokens_stay():
    words = np.array([-1, *np.repeat(np.arange(10), 2), -1], np.int32)
    text = TokenSequence(np.arange(22, dtype=np.int32), np.zeros(22, np.int32), np.zeros((22, 2)), words, False)
    copies = WordDeletion(0.2, seed=0).apply([text] * 300)
    assert np.mean([len(copy.ids) - 2 for copy in copies]) == pytest.approx(16, abs=0.5)
    assert len({copy.ids.tobytes() for copy in copies}) > 50
    for copy in copies:
        assert (copy.ids[0], copy.ids[-1]) == (0, 21) and set(Counter(copy.words.tolist()).values()) == {2}
    prompted = WordDeletion(0.5, seed=0, prompt_length=5).apply([text] * 20)
    assert all(copy.ids[:5].tolist() == [0, 1, 2, 3, 4] for copy in prompted)


@pytest.mark.parametrize("seed", range(5))
def test_the_folds_halve_each_label_and_keep_duplicates_together(seed):
    labels = np.random.default_rng(seed).choice(list("abcdefg"), 60)
    examples = [Example((f"text {number}",), str(label)) for number, label in enumerate(labels)]
    in_first = first_fold_mask(Classify("classify"), examples)
    assert all(abs(2 * in_first[labels == label].sum() - (labels == label).sum()) <= 1 for label in labels)
    repeated = first_fold_mask(
        Classify("classify"), examples + [each._replace(texts=(each.texts[0].upper(),)) for each in examples]
    )
    assert (repeated[:60] == repeated[60:]).all()


def test_the_rate_falls_by_one_factor_from_the_top_block_to_the_embeddings():
    encoder = {name: {"kernel": None} for name in ("embeddings", "layer_0", "layer_1", "layer_2")}
    weights = TrainedWeights({"encoder": encoder}, {"encoder": encoder}, FinetuneConfig())
    weights.decay_rate_by_layer(0.125)
    assert [weights.learning_rate_scales[f"encoder/{name}"] for name in encoder] == pytest.approx([0.125, 0.25, 0.5, 1])


def test_the_probes_head_is_scikit_learns_logistic_regression_at_any_scale():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=30)
    vectors = rng.normal(size=(30, 8)) + np.eye(8)[labels]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    head = fit_probe_head(20 * vectors, labels, np.bincount(labels) / 30)
    expected = LogisticRegression(C=100, tol=1e-8, max_iter=1000).fit(vectors, labels).predict_proba(vectors)
    np.testing.assert_allclose(softmax(head.logits(20 * vectors), axis=1), expected, atol=0.01)
