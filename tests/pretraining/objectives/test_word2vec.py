from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.special import log_expit

from lmjax.data.corpus.token_stream import TokenStream
from lmjax.pretraining.objectives.word2vec import FlaxWord2Vec, KernelWord2Vec, Word2VecConfig
from lmjax.training.config import TrainConfig
from lmjax.training.stepper import TrainState
from lmjax.training.stepper_choice import make_stepper
from lmjax.word_vectors.word_corpus import WordCorpus
from tests.support import assert_close

VOCABULARY, WIDTH = 400, 20
SETTINGS = [{"kind": "cbow"}, {"kind": "cbow", "divide_gradient": True}, {"kind": "skipgram"}]


def make(kind, settings, rate=1.0, words=(5, VOCABULARY)):
    random = np.random.default_rng(0)
    stream = TokenStream(random.integers(*words, 60).astype(np.uint16), np.zeros(0), np.array([0, 1, 25]))
    train = TrainConfig(batch_size=1, learning_rate=rate, threads=1)
    config = Word2VecConfig(window=3, negatives=2, subsample=0.0, **settings)
    objective = kind(config, WordCorpus(stream, None, VOCABULARY, "", Path()), WIDTH, train, {})
    params = jax.tree.map(lambda x: random.normal(0, 0.5, x.shape).astype(np.float32), objective.shapes)
    return objective, train, params


def step(kind, settings, rate, **options):
    """The change in the weights for each unit of the rate, and the loss."""
    objective, train, params = make(kind, settings, rate, **options)
    stepper = make_stepper(objective, train)
    state, terms = stepper(
        TrainState(jax.device_put(jax.tree.map(np.copy, params)), ()), stepper.load_batch(0, 0)[0], 1.0
    )
    return jax.tree.map(lambda new, old: (np.asarray(new) - old) / rate, state.params, params), terms["word2vec"]


def descent(settings, **options):
    objective, _, params = make(FlaxWord2Vec, settings, **options)
    batch = objective.batch(0, 0)
    return jax.jit(
        jax.grad(lambda p: -objective.module.apply({"params": p}, batch["targets"], batch["context_sizes"])[0])
    )(params)


def by_formula(params, batch, skipgram):
    inputs, outputs = (params[part]["tokens"].astype(float) for part in ("encoder", "contexts"))
    (targets,), (reach,), losses = batch["targets"], batch["context_sizes"], []
    for index, ((word, *negatives), (left, right)) in enumerate(zip(targets, reach, strict=True)):
        context = [inputs[targets[i, 0]] for i in range(index - left, index + right + 1) if i != index]
        for c in context if skipgram or not context else [np.mean(context, 0)]:
            losses.append(-log_expit(outputs[word] @ c) - sum(log_expit(-outputs[k] @ c) for k in negatives if k))
    return sum(losses), len(losses)


@pytest.mark.parametrize("settings", SETTINGS)
def test_both_paths_have_the_papers_loss_and_step_along_the_modules_gradient(settings):
    objective, _, params = make(FlaxWord2Vec, settings)
    expected, gradient = by_formula(params, objective.batch(0, 0), settings["kind"] == "skipgram"), descent(settings)
    for kind, rate, tolerance in ((FlaxWord2Vec, 1.0, 1e-4), (KernelWord2Vec, 1e-4, 0.02)):
        change, loss = step(kind, settings, rate)
        np.testing.assert_allclose(loss, expected, rtol=2e-3)
        assert_close(change, gradient, tolerance)
        for part in change:
            untouched = ~np.asarray(gradient[part]["tokens"]).any(1)
            assert untouched.sum() > VOCABULARY / 2 and not change[part]["tokens"][untouched].any()


def test_only_the_divided_gradient_is_the_losss_own():
    objective, _, params = make(FlaxWord2Vec, SETTINGS[1])
    batch, direction = objective.batch(0, 0), np.random.default_rng(1).normal(size=(VOCABULARY, WIDTH))

    def loss(shift):
        return by_formula(
            params | {"encoder": {"tokens": params["encoder"]["tokens"] + shift * direction}}, batch, False
        )[0]

    undivided, divided = (-np.vdot(descent(settings)["encoder"]["tokens"], direction) for settings in SETTINGS[:2])
    assert divided == pytest.approx((loss(1e-5) - loss(-1e-5)) / 2e-5, rel=1e-3)
    assert undivided != pytest.approx(divided, rel=0.1)


def test_a_word_that_crowds_a_batch_moves_as_if_it_were_read_less_often(monkeypatch):
    monkeypatch.setattr("lmjax.training.sparse_step._MAX_UPDATES_PER_ROW", 6)
    change, _ = step(FlaxWord2Vec, SETTINGS[2], 1.0, words=(5, 6))
    np.testing.assert_allclose(
        change["encoder"]["tokens"], descent(SETTINGS[2], words=(5, 6))["encoder"]["tokens"] * 6 / 60, atol=1e-4
    )
