import math
import signal
from dataclasses import replace

import jax
import numpy as np
import pytest

from lmjax.common.errors import RunError, Stopped, UserError
from lmjax.pretraining.objectives.glove import Glove, GloveConfig
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID
from lmjax.training.config import TrainConfig
from lmjax.training.loop import fit
from lmjax.word_vectors.cooccurrence import PAIR
from tests.word_vectors.counting import counted_by_hand, random_documents, word_corpus

SIZE, WIDTH = FIRST_WORD_ID + 40, 19
DOCUMENTS = random_documents(SIZE, 100, topics=4) + random_documents(SIZE, 20)
HELD_OUT = random_documents(SIZE, 8, seed=1, topics=4)
TRAIN = TrainConfig(epochs=10, learning_rate=0.3, warmup=0.0, threads=1)


def glove(cache, train=TRAIN, documents=DOCUMENTS, held_out=None, kind=Glove, **settings):
    return kind(GloveConfig(**settings), word_corpus(documents, SIZE, cache, held_out), WIDTH, train)


def random_params(objective):
    random = np.random.default_rng(0)
    return jax.tree.map(lambda x: random.uniform(0.1, 0.9, x.shape).astype(x.dtype), objective.shapes)


def weights_and_sums(params):
    sides, rest = ("encoder", "contexts"), params["glove"]
    weights = [params[side]["tokens"] for side in sides] + [rest[side]["biases"] for side in sides]
    return weights, [rest[side][name] for name in ("token_sums", "bias_sums") for side in sides]


@pytest.mark.parametrize("first, second, count", [(6, 9, 0.5), (6, 9, 30.0), (7, 7, 3.0)])
def test_an_update_is_adagrad_on_the_papers_loss(tmp_path, first, second, count):
    objective, cells = glove(tmp_path, max_count=8, power=0.6), {(first, second), (second, first)}

    def loss(weights):
        w, c, w_bias, c_bias = weights
        errors = [w[i] @ c[j] + w_bias[i] + c_bias[j] - math.log(count) for i, j in cells]
        return sum(min(count / 8, 1) ** 0.6 * error**2 / 2 for error in errors)

    params = random_params(objective)
    weights, sums = weights_and_sums(random_params(objective))
    value, gradients = jax.value_and_grad(loss)(weights)
    sums = [total + gradient**2 for total, gradient in zip(sums, gradients, strict=True)]
    weights = [x - 0.2 * gradient / total**0.5 for x, gradient, total in zip(weights, gradients, sums, strict=True)]

    found = objective.update(params, {"pairs": np.array([(first, second, count)], PAIR)}, 0.2)
    assert found == pytest.approx((float(value), len(cells)), rel=1e-5)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-6), weights_and_sums(params), (weights, sums))


