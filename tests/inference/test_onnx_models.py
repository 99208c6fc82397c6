"""Running an exported folder in ONNX Runtime. The reference is the source model under JAX."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import onnx
import pytest

import lmjax
from lmjax.inference.model import backend_of
from lmjax.inference.onnx_export import to_onnx
from lmjax.interop.onnx import runtime
from lmjax.interop.onnx.external_data import external_files
from lmjax.interop.onnx.folder import CHECKSUMS_FILE
from lmjax.interop.onnx.weights_file import WEIGHTS_FILE
from lmjax.models.embedder_config import EmbedderConfig, Prompt
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.classify import Classify
from lmjax.tasks.regress import Regress
from lmjax.tasks.squad.squad_task import Squad
from lmjax.tasks.tagging.tag import Tag
from tests.search.tiny_models import WORDS
from tests.support import numbered_tokenizer

CONFIG = lmjax.TransformerConfig(layers=1, width=32, heads=2, feed_forward=32, max_length=32)
EMBEDDING = EmbedderConfig(normalize=True, prompts=(Prompt("query", "w5 w6 "),), include_prompt=False)
TASKS = {
    "classifier": Classify("classify", labels=("a", "b", "c"), temperature=2.0),
    "reranker": Regress("regress", any_texts=True),
    "tagger": Tag("ner", labels=("O", "B-PER", "I-PER"), crf=True),
    "reader": Squad("squad", max_question_tokens=None),
}


def texts(count, longest=12, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(1, longest))) for _ in range(count)]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Gives a random model of the named kind, and its exported folder, which tests must not change."""
    root = tmp_path_factory.mktemp("onnx")
    start = lmjax.new_model(CONFIG, numbered_tokenizer(root, 45))
    made = {}

    def export(kind):
        if kind not in made:
            description = replace(start.description, embedding=EMBEDDING)
            shapes = {"encoder": start.params}
            if kind in TASKS:
                head = HeadConfig(TASKS[kind], "mean" if TASKS[kind].uses_pooled_output else None, 32)
                description = replace(start.description, head=head)
                shapes = backend_of(start).predictor(head).parameter_spec.shapes
            rng = np.random.default_rng(0)
            weights = jax.tree.map(lambda like: rng.normal(0, 0.4, like.shape).astype(np.float32), shapes)
            model = lmjax.Model(description, start.tokenizer, weights, "float32")
            to_onnx(root / kind, model)
            made[kind] = model, root / kind
        return made[kind]

    return export


@pytest.fixture
def folder(exported, tmp_path):
    """A copy of the classifier's folder, to damage."""
    return shutil.copytree(exported("classifier")[1], tmp_path / "model")


def assert_same_answers(found, expected):
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same_answers(list(found.values()), list(expected.values()))
    elif isinstance(expected, list):
        for found_item, expected_item in zip(found, expected, strict=True):
            assert_same_answers(found_item, expected_item)
    else:
        assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("num_cores", [1, 3])
def test_vectors_are_those_of_jax_for_one_text_and_for_a_stream(exported, monkeypatch, num_cores):
    monkeypatch.setattr(runtime, "core_count", lambda: num_cores)
    source, path = exported("embedder")
    model = lmjax.load(path)
    many = ["", *texts(1200, longest=40)]
    expected = source.embed(many)
    np.testing.assert_allclose(model.embed(many), expected, atol=1e-5)
    np.testing.assert_allclose(model.embed(many[1:2]), expected[1:2], atol=1e-5)
    options = {"prompt_name": "query", "dimensions": 5}
    np.testing.assert_allclose(model.embed(many[:9], **options), source.embed(many[:9], **options), atol=1e-5)


def test_one_text_starts_no_thread(exported, monkeypatch):
    model = lmjax.load(exported("embedder")[1])
    monkeypatch.setattr("threading.Thread.start", lambda thread: pytest.fail(f"{thread.name} was started"))
    assert model.embed(["w5 w6"]).shape == (1, 32)


