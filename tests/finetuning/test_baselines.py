import json
import random
import string

import numpy as np
import pytest

import lmjax
from lmjax.common.errors import UserError
from tests.support import TOPICS, assert_same_bits, evaluate, flags, write_records, write_rows
from tests.tasks.coreference.test_coref import write_stories
from tests.tasks.natural_questions.test_nq import page

TOPIC = {"task": "classify", "text": "body", "label": "topic"}


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    """A GloVe file in which a topic's words lie close. `calf` is in no task's text."""
    path, noise = tmp_path_factory.mktemp("vectors") / "vectors.txt", np.random.default_rng(0).normal
    rows = [(word, axis) for axis, words in enumerate(TOPICS.values()) for word in words] + [
        ("calf", 0),
        ("cafe\u0301", 1),
    ]
    path.write_text(
        "".join(f"{word} {' '.join(f'{x:.4f}' for x in np.eye(8)[axis] + noise(0, 0.1, 8))}\n" for word, axis in rows)
    )
    return path


def run(preset, data, workdir, changes, steps=100):
    small = {"readout.hidden": 12, "train.steps": steps, "train.learning_rate": 0.02, "dtype": "float32"}
    small |= {"cross_validate": False}
    return lmjax.run(lmjax.preset(preset, {"data": str(data), "workdir": str(workdir), **small, **changes}))


def test_a_bag_of_words_is_linear_in_the_counts(table, tmp_path):
    result = run("bow", table, tmp_path, {"task": "regress", "text": "body", "label": "price", "vector_width": 8})
    texts = ["xyz", "goat", "comet whale", "whale goat comet goat", "xyz goat"]
    empty, goat, others, together, unknown = (x["value"] for x in lmjax.load(result["model"]).predict(texts))
    assert abs(goat - empty) > 10 and unknown == pytest.approx(goat)
    assert together - empty == pytest.approx(2 * (goat - empty) + others - empty, abs=0.1)


def test_a_sweep_takes_a_baselines_preset_and_rates_that_suit_it(table, cli):
    settings = TOPIC | {"data": table, "batch_sizes": 32, "epochs": 1, "seeds": 0, "vector_width": 8}
    _, (result,), _ = cli(" ".join(["sweep --config=bow", *flags(settings)]))
    assert [x["learning_rate"] for x in result["settings"]] == [1e-3, 2e-3, 4e-3]


def test_frozen_vectors_stay_bit_identical_and_carry_over_to_unseen_words(vectors, table, tmp_path):
    result = run("cbow_classifier", table, tmp_path, TOPIC | {"model": str(vectors), "freeze": True})
    model = lmjax.load(result["model"])
    assert_same_bits(model.params, lmjax.load(vectors).params)
    assert (result["accuracy"], model.predict(["The calf and the calf."])[0]["label"]) == (100, "farm")


@pytest.mark.slow
def test_tuning_adds_the_tasks_words_and_moves_only_those_that_it_reads(vectors, table, tmp_path):
    config = lmjax.FinetuneConfig(model=str(vectors), data=str(table), workdir=str(tmp_path / "a"), **TOPIC)
    config = lmjax.override(config, {"cross_validate": False})  # Folds would give the losses of other models.
    result = lmjax.run(lmjax.override(config, {"train.steps": 60, "train.checkpoint_every": 60}))
    before, model = lmjax.load(vectors).vectors(), lmjax.load(result["model"])
    after = model.vectors()
    assert (result["accuracy"], model.description.head.readout.kind) == (100, "bilstm")
    assert after.words == (*before.words, "the", "and", ".")
    assert [word for word in before.words if (before[word] == after[word]).all()] == ["calf", "cafe\u0301"]
    assert_same_bits(lmjax.load(tmp_path / "a" / "checkpoints" / "60").weights, model.weights)
    again = {
        "model": result["model"],
        "workdir": str(tmp_path / "b"),
        "train.steps": 1,
        "train.learning_rate": 1e-9,
        "readout.dropout": 0.1,
    }
    assert lmjax.run(lmjax.override(config, again))["eval_loss"] == pytest.approx(result["eval_loss"], abs=1e-5)


