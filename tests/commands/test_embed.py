import numpy as np
import pytest

import lmjax
from tests.support import ROOT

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
