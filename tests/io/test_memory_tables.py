import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmjax
from lmjax import UserError
from lmjax.data.files import find_files
from lmjax.data.tables.reader import read_table
from tests.support import tiny_finetuning

COLUMNS = {"text": ["goat", "whale", "comet"], "label": ["farm", "sea", "sky"]}
ROWS = list(zip(*COLUMNS.values(), strict=True))


def cells(data, columns=("text", "label")):
    (file,) = find_files(lmjax.InspectConfig(data=data).data, "data")
    return [row.cells for row in read_table(file, columns)]


def inspect(data):
    return lmjax.run(lmjax.InspectConfig(task="classify", data=data))


@pytest.mark.parametrize("convert", [dict, pd.DataFrame, pyarrow.table, lambda x: pd.DataFrame(x).to_dict("records")])
def test_each_kind_of_table_gives_its_rows_and_the_same_config(convert):
    assert cells(convert(COLUMNS)) == ROWS
    assert lmjax.FinetuneConfig(data=convert(COLUMNS)) == lmjax.FinetuneConfig(data=COLUMNS)


@given(st.lists(st.none() | st.text().map(str.strip) | st.integers(), min_size=1))
def test_a_column_of_any_values_is_read_as_their_text(values):
    assert cells({"text": values}, ["text"]) == [("" if value is None else str(value),) for value in values]


def test_a_pandas_frame_may_be_untidy():
    frame = pd.DataFrame({0: COLUMNS["text"], 1: pd.Categorical(COLUMNS["label"]), "gap": [1.5, np.nan, 2]})
    frame = frame.assign(unused=[object(), {}, 1j], month=pd.Period("2020-05"), tags=[{"b", "a"}] * 3)
    frame.index = pd.Index([7, 7, 3], name="id")
    assert cells(frame, ["0", "1"]) == ROWS
    assert cells(frame, ["id", "gap", "month", "tags"])[1] == ("7", "", "2020-05", '["a", "b"]')
    other_objects = frame.assign(unused=[object(), {}, 1j])
    assert lmjax.FinetuneConfig(data=frame) == lmjax.FinetuneConfig(data=other_objects)


def test_a_polars_frame_gives_its_rows():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame(COLUMNS, schema_overrides={"label": polars.Categorical})
    assert cells(frame.with_columns(unused=polars.Series([object()] * 3, dtype=polars.Object))) == ROWS
    with pytest.raises(UserError, match="collect"):
        cells(frame.lazy())


def test_a_dataset_gives_its_selected_rows_with_their_class_names():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=COLUMNS["label"]))
    dataset = datasets.Dataset.from_dict(COLUMNS | {"label": [0, -1, 2]}, features)
    assert cells(dataset.select([2, 1, 0])) == [ROWS[2], ("whale", ""), ROWS[0]]
    with pytest.raises(UserError, match=r"holds the splits train, test.*splits\['train'\]"):
        cells(datasets.DatasetDict(train=dataset, test=dataset))


def test_a_config_keeps_its_own_copy_and_shows_none_of_it():
    frame = pd.DataFrame(COLUMNS)
    config = lmjax.override(lmjax.FinetuneConfig(), {"data": frame})
    frame.loc[0, "text"] = "barn"
    assert config != lmjax.FinetuneConfig(data=frame)
    assert "goat" not in repr(config)
    for same in (pickle.loads(pickle.dumps(config)), copy.deepcopy(config)):
        assert same == config and cells(same.data) == ROWS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (COLUMNS | {"label": ["farm"] * 3}, "only the label 'farm'"),
        (COLUMNS | {"label": ["farm"]}, "unequal length: 3 for 'text' and 1 for 'label'"),
        (COLUMNS | {"text": ["goat", np.nan, "comet"]}, "<data in memory>, row 1: the text in 'text' is missing"),
        (COLUMNS | {"label": ["farm", "sea", None]}, "<data in memory>, row 2: the column 'label' is empty"),
        ({"text": "goat", "label": "farm"}, "Give a list of values"),
        (ROWS, r"row 0: \('goat', 'farm'\) is neither a text nor a dict"),
        ([{"text": "goat"}, "whale"], "row 1: 'whale' is not a dict"),
        ([__file__], "a list of files"),
        ([], "has no rows"),
        (pd.DataFrame(ROWS, columns=["text", "text"]), "2 columns named 'text'"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises(UserError, match=message):
        inspect(data)


def test_a_frame_trains_as_its_file_does_and_resumes(pretrained, table, tmp_path):
    frame = pd.read_csv(table).assign(secret="a private note")
    changes = {"train.steps": 2, "train.patience": 1, "eval_data": table}  # With patience, there are no folds.
    from_file = tiny_finetuning(pretrained, table, tmp_path / "file", changes)
    config = lmjax.override(from_file, {"data": frame, "eval_data": frame, "workdir": tmp_path / "frame"})
    result = lmjax.run(config)
    assert result["eval_loss"] == lmjax.run(from_file)["eval_loss"]
    assert lmjax.run(lmjax.override(config, {"data": frame.copy()})) == json.loads(json.dumps(result))
    with pytest.raises(UserError, match="`data` holds something else"):
        lmjax.run(lmjax.override(config, {"data": frame[1:]}))
    assert not any(b"private" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_inputs_in_memory_are_answered_in_order(finetuned, tmp_path):
    texts = ["The goat.", None, "The comet."]
    expected = lmjax.load(finetuned).predict([text or "" for text in texts])
    assert list(lmjax.run(lmjax.PredictConfig(model=finetuned, input=texts))) == expected
    output = Path(tmp_path, "routed.csv")
    output.touch()
    frame = pd.DataFrame({"id": [5, 6, 7], "body": texts})
    lmjax.run(lmjax.PredictConfig(model=finetuned, input=frame, output=output, overwrite=True))
    routed = pd.read_csv(output).replace({np.nan: None})
    assert list(routed["id"]) == [5, 6, 7]
    assert list(routed["prediction"]) == [answer["label"] for answer in expected]


def test_a_searcher_takes_dicts():
    ((hit,),) = lmjax.Searcher("bm25", [{"id": 5, "text": "goat"}, {"text": "whale"}], cache=False).search(["goat"])
    assert hit.id == "5"
