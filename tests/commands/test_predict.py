"""Rules that hold for every task and every format of table."""

import copy
import csv
import json
import pickle
import random
import tracemalloc

import numpy as np
import openpyxl
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lmjax
from lmjax import UserError
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.reader import read_table
from lmjax.data.tables.registry import TABLE_FORMATS
from lmjax.data.tables.writers import write_table
from lmjax.inference.empty_inputs import answer_with_empty_inputs
from lmjax.inference.prediction_files import PredictionFile
from lmjax.tasks.base.confusion import draw_confusions
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.catalog import TASKS
from lmjax.tokenizers.truncation import leading_text
from tests.support import ROOT, TOPICS, evaluate, predict, sentence, write_rows

STORED = ROOT / "tests/promises/v1"
PRONOUNS = {"gap": ["she", "19", "Ann", "0", "Sue", "8"], "wsc": ["she", "Ann", "Sue"]}


def save(path, names, rows):
    """Writes a table with pandas, as a user would."""
    frame = pandas.DataFrame(rows, columns=names)
    {
        ".csv": lambda: frame.to_csv(path, index=False),
        ".tsv": lambda: frame.to_csv(path, index=False, sep="\t"),
        ".json": lambda: frame.to_json(path, orient="records"),
        ".jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        ".xlsx": lambda: frame.to_excel(path, index=False),
        ".parquet": lambda: frame.to_parquet(path),
    }[path.suffix]()
    return path


def load(path):
    """Reads a table with pandas, as text."""
    as_text = {"dtype": str, "keep_default_na": False}
    frame = {
        ".csv": lambda: pandas.read_csv(path, **as_text),
        ".tsv": lambda: pandas.read_csv(path, sep="\t", **as_text),
        ".json": lambda: pandas.read_json(path, dtype=False),
        ".jsonl": lambda: pandas.read_json(path, dtype=False, lines=True),
        ".xlsx": lambda: pandas.read_excel(path, **as_text),
        ".parquet": lambda: pandas.read_parquet(path),
    }[path.suffix]()
    return frame.fillna("")


@pytest.mark.parametrize("name", TASKS)
def test_each_row_gets_one_answer_beside_its_own_columns_in_every_format(name, tmp_path):
    task, rng = TASKS[name], random.Random(name)
    options = ReadOptions()
    columns = list(task.input_columns)
    key = next(key for key in task.empty_answer if key != "id")
    names = ["code", *columns, "prediction", "note" if key == "prediction" else key]
    rows = []
    for number in range(12):
        text = f"Ann met Sue before she left {number}."
        cells = [text, *PRONOUNS.get(name, [text] * (len(columns) - 1))]
        is_empty = rng.random() < 0.3
        rows.append([f"00{number}", *([""] * len(cells) if is_empty else cells), "mine", "true"])
    outputs = [form for form in TABLE_FORMATS if f".{form}" != task.predictions_suffix or form == "csv"]

    def answer(examples):
        for example in examples:
            yield example, task.empty_answer | {key: task.input_cells(example)[0]}

    for form, output_form in zip(TABLE_FORMATS, rng.sample(outputs * 2, len(TABLE_FORMATS)), strict=True):
        path = save(tmp_path / f"in.{form}", names, rows)
        output = tmp_path / f"from_{form}.{output_form}"
        inputs = task.read(path, options, ReadingContext(), labelled=False)
        PredictionFile(output, task, [path], options).write(answer_with_empty_inputs(task, inputs, answer))
        found = load(output)
        assert list(found.columns[: len(names)]) == names, output
        assert found[names].to_numpy().tolist() == rows, output
        answers = [value if str(value).startswith("Ann") else "" for value in found.iloc[:, len(names)]]
        assert answers == [row[1] for row in rows], output


CELLS = st.text("ab ,;\t\n\"'=+@-_x0é\x1b", min_size=1, max_size=10).filter(lambda text: text == text.strip())


@pytest.mark.parametrize("form", TABLE_FORMATS)
@settings(max_examples=15)
@given(st.lists(st.tuples(CELLS, st.sampled_from(["=1+1", "'=1", "-5", "_x0041_", "NA", "007"])), min_size=1))
def test_a_written_table_is_read_back_the_same(tmp_path_factory, form, rows):
    path = tmp_path_factory.mktemp("written") / f"a.{form}"
    write_table(path, form, ["text", "label"], rows)
    assert [row.cells for row in read_table(path, ["text", "label"])] == rows


