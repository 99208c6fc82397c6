import shutil

import numpy as np
import pytest

import lmjax
from lmjax.common.errors import RunError, UserError
from tests.support import TOPICS, assert_close, assert_same_bits, flags, result_of, start, write_corpus

FLAX = {"objective.backend": "flax"}
WORD2VEC = {"objective.subsample": 0.05, "train.epochs": 8}
RUNS = {
    "cbow": ("cbow", WORD2VEC),
    "skipgram": ("skipgram", WORD2VEC),
    "flax": ("cbow", WORD2VEC | FLAX),
    "glove": ("glove", {"train.epochs": 50}),
    "spectral": ("spectral", {"model.width": 4}),
}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """Topics meet within a paragraph, since GloVe's loss says nothing of two words that never meet."""
    path = write_corpus(tmp_path_factory.mktemp("text") / "text.txt", documents=300)
    documents = path.read_text().replace("\n", " ").split("  ")
    path.write_text("\n\n".join(" ".join(documents[start : start + 5]) for start in range(0, 300, 5)))
    return path


def config(name, text, workdir, changes=None):
    preset, own = RUNS[name]
    return lmjax.preset(
        preset, {"model.width": 20, "data.train": text, "workdir": str(workdir), **own, **(changes or {})}
    )


@pytest.mark.parametrize("name", RUNS)
def test_the_nearest_words_are_those_of_the_same_topic(name, text, tmp_path):
    result = lmjax.run(config(name, text, tmp_path))
    assert {"step", "resumed_from", "train_loss", "eval_loss", "tokens_per_second"} <= result.keys()
    assert lmjax.run(config(name, text, tmp_path)) == result
    vectors = lmjax.load(tmp_path).vectors()
    assert "." not in vectors
    for words in TOPICS.values():
        assert {near for near, _ in vectors.neighbors(words[0], 3)} < {*words, "the", "and"}


@pytest.mark.parametrize("name", ["skipgram", "flax"])
def test_a_run_resumed_on_one_thread_equals_an_unbroken_one(name, text, tmp_path):
    changes = {"train.epochs": None, "train.steps": 9, "train.checkpoint_every": 4, "train.threads": 1}
    lmjax.run(config(name, text, tmp_path / "whole", changes))
    lmjax.run(config(name, text, tmp_path / "broken", changes))
    for lost in ("model", "checkpoints/8"):
        shutil.rmtree(tmp_path / "broken" / lost)
    assert lmjax.load(tmp_path / "broken").vectors().matrix.shape == (20, 20)
    assert lmjax.run(config(name, text, tmp_path / "broken", changes))["resumed_from"] == 4
    assert_same_bits(lmjax.load(tmp_path / "broken").weights, lmjax.load(tmp_path / "whole").weights)


@pytest.mark.slow
def test_the_flax_path_learns_the_same_on_four_devices(text, tmp_path):
    changes = {"model.width": 20, "data.train": text, "train.steps": 6, "train.batch_size": 4} | FLAX
    process = start(
        "-m", "lmjax.pretrain", "--config=cbow", *flags(changes | {"workdir": tmp_path / "four"}), devices=4
    )
    lmjax.run(lmjax.preset("cbow", changes | {"workdir": str(tmp_path / "one")}))
    assert_close(lmjax.load(result_of(process)["model"]).weights, lmjax.load(tmp_path / "one").weights, 1e-5)


def test_going_on_from_vectors_keeps_their_words_and_lowers_the_held_out_loss(text, corpus, tmp_path):
    short = {"data.eval": corpus, "train.epochs": 0.1}
    first = lmjax.run(config("cbow", text, tmp_path / "first", short))
    assert first["eval_loss"] < 6 * np.log(2)
    more = {"data.eval": corpus, "init": first["model"], "model.width": 7}
    assert lmjax.run(config("cbow", text, tmp_path / "more", more))["eval_loss"] < first["eval_loss"]
    before, after = (lmjax.load(tmp_path / name).vectors() for name in ("first", "more"))
    assert (after.words, after.matrix.shape) == (before.words, before.matrix.shape)


def test_a_text_embeds_as_the_mean_of_its_known_words(text, tmp_path):
    model = lmjax.load(lmjax.run(config("spectral", text, tmp_path))["model"])
    goat, barn = model.vectors()["goat"], model.vectors()["barn"]
    np.testing.assert_allclose(
        model.embed(["Goat", "goat, xyz barn!", "?"]), [goat, (goat + barn) / 2, 0 * goat], atol=1e-6
    )


@pytest.mark.parametrize("name", ["cbow", "glove"])
def test_a_list_of_single_words_is_refused(name, tmp_path):
    (tmp_path / "column.txt").write_text("goat\nbarn\n" * 50)
    with pytest.raises(UserError, match="No paragraph"):
        lmjax.run(config(name, tmp_path / "column.txt", tmp_path / "run"))


def test_a_kernel_that_diverges_stops_the_run(text, tmp_path):
    with pytest.raises(RunError, match="diverged"):
        lmjax.run(config("cbow", text, tmp_path, {"train.learning_rate": 1e6}))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("cbow", {"tokenizer.min_count": 10**6}, "fewer than two words.*min_count"),
        ("cbow", {"train.weight_decay": 0.1}, "`train.weight_decay` has no meaning"),
        ("cbow", {"objective.subsample": 1e-12}, "drops every word"),
        ("cbow", {"train.patience": 2}, "needs `data.eval`"),
        ("cbow", {"tokenizer": lmjax.TokenizerConfig()}, "must be a VocabularyConfig"),
        ("skipgram", {"objective.divide_gradient": True}, "is for CBOW"),
        ("spectral", {"train.epochs": 3}, "`train.epochs` has no meaning"),
        ("glove", {"init": "runs/cbow"}, "only word2vec takes `init`"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(name, changes, message, text, tmp_path):
    with pytest.raises(UserError, match=message):
        lmjax.run(config(name, text, tmp_path / "run", changes))
    assert not (tmp_path / "run").exists()