@pytest.mark.parametrize("kind", TASKS)
def test_answers_are_those_of_jax_also_for_texts_of_several_windows(exported, kind):
    source, path = exported(kind)
    inputs = [*texts(20, longest=80), ""]
    if kind in ("reranker", "reader"):
        inputs = list(zip(texts(20, longest=6, seed=1), inputs[:20], strict=True))
    options = {"top_k": 2} if kind == "classifier" else {}
    assert_same_answers(lmjax.load(path).predict(inputs, **options), source.predict(inputs, **options))


def test_an_embedder_classifies_without_examples(exported):
    source, path = exported("embedder")
    candidates = {"first": "w7", "second": "w8 w9"}
    found, expected = (lmjax.zero_shot(model, candidates).predict(texts(9)) for model in (path, source))
    assert_same_answers(found, expected)


_COMMANDS_WITHOUT_JAX = """
import sys
import lmjax
from lmjax.commands.main import run

for line in sys.argv[1:]:
    assert run(line.split(), own_process=True) == 0
assert isinstance(lmjax.load("embedder"), lmjax.Model)
imported = {"jax", "flax", "optax", "orbax", "onnx", "pyarrow", "matplotlib", "huggingface_hub"} & set(sys.modules)
assert not imported, imported
"""


def test_the_commands_never_import_jax(exported, tmp_path):
    for kind in ("classifier", "embedder", "reranker", "tagger"):
        (tmp_path / kind).symlink_to(exported(kind)[1])
    source, _ = exported("classifier")
    rows = texts(20)
    answers = source.predict(rows)
    lines = [f"{row},{answer['label']}\n" for row, answer in zip(rows, answers, strict=True)]
    (tmp_path / "rows.csv").write_text("".join(["text,label\n", *lines]))
    commands = [
        "evaluate --model=classifier --data=rows.csv",
        "embed --model=embedder --input=rows.csv --output=vectors.npy",
        "search --model=embedder --hybrid --reranker=reranker --data=rows.csv --query=w7 --top_k=3",
        "predict --model=tagger --input=rows.csv --output=tagged.jsonl",
        "predict --model=embedder --input=rows.csv --output=guessed.csv --candidates first=w7 second=w8",
        "predict --model=classifier --input=rows.csv",
    ]
    arguments = [sys.executable, "-c", _COMMANDS_WITHOUT_JAX, *commands]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(arguments, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    scores, _, search, _, _, *printed_answers = map(json.loads, done.stdout.splitlines())
    assert scores["accuracy"] == 100 and "eval_loss" not in scores
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), exported("embedder")[0].embed(rows), atol=1e-5)
    assert len(search["hits"]) == 3
    assert_same_answers(printed_answers, answers)


def test_a_pickled_model_needs_no_folder(folder):
    model = lmjax.load(folder)
    shutil.rmtree(folder)
    assert pickle.loads(pickle.dumps(model)).predict(texts(3)) == model.predict(texts(3))


def test_the_search_cache_tells_onnx_models_apart_by_their_weights(exported, tmp_path):
    source, path = exported("embedder")
    other = source.with_weights({"encoder": jax.tree.map(np.flip, jax.device_get(source.params))})
    to_onnx(tmp_path / "other", other)
    for model, onnx_folder in [(source, path), (other, tmp_path / "other")]:
        (found,) = lmjax.Searcher(onnx_folder, texts(9)).search(["w7"])
        (expected,) = lmjax.Searcher(model, texts(9), cache=False).search(["w7"])
        assert [hit.score for hit in found] == pytest.approx([hit.score for hit in expected], abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "call", "message"),
    [
        ("embedder", lambda model: model.embed(["w5"], pooling="cls"), "only by mean"),
        ("embedder", lambda model: model.embed(["w5"], layer=0), "only its last layer"),
        ("embedder", lambda model: model.encode(["w5"]), "exported from"),
        ("embedder", lambda model: model.generate(["w5"]), "exported from"),
        ("embedder", lambda model: model.fill_mask("[MASK]"), "exported from"),
        ("embedder", lambda model: model.save("copy"), "exported from"),
        ("embedder", lambda model: model.predict(["w5"]), "no task head"),
        ("classifier", lambda model: model.embed(["w5"]), "no vectors"),
    ],
)
def test_what_a_graph_cannot_do_is_refused(exported, kind, call, message):
    with pytest.raises(lmjax.UserError, match=message):
        call(lmjax.load(exported(kind)[1]))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("finetune --task=classify --data={table} --text=body --label=topic --workdir=run", "is an ONNX model"),
        ("export --format=hf --output=out", "is an ONNX model"),
        ("export --format=onnx --output=out", "is an ONNX model"),
        ("predict --input={table} --dtype=bfloat16", "Leave out"),
    ],
)
def test_commands_that_need_jax_refuse_the_folder(cli, exported, table, command, message):
    status, _, error = cli(f"{command.format(table=table)} --model={exported('classifier')[1]}")
    assert status == 2 and message in error


