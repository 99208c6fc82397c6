"""A model's files name no path outside their folder, and declare nothing that cannot be."""

import json
import pickle
import shutil

import h5py
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import lmjax
from lmjax.common.errors import UserError
from lmjax.data.corpus.tfds import split_files
from lmjax.interop.allennlp import export_elmo, import_elmo
from lmjax.interop.sentence_transformers.pipeline import Pipeline, read_pipeline, write_pipeline
from lmjax.io import buckets
from lmjax.models.elmo import Elmo
from lmjax.models.elmo_config import ElmoConfig
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.models.weights import ParameterSpec
from lmjax.tokenizers.loading import load_tokenizer
from tests.support import assert_same_bits

VOCAB = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngoat\n"
OUTSIDE = "not inside the model's folder"


def change(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


@pytest.mark.parametrize("name", ["../vocab.txt", "{}/vocab.txt", "link.txt", "up/vocab.txt", "a\0", 7])
def test_a_tokenizers_file_cannot_lie_outside(folder, tmp_path, name):
    (tmp_path / "vocab.txt").write_text(VOCAB)
    (folder / "link.txt").symlink_to("../vocab.txt")
    (folder / "up").symlink_to("..")
    change(folder / "tokenizer_config.json", lmjax_file=name.format(tmp_path) if isinstance(name, str) else name)
    with pytest.raises(UserError, match=OUTSIDE):
        load_tokenizer(folder)


@pytest.mark.parametrize("name", ["..", "../other", "{}/other", "link"])
def test_a_pooling_module_cannot_lie_outside(folder, tmp_path, name):
    (tmp_path / "other").mkdir()
    change(tmp_path / "other/config.json", pooling_mode_cls_token=True)
    (folder / "link").symlink_to("../other")
    paths = {"Transformer": "", "Pooling": name.format(tmp_path)}
    listed = [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in paths.items()]
    (folder / "modules.json").write_text(json.dumps(listed))
    with pytest.raises(UserError, match=OUTSIDE):
        read_pipeline(folder)


@pytest.mark.parametrize("layout", ["hub", "mirror"])
def test_a_folder_of_links_to_the_hubs_blobs_or_to_another_folder_is_read(folder, tmp_path, layout):
    (folder / "words.txt").write_text(VOCAB)
    change(folder / "tokenizer_config.json", lmjax_file="words.txt")
    write_pipeline(folder, Pipeline(EmbedderConfig("cls", True), max_length=128), 4)
    links, blobs = tmp_path / "hub/models--a--b/snapshots/1", tmp_path / "hub/models--a--b/blobs"
    blobs.mkdir(parents=True)
    for number, path in enumerate([path for path in folder.rglob("*") if path.is_file()]):
        (link := links / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path.rename(blobs / str(number)) if layout == "hub" else path)
    assert load_tokenizer(links).pieces([5]) == ["goat"]
    assert read_pipeline(links).embedding == EmbedderConfig("cls", True, 128)


@pytest.mark.parametrize("name", ["gs://b/model/../../a", "gs://b/model//a"])
def test_an_objects_name_cannot_lead_out_of_its_folder(name):
    with pytest.raises(UserError, match="leads out of gs://b/model"):
        buckets.Blob(name).relative_to("gs://b/model")


def test_a_whole_bucket_is_copied_into_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LMJAX_CACHE", str(tmp_path))
    monkeypatch.setattr(buckets.Blob, "download", lambda _, path: paths.append(path))
    paths = []
    copy = buckets.fetch("gs://b", [buckets.Blob("gs://b/a.txt")])
    assert paths == [copy / "a.txt"] and copy.is_relative_to(tmp_path)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"name": "../../a"}, "cannot be a split's name"),
        ({"filepathTemplate": "../a.tfrecord"}, "lacks the shard"),
        ({"filepathTemplate": "{SPLIT:>99999999999}"}, "lists no valid splits"),
        ({"shardLengths": [None]}, "lists no valid splits"),
    ],
)
def test_a_data_sets_names_cannot_lead_out_of_it(tmp_path, monkeypatch, split, message):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    (tmp_path / "a/1.0.0").mkdir(parents=True)
    (tmp_path / "a/a.tfrecord").touch()
    change(tmp_path / "a/1.0.0/dataset_info.json", name="a", splits=[{"name": "train", "shardLengths": [1]} | split])
    with pytest.raises(UserError, match=message):
        split_files("tfds:a", "--data")


