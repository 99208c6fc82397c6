import json

import pyarrow
import pyarrow.parquet
import pytest

from lmjax.data.formats.squad import read_answers, read_questions
from lmjax.data.tables import TableOptions
from lmjax.errors import UserError

CONTEXT = "Anna met Ann, and Ann left."
EXPECTED = [("a", "Who left?", CONTEXT, ("Ann",), (18, 21)), ("b", "Why?", CONTEXT, (), None)]
QAS = [
    {"id": "a", "question": "Who left?", "answers": [{"text": "Ann", "answer_start": 18}]},
    {"id": "b", "question": "Why?", "answers": [], "is_impossible": True},
]
FLAT = [
    {"id": "a", "question": "Who left?", "context": CONTEXT, "answers": {"text": ["Ann"], "answer_start": [18]}},
    {"id": "b", "question": "Why?", "context": CONTEXT, "answers": {"text": [], "answer_start": []}},
]


def nested(*qas):
    return {"version": "v2.0", "data": [{"title": "t", "paragraphs": [{"context": CONTEXT, "qas": qas}]}]}


def read(path, labelled=True):
    return [question[:5] for question in read_questions(path, TableOptions(), labelled)]


@pytest.mark.parametrize(("name", "count", "unanswerable"), [("dev-v1.1", 10570, 0), ("dev-v2.0.half", 6078, 3168)])
def test_published_sets_have_their_published_sizes(shared, caplog, name, count, unanswerable):
    questions = list(read_questions(shared / f"squad/{name}.json.gz", TableOptions()))
    assert (len(questions), sum(question.answers == () for question in questions)) == (count, unanswerable)
    assert all(each.context[slice(*each.span)] == each.answers[0] for each in questions if each.answers)
    assert not caplog.text


@pytest.mark.parametrize(
    "content",
    [
        [nested(*QAS)],
        json.dumps(nested(*QAS), indent=2),
        json.dumps(nested(*QAS)["data"]),
        json.dumps(nested(*QAS)).replace("18", "18.0"),
        json.dumps(nested(*QAS)).replace("18", '"18"'),
        FLAT,
        [{"data": FLAT}],
        f"ID;Question;Context;Answer;Answer Start\na;Who left?;{CONTEXT};Ann;18.0\nb;Why?;{CONTEXT};;\n",
    ],
)
def test_every_layout_gives_the_same_questions(write, caplog, content):
    assert read(write(content)) == EXPECTED
    assert read(write(content), labelled=False) == [(*question[:3], None, None) for question in EXPECTED]
    assert not caplog.text


def test_hugging_face_parquet_is_read(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(FLAT), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == EXPECTED


def test_a_bare_table_numbers_its_rows_and_finds_answers_as_whole_words(write):
    path = write([{"question": "Who?", "context": CONTEXT, "answer": "Ann"}] * 2)
    assert read(path) == [(id, "Who?", CONTEXT, ("Ann",), (9, 12)) for id in "12"]


def test_json_contexts_keep_their_white_space(write):
    assert read(write([{"question": "Who?", "context": " Ann \n"}]), labelled=False)[0][2] == " Ann \n"


def test_starts_that_are_off_move_to_the_nearest_occurrence_with_one_warning(write, caplog):
    qas = [{**QAS[0], "id": start, "answers": [{"text": "Ann", "answer_start": start}]} for start in (8, 9, 99)]
    assert [question[4] for question in read(write([nested(*qas)]))] == [(9, 12), (9, 12), (18, 21)]
    assert len(caplog.records) == 1
    assert "2 of 3 questions" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ([nested()], "has no questions"),
        ([nested(QAS[0], QAS[0])], "question a: the id 'a' is used twice"),
        ([nested({**QAS[0], "answers": [{"text": "Bob", "answer_start": 0}]})], "question a: the answer 'Bob' is not"),
        ([nested({"id": "a", "question": "Who?"})], "question a: 'answers' is missing"),
        ([{**FLAT[0], "context": " "}], "line 1: the context is empty"),
        ([{**FLAT[0], "answers": {"text": ["Ann"], "answer_start": []}}], "unequal length"),
        (json.dumps(nested(*QAS), indent=2).replace('"Why?"', "Why?"), "not valid JSON.*line 22"),
        ("question,context\nWho?,Ann\n", "no column 'answer'"),
        ("question,context,answers\nWho?,Ann,Ann\n", "line 2: 'answers' is not JSON"),
    ],
)
def test_faults_are_named(write, content, message):
    with pytest.raises(UserError, match=message):
        read(write(content))


def test_official_predictions_are_read(write):
    assert read_answers(write(json.dumps({"a": "Ann", "b": ""}, indent=4))) == {"a": "Ann", "b": ""}
    with pytest.raises(UserError, match=r"line 2: .*one JSON object"):
        read_answers(write([{"a": "Ann"}, {"b": ""}]))
