from collections import Counter

import jax
import numpy as np
import pytest

import lmjax
from lmjax.common.arrays import Inputs
from lmjax.data.corpus.token_stream import TokenStream
from lmjax.models.transformer import Transformer
from lmjax.nn.losses import cross_entropy
from lmjax.pretraining.objectives.masked_lm import MaskedLM, is_repeated
from lmjax.pretraining.objectives.transformer_objective import TokenizedCorpus
from tests.support import numbered_tokenizer

IDS = np.random.default_rng(0).choice([5, 6, 7, 8], 4000, p=[0.7, 0.2, 0.05, 0.05])


def objective(folder, seed=0, batch_size=4, **settings):
    stream = TokenStream(IDS, np.ones(len(IDS), np.uint8), np.array([0, 1500]))
    corpus = TokenizedCorpus(
        numbered_tokenizer(folder, 10), [stream], [stream], lambda _: 32, batch_size, eval_rows=100
    )
    encoder = Transformer(lmjax.TransformerConfig(layers=1, width=8, heads=1, feed_forward=8), vocab_size=10)
    return MaskedLM(lmjax.MaskedLMConfig(**settings), encoder, corpus, seed, {})


def test_a_repeat_counts_only_within_its_segment():
    ids, segments = np.array([[7, 8, 7, 9, 8, 9, 9]]), np.array([[1, 1, 1, 1, 2, 2, 2]])
    assert is_repeated(Inputs(ids, segments, ids, ids)).tolist() == [[True, False, True, False, False, True, True]]


def test_the_match_loss_asks_whether_the_other_text_has_each_token(tmp_path):
    matching = objective(tmp_path, matches=1.0)
    params, batch = matching.init(), matching.batch(0, 0.0)
    params["matches"] = {"kernel": np.zeros((8, 1), np.float32), "bias": np.array([2.0], np.float32)}
    inputs = batch["inputs"]
    answers = []
    for row in zip(inputs.ids, inputs.segments, inputs.token_types, strict=True):
        tokens = [token for token in zip(*row, strict=True) if token[1]]
        answers += [(token_id, segment, 1 - side) in tokens for token_id, segment, side in tokens]
    total, count = jax.jit(matching.loss)(params, batch, None)["matches"]
    assert 0 < sum(answers) < count == len(answers)
    assert total == pytest.approx(np.log1p(np.exp(np.where(answers, -2.0, 2.0))).sum(), rel=1e-5)
    assert "matches" not in matching.final_weights(params)


def test_the_match_loss_needs_pairs_and_a_model_that_is_not_told_the_answers():
    with pytest.raises(lmjax.UserError, match="match_feature"):
        lmjax.MaskedLMConfig(matches=1.0).check_model(lmjax.TransformerConfig(match_feature=True), "its model")
    with pytest.raises(lmjax.UserError, match="needs pairs"):
        lmjax.MaskedLMConfig(next_sentence=0.0, matches=1.0)


def test_the_unigram_bias_starts_at_the_corpus_frequencies(tmp_path):
    bias, counts = objective(tmp_path, unigram_bias=True).init()["masked_lm"]["bias"], Counter(IDS)
    assert np.exp(bias) == pytest.approx([counts[token] / len(IDS) for token in range(10)], abs=2e-3)


def test_eval_loss_ignores_the_recipe_and_the_seed(tmp_path):
    plain = objective(tmp_path, unigram_bias=True)
    params = plain.init()
    other = objective(tmp_path, 5, 8, mask_rate=0.4, whole_words=True, next_sentence=0, label_smoothing=0.2)
    assert other.evaluate(params) == plain.evaluate(params)
    entropy = -sum(p * np.log(p) for p in (0.7, 0.2, 0.05, 0.05))
    assert plain.evaluate(params) == pytest.approx({"eval_loss": entropy, "unigram_loss": entropy}, abs=0.1)


def test_a_step_has_the_same_batch_whenever_it_is_made(tmp_path):
    first, second = objective(tmp_path), objective(tmp_path)
    first.batch(0, 0.0)
    jax.tree.map(np.testing.assert_array_equal, first.batch(7, 0.5), second.batch(7, 0.5))
    assert (first.batch(7, 0.5)["columns"] != first.batch(8, 0.5)["columns"]).any()


def test_as_many_samples_as_tokens_give_the_whole_softmax_and_fewer_change_with_the_step(tmp_path):
    whole, every, few = (objective(tmp_path, samples=samples) for samples in (0, 10, 4))
    params = whole.init()
    losses = [jax.jit(x.loss)(params, x.batch(0, 0.0), None)["masked_lm"] for x in (whole, every)]
    np.testing.assert_allclose(*losses, rtol=1e-5)
    assert (
        few.batch(0, 0.0)["softmax_key"][0]
        == few.batch(0, 0.0, np.array([3]))["softmax_key"]
        != few.batch(1, 0.0)["softmax_key"][0]
    )


def test_label_smoothing_is_pytorchs():
    torch = pytest.importorskip("torch")
    logits, targets = np.random.default_rng(0).normal(0, 3, (6, 9)).astype(np.float32), np.arange(6)
    expected = torch.nn.CrossEntropyLoss(reduction="none", label_smoothing=0.1)(*map(torch.tensor, (logits, targets)))
    np.testing.assert_allclose(cross_entropy(logits, targets, 0.1), expected, atol=1e-5)
