import gzip
import io
import json
import shutil

import h5py
import jax
import numpy as np
import pytest

import lmjax
from lmjax.common.errors import UserError
from tests.support import assert_same_bits


@pytest.fixture(scope="module")
def fixture(shared):
    return shared / "elmo_fixture"


@pytest.fixture(scope="module")
def model(fixture):
    return lmjax.load(fixture)


def unpacked(folder, name):
    return gzip.decompress((folder / f"{name}.gz").read_bytes())


def tensors_of(source):
    with h5py.File(io.BytesIO(source) if isinstance(source, bytes) else source) as file:
        names = []
        file.visit(names.append)
        return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}


def test_the_character_encoder_matches_allennlp(fixture, model):
    words = unpacked(fixture, "vocab_test.txt").decode().split()
    expected = tensors_of(unpacked(fixture, "elmo_token_embeddings.hdf5"))["embedding"]
    (encoded,) = model.encode([words])
    assert encoded.tokens[1:-1] == words
    np.testing.assert_allclose(encoded.layers[0, 1:-1], np.tile(expected, 2), atol=1e-5, rtol=0)


@pytest.mark.parametrize("lane", range(3))
def test_the_top_layer_matches_allennlp_with_the_state_carried(lane, fixture, model):
    sentences = [sentence.split() for sentence in json.loads(unpacked(fixture, "sentences.json"))[lane]]
    expected = tensors_of(unpacked(fixture, f"lm_embeddings_{lane}.hdf5"))
    for number, encoded in enumerate(model.encode(sentences, stateful=True)):
        np.testing.assert_allclose(encoded.layers[-1, 1:-1], np.hstack(expected[str(number)]), atol=1e-5, rtol=0)
    first, second = model.encode(sentences[:2])
    np.testing.assert_allclose(first.layers[-1, 1:-1], np.hstack(expected["0"]), atol=1e-5, rtol=0)
    assert abs(second.layers[-1, 1:-1] - np.hstack(expected["1"])).max() > 1e-3


def test_export_writes_the_original_files_content(fixture, model, cli, tmp_path):
    status, (result,), _ = cli(f"export --model={fixture} --format=elmo --output=pair")
    assert status == 0
    assert_same_bits(tensors_of(result["weights"]), tensors_of(unpacked(fixture, "lm_weights.hdf5")))
    assert json.loads((tmp_path / result["options"]).read_text()) == json.loads(unpacked(fixture, "options.json"))
    again = lmjax.load("pair")
    assert again.config == model.config
    assert_same_bits(again.params, model.params)
    assert "--overwrite" in cli(f"export --model={fixture} --output=pair")[2]


@pytest.fixture
def pair(elmo, tmp_path):
    lmjax.run(lmjax.ExportConfig(model=str(elmo), output=str(tmp_path)))
    return tmp_path


def test_the_two_files_load_under_any_names_and_as_an_editor_saves_them(pair, elmo):
    (pair / "config.json").write_text((pair / "options.json").read_text(), encoding="utf-16", newline="\r\n")
    (pair / "options.json").unlink()
    (pair / "weights.hdf5").rename(pair / "my model")
    (pair / "notes.txt").write_text('The "char_cnn" is small.')
    np.testing.assert_array_equal(lmjax.load(pair).embed(["A goat."]), lmjax.load(elmo).embed(["A goat."]))


@pytest.mark.parametrize(
    ("section", "changes", "message"),
    [
        ("lstm", {"dim": 9}, r"tensor RNN_0/RNN/MultiRNNCell/Cell0/LSTMCell/W_0 has shape \(24, 96\).* \(24, 36\)"),
        ("lstm", {"n_layers": 3}, "lacks the tensor RNN_0/RNN/MultiRNNCell/Cell2/LSTMCell/W_0"),
        ("char_cnn", {"n_highway": 0}, "holds the tensor CNN_high_0/W_carry, for which options.json has no place"),
        ("char_cnn", {"embedding": {}}, "lacks the option char_cnn/embedding/dim"),
        ("lstm", {"dim": "24"}, "lstm/dim is '24'"),
        ("char_cnn", {"n_characters": 100}, "n_characters is 100, not the number 261 or 262"),
        ("char_cnn", {"filters": []}, "holds no valid ELMo options"),
    ],
)
def test_weights_that_disagree_with_their_options_are_refused(section, changes, message, pair):
    options = json.loads((pair / "options.json").read_text())
    (pair / "options.json").write_text(json.dumps(options | {section: options[section] | changes}))
    with pytest.raises(UserError, match=message):
        lmjax.load(pair)


def test_a_missing_doubled_or_truncated_file_is_named(pair):
    shutil.copy(pair / "weights.hdf5", pair / "old.h5")
    with pytest.raises(UserError, match=r"holds old\.h5 and weights\.hdf5"):
        lmjax.load(pair)
    (pair / "options.json").unlink()
    with pytest.raises(UserError, match=r"ELMo's options .* holds none"):
        lmjax.load(pair)
    (pair / "old.h5").write_bytes((pair / "old.h5").read_bytes()[:5000])
    with pytest.raises(UserError, match=r"old\.h5 is damaged or cut short"):
        lmjax.load(pair)


@pytest.mark.parametrize(("preset", "millions"), [("elmo", 93.6), ("elmo_small", 13.6)])
def test_the_presets_have_the_published_sizes(preset, millions):
    from lmjax.models.elmo import Elmo

    shapes = jax.eval_shape(Elmo(lmjax.preset(preset).model).init, jax.random.key(0), lmjax.Inputs.blank())["params"]
    assert round(sum(x.size for x in jax.tree.leaves(shapes)) / 1e6, 1) == millions
