"""CoVe: its encoder against PyTorch's LSTM, and a tiny one from pretraining to a tagger."""

import jax
import numpy as np
import pytest

import lmjax
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.cove import Cove
from lmjax.models.weights import ParameterSpec
from lmjax.tokenizers.word_tokenizer import WordTokenizer
from tests.interop.references import assert_near, torch
from tests.support import ROOT, TOPICS, assert_same_bits, write_parallel

WORDS = [word for words in TOPICS.values() for word in words]


def test_the_layers_of_packed_texts_are_pytorchs_states_beside_the_word_vectors():
    config = lmjax.CoveConfig(word_width=3, hidden=4)
    tokenizer = WordTokenizer(WORDS, lowercase=True)
    rng = np.random.default_rng(0)
    shapes = ParameterSpec(Cove(config, vocab_size=tokenizer.vocab_size), lmjax.Inputs.blank()).shapes
    params = jax.tree.map(lambda x: 0.5 * rng.standard_normal(x.shape, np.float32), shapes)
    model = lmjax.Model(ModelDescription(config, tokenizer.vocab_size), tokenizer, {"encoder": params}, "float32")

    lstm = torch.nn.LSTM(3, 4, num_layers=2, bidirectional=True).requires_grad_(False)
    for layer in range(2):
        ours = params[f"lstm_{layer}"]
        for direction, (name, suffix) in enumerate({"onward": "", "back": "_reverse"}.items()):
            arrays = {"weight_ih": ours[name]["kernel"], "weight_hh": ours["kernel"][direction]}
            arrays |= {"bias_ih": in_torch_order(ours[name]["bias"], forget_bias=1), "bias_hh": np.zeros(16)}
            for kind, array in arrays.items():
                array = in_torch_order(array).T if kind.startswith("weight") else array
                getattr(lstm, f"{kind}_l{layer}{suffix}").copy_(torch.tensor(array))

    texts = ["Goat barn zebra whale", "comet"]
    for text, encoded in zip(texts, model.encode(texts), strict=True):
        ids = model.inputs([text]).ids[0]
        vectors = params["tokens"][ids] * (ids != tokenizer.specials.unk)[:, None]
        states, _ = lstm(torch.tensor(vectors))
        assert_near(encoded.layers[-1], np.concatenate([states, vectors], axis=1))
        np.testing.assert_array_equal(encoded.layers[0], np.pad(vectors, [(0, 0), (8, 0)]))


def in_torch_order(gates, forget_bias=0):
    input_gate, forget_gate, candidate, output_gate = np.split(gates, 4, axis=-1)
    return np.concatenate([input_gate, forget_gate + forget_bias, candidate, output_gate], axis=-1)


def pretraining(folder, changes):
    sources, targets = write_parallel(folder, "train", 1000)
    data = {"data.train": sources, "data.train_target": targets, "data.length": 16, "workdir": folder / "cove"}
    shape = {"model.hidden": 24, "objective.decoder_layers": 1, "objective.decoder_width": 32, "dtype": "float32"}
    train = {"train.steps": 400, "train.batch_size": 16, "train.learning_rate": 1e-2, "model.dropout": 0.0}
    return lmjax.preset("cove", data | shape | train | changes)


@pytest.mark.slow
def test_cove_learns_on_fixed_vectors_and_feeds_a_tagger_that_leaves_it_frozen(tmp_path, cli):
    vectors = np.random.default_rng(0).normal(size=(len(WORDS), 6)).round(2)
    lines = [" ".join([word, *map(str, vector)]) for word, vector in zip(WORDS, vectors, strict=True)]
    (tmp_path / "glove.txt").write_text("\n".join(lines) + "\n")
    result = lmjax.run(pretraining(tmp_path, {"init": tmp_path / "glove.txt"}))
    cove = lmjax.load(result["model"])
    assert result["eval_loss"] < 1.2  # Without reading the source, each word would cost about 2 nats.
    assert list(cove.weights) == ["encoder"] and cove.embed(["goat barn"]).shape == (1, 2 * 24 + 6)
    np.testing.assert_array_equal(cove.params["tokens"][5:], vectors.astype(np.float32))

    sentences = (tmp_path / "train.en").read_text().splitlines()[:200]
    tagged = ["".join(f"{word} {'B-SEA' if word in TOPICS['sea'] else 'O'}\n" for word in s.split()) for s in sentences]
    (tmp_path / "tags.conll").write_text("\n".join(tagged))
    _, (tuned,), _ = cli("finetune --model=cove --task=ner --data=tags.conll --train.steps=60 --workdir=tagger")
    tagger = lmjax.load("tagger")
    assert tuned["f1"] > 95 and "words" not in tagger.weights
    assert_same_bits(tagger.params, cove.params)
    assert [entity["text"] for entity in tagger.predict(["goat whale barn"])[0]["entities"]] == ["whale"]

    _, (probed,), _ = cli("probe layers --model=cove --data=tags.conll")
    assert len(probed["layers"]) == 3
    status, _, error = cli("finetune --model=cove --task=ner --data=tags.conll --vectors=glove.txt")
    assert status == 2 and "CoVe" in error


def test_without_vectors_the_words_are_the_sources_and_another_model_is_refused(tmp_path):
    prepared = lmjax.run(lmjax.PrepareConfig(**vars(pretraining(tmp_path, {}))))
    assert prepared["complete"] and prepared["tokens"] > 980 * (4 + 2 + 4 + 1)
    with pytest.raises(lmjax.UserError, match="takes word vectors or CoVe"):
        lmjax.run(pretraining(tmp_path, {"init": ROOT / "tests/promises/v1/bert"}))