def test_a_missing_extra_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(lmjax.UserError, match=r"lmjax\[onnx\]"):
        lmjax.load(folder)


DAMAGES = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "garbled": lambda path: path.write_bytes(np.random.default_rng(0).bytes(path.stat().st_size)),
}


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("name", ["packed.onnx", WEIGHTS_FILE, "lmjax.json"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_named(folder, name, damage, has_checksums):
    if not has_checksums:
        (folder / CHECKSUMS_FILE).unlink()
    DAMAGES[damage](folder / name)
    with pytest.raises(lmjax.UserError, match=r"(damaged|missing|cannot be read).*export the folder again"):
        lmjax.load(folder).predict(["w5"])


def test_one_changed_byte_of_the_weights_is_found(folder):
    content = bytearray((folder / WEIGHTS_FILE).read_bytes())
    content[100] ^= 1
    (folder / WEIGHTS_FILE).write_bytes(content)
    with pytest.raises(lmjax.UserError, match="not the file that was exported"):
        lmjax.load(folder)


@pytest.mark.parametrize("kind", ["embedder", "reranker", "tagger"])
def test_a_graph_of_another_model_is_refused(exported, folder, kind):
    shutil.copy(exported(kind)[1] / "lmjax.json", folder)
    with pytest.raises(lmjax.UserError, match="does not fit"):
        lmjax.load(folder)


def move_weights(folder, location):
    model = onnx.load(folder / "packed.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = location
    (folder / "packed.onnx").write_bytes(model.SerializeToString())


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_weights_outside_the_folder_are_refused(folder, way):
    outside = (folder / WEIGHTS_FILE).rename(folder.parent / "outside")
    (folder / "link").symlink_to(outside)
    move_weights(folder, {"parent": "../outside", "absolute": str(outside), "link": "link"}[way])
    with pytest.raises(lmjax.UserError, match="not inside the model's folder"):
        lmjax.load(folder)


def test_external_data_in_a_node_is_refused():
    tensor = onnx.TensorProto(name="x", data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="secret")
    node = onnx.helper.make_node("Constant", [], ["x"], value=tensor)
    in_node = onnx.helper.make_model(onnx.helper.make_graph([node], "graph", [], []))
    as_weights = onnx.helper.make_model(onnx.helper.make_graph([], "graph", [], [], [tensor]))
    assert external_files(as_weights.SerializeToString()) == {"secret"}
    with pytest.raises(ValueError, match="main graph"):
        external_files(in_node.SerializeToString())


def test_a_snapshot_in_the_hubs_cache_links_to_its_blobs(folder, tmp_path):
    snapshot = tmp_path / "models--owner--name" / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    blobs = snapshot.parents[1] / "blobs"
    blobs.mkdir()
    for number, file in enumerate(path for path in folder.iterdir() if path.is_file()):
        shutil.copy(file, blobs / str(number))
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    assert lmjax.load(snapshot).predict(texts(3)) == lmjax.load(folder).predict(texts(3))