@pytest.mark.parametrize("batch_size", [None, 37, 10**6])
def test_each_epoch_visits_every_pair_once(tmp_path, batch_size):
    objective = glove(tmp_path, replace(TRAIN, batch_size=batch_size), window=3)
    expected, steps = np.triu(counted_by_hand(DOCUMENTS, SIZE, 3, True)), objective.steps_per_epoch
    for epoch in range(2):
        batches = [objective.batch(epoch * steps + step, 0.0)["pairs"] for step in range(steps)]
        pairs, seen = np.concatenate(batches), np.zeros_like(expected)
        np.add.at(seen, (pairs["first"], pairs["second"]), pairs["count"])
        np.testing.assert_allclose(seen, expected, rtol=1e-6)
        assert max(map(len, batches)) <= (batch_size or len(pairs) // 4)


def test_the_order_follows_the_seed_and_the_epoch_alone(tmp_path):
    def order(seed, epoch):
        objective = glove(tmp_path, replace(TRAIN, seed=seed))
        steps = objective.steps_per_epoch
        return [objective.batch(epoch * steps + step, 0.0)["pairs"].tolist() for step in range(steps)]

    assert order(0, 0) != order(0, 1) == order(0, 1) != order(1, 1)


def test_eval_loss_is_the_cross_entropy_of_held_out_neighbours(tmp_path):
    objective = glove(tmp_path, held_out=HELD_OUT, window=10)
    params = random_params(objective)
    (w, c, _, c_bias), _ = weights_and_sums(params)
    counts = counted_by_hand(HELD_OUT, SIZE, 10, True)[:, FIRST_WORD_ID:]
    expected = -(counts * jax.nn.log_softmax((w @ c.T + c_bias)[:, FIRST_WORD_ID:])).sum() / counts.sum()
    assert objective.evaluate(params) == {"eval_loss": pytest.approx(float(expected), abs=0.01)}
    assert glove(tmp_path).evaluate(params) == glove(tmp_path, held_out=[[7], [8]]).evaluate(params) == {}


def test_training_on_two_threads_brings_the_words_of_a_topic_together(tmp_path):
    objective = glove(tmp_path, held_out=HELD_OUT)
    params, result = fit(objective, replace(TRAIN, threads=2), tmp_path / "run")
    assert result["eval_loss"] < math.log(SIZE - FIRST_WORD_ID) - 0.7

    model = objective.final_weights(params)
    table, contexts = model["encoder"]["tokens"], model["contexts"]["tokens"]
    assert table.dtype == np.float32 and not table[:FIRST_WORD_ID].any() and not contexts[:FIRST_WORD_ID].any()
    unit = table[FIRST_WORD_ID:] / np.linalg.norm(table[FIRST_WORD_ID:], axis=1, keepdims=True)
    nearest = (unit @ unit.T - 2 * np.eye(len(unit))).argmax(1)
    assert (nearest % 4 == np.arange(len(unit)) % 4).all()


@pytest.mark.parametrize("center", [False, True])
def test_a_finished_vector_is_the_sum_of_a_words_two_less_their_weighted_mean_if_asked(tmp_path, center):
    objective = glove(tmp_path, window=3, max_count=8, power=0.6, center=center)
    params = random_params(objective)
    model = objective.final_weights(params)
    (w, c, _, _), _ = weights_and_sums(params)
    weights = (np.minimum(counted_by_hand(DOCUMENTS, SIZE, 3, True) / 8, 1) ** 0.6).sum(1)
    for name, table in (("encoder", w + c), ("contexts", c)):
        expected = table - center * np.average(table, 0, weights)
        np.testing.assert_allclose(model[name]["tokens"][FIRST_WORD_ID:], expected[FIRST_WORD_ID:], atol=1e-5)


def test_a_stopped_run_on_one_thread_goes_on_exactly(tmp_path):
    class Interrupted(Glove):
        def batch(self, step, progress):
            if step == 13:
                signal.raise_signal(signal.SIGTERM)
            return super().batch(step, progress)

    whole = fit(glove(tmp_path), TRAIN, tmp_path / "whole")
    with pytest.raises(Stopped):
        fit(glove(tmp_path, kind=Interrupted), TRAIN, tmp_path / "broken")
    resumed = fit(glove(tmp_path), TRAIN, tmp_path / "broken")
    assert 0 < resumed.result["resumed_from"] < resumed.result["step"] == whole.result["step"]
    jax.tree.map(np.testing.assert_array_equal, resumed.params, whole.params)


def test_a_single_pair_is_enough_to_train_on(tmp_path):
    objective = glove(tmp_path, documents=[[6, 7]] * 20)
    params = fit(objective, replace(TRAIN, epochs=100), tmp_path / "run").params
    (w, c, w_bias, c_bias), _ = weights_and_sums(params)
    assert w[6] @ c[7] + w_bias[6] + c_bias[7] == pytest.approx(math.log(20), abs=0.05)


def test_a_diverging_run_says_so(tmp_path):
    with pytest.raises(RunError, match="diverged"):
        fit(glove(tmp_path), replace(TRAIN, learning_rate=1e30), tmp_path / "run")


def test_text_without_a_pair_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"`data\.train`"):
        glove(tmp_path, documents=[[5], [6, 1]])


@pytest.mark.parametrize("name, value", [("window", 0), ("max_count", 0), ("max_count", math.nan), ("power", -1)])
def test_a_bad_setting_is_refused_by_name(name, value):
    with pytest.raises(UserError, match=f"`objective.{name}`|GloveConfig's {name} takes a number, not nan"):
        GloveConfig(**{name: value})
