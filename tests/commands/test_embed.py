import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lmjax
from lmjax import UserError
from tests.support import ROOT, write_rows

MODEL = ROOT / "tests/promises/v1/bert"


@pytest.fixture(scope="module")
def model():
    return lmjax.load(MODEL)


def embed(path, folder, **settings):
    result = lmjax.run(lmjax.EmbedConfig(model=str(MODEL), input=str(path), output=str(folder / "v.npy"), **settings))
    return result, np.load(folder / "v.npy")


def test_an_empty_text_gets_zeros_and_moves_no_other(model):
    vectors = model.embed(["The goat.", "", " \t", "The whale."], normalize=True)
    assert not vectors[1:3].any()
    np.testing.assert_allclose(vectors[[0, 3]], model.embed(["The goat.", "The whale."], normalize=True), atol=1e-5)


def test_each_line_gets_a_row_and_those_that_are_empty_or_cut_are_counted(model, tmp_path):
    lines = ["The goat.", "", "goat " * 500, "  ", "The whale."]
    (tmp_path / "texts.txt").write_text("\n".join(lines) + "\n")
    result, vectors = embed(tmp_path / "texts.txt", tmp_path)
    assert (result["examples"], result["empty"], result["cut"], result["left_out"]) == (5, 2, 1, {})
    np.testing.assert_allclose(vectors, model.embed(lines), atol=1e-5)


def test_a_gap_in_a_tables_rows_gets_zeros(cases, tmp_path):
    result, vectors = embed(cases / "tables/gap_in_rows.csv", tmp_path)
    assert vectors.any(1).tolist() == [True, False, True] and result["empty"] == 1


def test_excels_text_file_gives_a_row_for_each_cell_of_its_text_column(model, cases, tmp_path):
    path = cases / "tables/excel_text.txt"
    header, *rows = (line.split("\t") for line in path.read_text("utf-16").splitlines())
    _, vectors = embed(path, tmp_path)
    assert len(vectors) == 2
    np.testing.assert_allclose(vectors, model.embed([row[header.index("text")] for row in rows]), atol=1e-5)


def embed_to_parquet(path, **settings):
    output = path.with_name("v.parquet")
    result = lmjax.run(lmjax.EmbedConfig(model=str(MODEL), input=str(path), output=str(output), **settings))
    return result, pq.read_table(output)


def test_parquet_has_each_records_id_beside_the_vector_of_its_title_and_text(model, tmp_path):
    records = [
        {"_id": "007", "title": "Goats", "text": "The goat."},
        {"_id": "empty", "title": "", "text": ""},
        {"_id": 3, "title": "", "text": "The whale."},
    ]
    (tmp_path / "corpus.jsonl").write_text("\n".join(map(json.dumps, records)))
    result, table = embed_to_parquet(tmp_path / "corpus.jsonl", dimensions=6)
    assert (result["examples"], result["width"], sum(result["left_out"].values())) == (2, 6, 1)
    assert table.schema.types == [pa.string(), pa.list_(pa.float32(), 6)]
    assert table["id"].to_pylist() == ["007", "3"]
    expected = model.embed(["Goats The goat.", "The whale."])[:, :6]
    np.testing.assert_allclose(table["vector"].to_pylist(), expected, atol=1e-5)


@pytest.mark.parametrize(("settings", "first_id"), [({}, 1), ({"id": "key"}, 1000)])
def test_ids_stay_with_their_vectors_from_one_row_group_to_the_next(model, tmp_path, monkeypatch, settings, first_id):
    monkeypatch.setattr("lmjax.inference.texts._CHUNK", 2)
    monkeypatch.setattr("lmjax.inference.batching._BATCHES_PER_CHUNK", 0)
    texts = ["The goat.", "The whale.", "A ship.", "The farmer.", "A rose."]
    path = write_rows(tmp_path / "table.csv", [["key", "body"], *enumerate(texts, 1000)])
    _, table = embed_to_parquet(path, text="body", **settings)
    assert pq.read_metadata(tmp_path / "v.parquet").num_row_groups == 3
    assert table["id"].to_pylist() == [str(first_id + index) for index in range(5)]
    np.testing.assert_allclose(table["vector"].to_pylist(), model.embed(texts), atol=1e-5)


def test_quantised_vectors_have_their_own_types_in_both_formats(model, tmp_path):
    texts = ["The goat.", "The whale."]
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    unit_vectors = model.embed(texts, normalize=True)
    _, vectors = embed(tmp_path / "texts.txt", tmp_path, quantize="int8")
    assert vectors.dtype == np.int8
    np.testing.assert_allclose(vectors, 127 * unit_vectors, atol=0.501)
    result, table = embed_to_parquet(tmp_path / "texts.txt", quantize="ubinary")
    assert table["vector"].type == pa.list_(pa.uint8(), result["width"] // 8)
    bits = np.unpackbits(np.array(table["vector"].to_pylist(), np.uint8), axis=1)
    np.testing.assert_array_equal(bits, unit_vectors > 0)


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([["a", "x"], ["a", "y"]], {}, "line 3: the id 'a' is repeated"),
        ([], {}, "holds no documents"),
        ([["a", "x"]], {"id": "key"}, "has no column 'key'"),
        ([["a", "x"]], {"quantize": "int8", "normalize": False}, "writes vectors of length 1"),
        ([["a", "x"]], {"id": "id", "output": "v.npy"}, "A NumPy file holds no ids"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_output(tmp_path, monkeypatch, rows, settings, message):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "table.csv", [["id", "text"], *rows])
    with pytest.raises(UserError, match=message):
        lmjax.run(lmjax.EmbedConfig(model=str(MODEL), input="table.csv", **{"output": "v.parquet"} | settings))
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_int8_is_refused_where_the_models_similarity_needs_the_vectors_lengths(model, tmp_path):
    model.save(tmp_path / "model")
    path = tmp_path / "model/lmjax.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"embedding": {"similarity": "dot"}}))
    (tmp_path / "texts.txt").write_text("The goat.")
    paths = {"model": path.parent, "input": tmp_path / "texts.txt", "output": tmp_path / "v.npy"}
    with pytest.raises(UserError, match="this model's similarity, dot, depends on their lengths"):
        lmjax.run(lmjax.EmbedConfig(**paths, quantize="int8"))
    assert lmjax.run(lmjax.EmbedConfig(**paths, quantize="int8", normalize=True))["examples"] == 1