def test_text_stays_text_in_a_workbook_and_is_never_cut(tmp_path):
    write_table(tmp_path / "a.xlsx", "xlsx", ["=a", "n"], [["=1+1", 7], ["x", 12345678901234567]])
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "a.xlsx").active.iter_rows() for cell in row]
    assert [(cell.value, cell.data_type) for cell in cells[::2]] == [("=a", "s"), ("=1+1", "s"), ("x", "s")]
    assert [cell.value for cell in cells[3::2]] == [7, "12345678901234567"]
    with pytest.raises(UserError, match="XLSX cannot hold"):
        write_table(tmp_path / "b.xlsx", "xlsx", ["text"], [["a" * 40_000]])
    assert [path.name for path in tmp_path.iterdir()] == ["a.xlsx"]


@pytest.mark.parametrize("name", ["finetuned", "tagger", "squad"])
def test_a_model_answers_a_file_as_it_answers_each_row(name, finetuned, tmp_path):
    folder = finetuned if name == "finetuned" else STORED / name
    model, rng = lmjax.load(folder), random.Random(0)
    columns = list(model.description.head.task.input_columns)
    texts = [sentence(rng, "farm") if number % 3 != 1 else "" for number in range(9)]
    frame = pandas.DataFrame({"n": range(9)} | dict.fromkeys(columns, texts))
    frame.to_csv(tmp_path / "a.csv", index=False)
    result = predict(folder, tmp_path / "a.csv", output=str(tmp_path / "a.jsonl"))
    assert (result["examples"], result["empty"]) == (9, 3)
    filled = iter(model.predict([text if len(columns) == 1 else (text, text) for text in texts if text]))
    expected = [next(filled) if text else model.description.head.task.empty_answer for text in texts]
    assert model.predict(pandas.read_csv(tmp_path / "a.csv")) == expected
    written = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    expected = [{key: value for key, value in answer.items() if key != "id"} for answer in expected]
    assert written == [own | answer for own, answer in zip(frame.astype(str).to_dict("records"), expected, strict=True)]


def test_every_row_is_scored_or_counted_and_so_is_every_cut(finetuned, tmp_path):
    rng = random.Random(0)
    kinds = rng.choices(["plain", "long", "empty", "unlabelled", "header"], k=60)
    cells = {
        "plain": ("The goat.", "farm"),
        "long": ("goat " * 40, "farm"),
        "empty": (" ", "sea"),
        "unlabelled": ("The comet.", ""),
        "header": ("body", "topic"),
    }
    data = write_rows(tmp_path / "a.csv", [cells["header"], *map(cells.get, kinds)])
    result = evaluate(finetuned, data, skip_unlabelled=True)
    assert (result["examples"], result["cut"]) == (kinds.count("plain") + kinds.count("long"), kinds.count("long"))
    reasons = {"empty_text": "empty", "unlabelled": "unlabelled", "repeated_headers": "header"}
    assert result["left_out"] == {reason: kinds.count(kind) for reason, kind in reasons.items()}


def test_a_runs_held_out_rows_are_new_and_evaluate_knows_the_others(finetuned, table):
    result = json.loads((finetuned / "result.json").read_text())
    assert (result["duplicates"], result["train_examples"] + result["examples"]) == (0, 200)
    whole = evaluate(finetuned, table)
    assert whole["duplicates"] == result["train_examples"]
    assert whole["without_duplicates"]["accuracy"] == result["accuracy"]
    with (finetuned / "report/classes.csv").open(encoding="utf-8-sig") as file:
        held_out = {row["label"]: int(row["support"]) for row in csv.DictReader(file)}
    assert all(abs(held_out[topic] - whole["classes"][topic]["support"] / 10) <= 2 for topic in TOPICS)


def test_embed_takes_a_data_frames_rows(pretrained):
    model = lmjax.load(pretrained)
    frame = pandas.DataFrame({"id": [1, 2, 3], "Text": ["The goat.", None, "The comet."]})
    np.testing.assert_array_equal(model.embed(frame), model.embed(["The goat.", "", "The comet."]))
    with pytest.raises(UserError, match=r"\['text'\].*\['id', 'body'\]"):
        model.embed(frame.rename(columns={"Text": "body"}))