def test_a_bilstm_tells_order_and_compares_a_pair_whatever_shares_its_batch(tmp_path):
    rng = random.Random(0)
    pairs = [
        [" ".join(rng.sample(["goat", "whale"], 2)) + " barn" * rng.randint(0, 3) for _ in "ab"] for _ in range(200)
    ]
    write_rows(tmp_path / "pairs.csv", [["a", "b", "label"], *([a, b, a[0] == b[0]] for a, b in pairs)])
    changes = {
        "task": "classify",
        "text": "a",
        "text_pair": "b",
        "vector_width": 8,
        "dropout": 0.0,
        "readout.word_dropout": 0.0,
    }
    result = run("bilstm", tmp_path / "pairs.csv", tmp_path / "run", changes)
    model, asked = lmjax.load(result["model"]), [("goat", "barn whale"), ("", "goat goat"), ("whale barn", "")]
    assert result["accuracy"] == 100
    alone = [model.predict([pair])[0]["score"] for pair in asked]
    np.testing.assert_allclose([answer["score"] for answer in model.predict(asked)], alone, atol=1e-5)


def made_up(rng):
    return "".join(rng.choices(string.ascii_lowercase, k=6))


@pytest.mark.slow
def test_the_tagger_knows_unseen_words_by_their_spelling(tmp_path):
    rng = random.Random(0)
    kinds = [lambda: f"{made_up(rng).title()} B-PER", lambda: f"{made_up(rng)}burg B-LOC", lambda: f"{made_up(rng)} O"]
    (tmp_path / "names.conll").write_text(
        "\n\n".join("\n".join(rng.choice(kinds)() for _ in range(5)) for _ in range(400))
    )
    changes = {"vector_width": 8, "readout.characters": 8, "dropout": 0.1, "train.batch_size": 8}
    result = run("bilstm_crf", tmp_path / "names.conll", tmp_path / "run", changes, 150)
    assert result["f1"] > 95
    (answer,) = lmjax.load(result["model"]).predict(["qwerty Xavier  asdfghburg"])
    assert [(x["start"], x["text"], x["label"]) for x in answer["entities"]] == [
        (7, "Xavier", "PER"),
        (15, "asdfghburg", "LOC"),
    ]


def write_lookups(path, count, seed):
    """The answer follows the word that is asked for, and no word occurs in two passages."""
    rng, paragraphs = random.Random(seed), []
    for number in range(count):
        words = [made_up(rng) for _ in range(8)]
        at = rng.randrange(7)
        answer = {"text": words[at + 1], "answer_start": 7 * (at + 1)}
        asked = {"id": str(number), "question": f"After {words[at]}?", "answers": [answer]}
        paragraphs.append({"context": " ".join(words), "qas": [asked]})
    path.write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    return path


@pytest.mark.slow
def test_the_reader_finds_the_questions_word_in_the_passage(tmp_path):
    result = run(
        "reader", write_lookups(tmp_path / "a.json", 300, 0), tmp_path / "run", {"vector_width": 8, "min_count": 3}
    )
    assert evaluate(result["model"], write_lookups(tmp_path / "b.json", 40, 1))["exact_match"] == 100


@pytest.mark.slow
def test_word_vectors_serve_natural_questions_and_whole_documents(vectors, tmp_path):
    rng = random.Random(0)
    pages = write_records(tmp_path / "nq.jsonl", [page(rng, number) for number in range(120)])
    changes = {"model": str(vectors), "task": "nq", "train.learning_rate": 0.01}  # Twice that stalls for some seeds.
    assert run("reader", pages, tmp_path / "nq", changes, 250)["long_f1"] == 100
    changes = {"model": str(vectors), "task": "coref", "max_length": 32, "dropout": 0.0, "train.learning_rate": 5e-3}
    assert run("bilstm", write_stories(tmp_path / "stories.conll", 30), tmp_path / "coref", changes, 200)["f1"] > 90


@pytest.mark.slow
def test_a_readout_serves_a_frozen_transformer_too(pretrained, table, tmp_path):
    result = run("bilstm", table, tmp_path, TOPIC | {"model": str(pretrained), "freeze": True, "dropout": 0.0})
    assert result["accuracy"] == 100
    assert_same_bits(lmjax.load(result["model"]).params, lmjax.load(pretrained).params)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lora": 4}, "`lora` is for a transformer"),
        ({"pooling": "cls"}, "one of mean, max, sum"),
        ({"model": "vectors.txt", "vector_width": 50}, "`vector_width` is for random word vectors"),
        ({"readout.kind": None}, "`model` is missing"),
        ({"readout.kind": "none"}, "Word vectors need a readout"),
        ({"model": "glove.6B.100d.txt"}, "no such file or folder.$"),
        ({"readout.dropout": 1.0}, "`readout.dropout` must be"),
    ],
)
def test_a_mistake_is_named(changes, message, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vectors.txt").write_text("goat 1 2 3\ncalf 4 5 6\n")
    with pytest.raises(UserError, match=message):
        run("bilstm", table, tmp_path, TOPIC | changes)