@pytest.fixture(scope="module")
def elmo_files(tmp_path_factory):
    import jax

    config = ElmoConfig(filters=(4,), filter_widths=(1,), highways=0, projection=2, cells=2, layers=1)
    shapes = ParameterSpec(Elmo(config), lmjax.Inputs.blank()).shapes
    params = jax.tree.map(lambda like: np.ones(like.shape, np.float32), shapes)
    export_elmo(folder := tmp_path_factory.mktemp("elmo"), config, params)
    return folder, params


@pytest.mark.parametrize("way", ["link", "storage", "virtual", "empty", "nan"])
def test_elmos_tensors_are_finite_and_in_their_own_file(elmo_files, folder, tmp_path, way):
    shutil.copytree(elmo_files[0], folder, dirs_exist_ok=True)
    other, shape = str(shutil.copy(folder / "weights.hdf5", tmp_path / "other")), (261, 16)
    with h5py.File(folder / "weights.hdf5", "a") as file:
        del file["char_embed"]
        if way == "link":
            file["char_embed"] = h5py.ExternalLink(other, "char_embed")
        elif way == "storage":
            file.create_dataset("char_embed", shape, "f4", external=other)
        elif way == "virtual":
            layout = h5py.VirtualLayout(shape, "f4")
            layout[:] = h5py.VirtualSource(other, "char_embed", shape)
            file.create_virtual_dataset("char_embed", layout)
        elif way == "empty":
            file.create_dataset("char_embed", (10**6, 10**6), "f4", chunks=(8, 8))
        else:
            file["char_embed"] = np.full(shape, np.nan)
    messages = {"empty": "`limits.unpacked`", "nan": "char_embed holds NaN"}
    with pytest.raises(UserError, match=messages.get(way, "keeps char_embed in another file")):
        import_elmo(folder)


def test_stray_files_beside_elmos_are_passed_over(elmo_files, folder):
    shutil.copytree(elmo_files[0], folder, dirs_exist_ok=True)
    (folder / "half.hdf5").write_bytes((folder / "weights.hdf5").read_bytes()[:3000])
    (folder / "half.gz").write_bytes(b"\x1f\x8b\x08")
    assert_same_bits(import_elmo(folder)[1], elmo_files[1])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_hugging_faces_weights_are_finite_in_the_folder_and_never_a_pickle(pretrained, folder, tmp_path):
    lmjax.run(lmjax.ExportConfig(model=str(pretrained), output=str(folder), format="hf"))
    tensors = load_file(weights := folder / "model.safetensors")
    save_file(tensors | {"cls.predictions.bias": tensors["cls.predictions.bias"] * np.nan}, weights)
    with pytest.raises(UserError, match=r"cls\.predictions\.bias holds NaN"):
        lmjax.load(folder)
    weights.rename(tmp_path / "model-1.safetensors")
    change(folder / "model.safetensors.index.json", weight_map=dict.fromkeys(tensors, "../model-1.safetensors"))
    for name in ("pytorch_model.bin", "vectors.bin"):
        (folder / name).write_bytes(pickle.dumps(Trap(tmp_path / "sprung")))
    for path, message in [(folder, "has no model.safetensors"), (folder / "vectors.bin", "is a pickle")]:
        with pytest.raises(UserError, match=message):
            lmjax.load(path)
    assert not (tmp_path / "sprung").exists()
    change(folder / "config.json", model_type="modernbert", num_hidden_layers=10**12, layer_types=["full_attention"])
    with pytest.raises(UserError, match=r"config\.json: num_hidden_layers .*`limits\.layers`"):
        lmjax.load(folder)