@pytest.mark.parametrize("name", ["bert", "t5", "tagger", "elmo"])
def test_a_model_can_be_pickled_and_copied(name):
    model = lmjax.load(STORED / name)
    expected = model.embed(["The goat and the barn."])
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert other.description == model.description
        np.testing.assert_array_equal(other.embed(["The goat and the barn."]), expected)


@pytest.mark.parametrize("name", ["bert", "gpt", "t5"])
def test_the_start_of_a_long_text_has_the_first_tokens_of_the_whole(name):
    tokenizer, rng = lmjax.load(STORED / name).tokenizer, random.Random(0)
    for gap in (1, 200):
        text = (" " * gap).join(sentence(rng, "sea") for _ in range(400))
        start = leading_text(text, tokenizer, 8)
        whole, part = tokenizer.encode([text, start])
        assert len(start) < len(text) / 4 and part.ids[:8].tolist() == whole.ids[:8].tolist()


def test_a_very_long_line_needs_memory_near_its_size(finetuned, tmp_path):
    (tmp_path / "a.txt").write_text("The goat and the barn. " * 200_000)
    tracemalloc.start()
    try:
        result = predict(finetuned, tmp_path / "a.txt", output=str(tmp_path / "a.jsonl"))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result["cut"] == 1 and peak < 6 * (tmp_path / "a.txt").stat().st_size


def test_of_many_classes_the_commonest_confusions_are_drawn(tmp_path):
    labels = [f"类{number}" for number in range(10_000)]
    pairs = [(label, label) for label in labels] * 5 + [("类7", "类9")] * 3 + [("类1", "类2")]
    draw_confusions(tmp_path, pairs, labels)
    assert (tmp_path / "confusion.txt").read_text().split()[2::3] == ["类7", "类9", "类1", "类2"]
    assert (tmp_path / "confusion.png").read_bytes().startswith(b"\x89PNG")


WORD_TABLES = {
    "documents.csv": "doc_id,sentence_id,word,tag\n1,1,The,O\n1,1,goat,B-FARM\n2,1,The,O\n2,1,barn,B-FARM\n",
    "numbered.csv": "Satz,token,label\n1,The,O\n1,goat,B-FARM\n2,The,O\n2,barn,B-FARM\n",
    "gaps.csv": "word,tag\nThe,O\ngoat,B-FARM\n\nThe,O\nbarn,B-FARM\n",
    "array.json": json.dumps(
        [{"word": word, "tag": word and "O"} for word in ("The", "goat", "", "The", "barn")], indent=1
    ).replace('"goat",\n  "tag": "O"', '"goat", "tag": "B-FARM"'),
}


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
@pytest.mark.parametrize("name", WORD_TABLES)
def test_a_table_of_words_keeps_its_rows_and_gets_a_tag_on_each(tmp_path, name, suffix):
    task, options, path = TASKS["ner"], ReadOptions(), tmp_path / name
    path.write_text(WORD_TABLES[name])
    examples = list(task.read(path, options, ReadingContext()))
    assert [example.words.text for example in examples] == ["The goat", "The barn"]
    task = task.fit(examples)
    answer = {"entities": [{"start": 4, "end": 8, "label": "FARM"}]}
    answered = ((example, answer) for example in task.read(path, options, ReadingContext(), labelled=False))
    PredictionFile(tmp_path / f"out{suffix}", task, [path], options).write(answered)
    found = load(tmp_path / f"out{suffix}")
    assert list(found.columns) == [*load(path).columns, "predicted_tag"]
    assert [tag for tag in found["predicted_tag"] if tag] == ["O", "B-FARM"] * 2
    answers = task.read_predictions(tmp_path / f"out{suffix}", examples, options)
    assert [entity["text"] for answer in answers for entity in answer["entities"]] == ["goat", "barn"]


def test_a_series_of_pairs_stays_pairs():
    model, pairs = lmjax.load(STORED / "squad"), [("goat", "The goat.")]
    assert model.predict(pandas.Series(pairs)) == model.predict(pairs)
