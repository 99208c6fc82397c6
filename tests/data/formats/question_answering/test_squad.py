import json
import random
import unicodedata
from functools import partial

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from lmjax.common.errors import UserError
from lmjax.data.formats.question_answering.answer_spans import find_answer
from lmjax.data.formats.question_answering.squad import read_answers, read_questions
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.options import TableOptions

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
        json.dumps(nested(*QAS)["data"][0]["paragraphs"], indent=1),
        nested(*QAS)["data"][0]["paragraphs"],
        [{"data": nested(*QAS)["data"][0]["paragraphs"]}],
        json.dumps(nested(*QAS)).replace("true", '"True"'),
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


@pytest.mark.parametrize(
    "columns",
    [
        {"answers": [row["answers"] for row in FLAT]},
        {"answers": [{key: np.array(row["answers"][key]) for key in row["answers"]} for row in FLAT]},
        {"answers": [[{"text": "Ann", "answer_start": np.int64(18)}], []]},
        {"answers": [{"text": "Ann", "answer_start": 18}, None]},
        {"answers.text": [["Ann"], []], "answers.answer_start": [[18], []]},
        {"answer": [np.array(["Ann"]), np.array([])], "answer_start": [np.array([18]), np.array([])]},
        {"answer_text": ["Ann", None], "answer_start": [18, None]},
    ],
)
def test_answers_are_read_as_pandas_writes_them(tmp_path, columns):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"id": ["a", "b"], "question": ["Who left?", "Why?"], "context": CONTEXT} | columns)
    frame.to_csv(tmp_path / "frame.csv")
    assert read(tmp_path / "frame.csv") == EXPECTED


def test_an_answer_that_looks_like_a_list_is_text_where_the_context_has_it(write):
    assert read(write("question,context,answer\nWhich?,See [1].,[1]\n"))[0][3:] == (("[1]",), (4, 7))


def test_an_answer_is_found_in_any_case_white_space_and_unicode_form():
    rng = random.Random(0)
    words = ["Zoë", "Việt", "Straße", "ΟΔΟΣ", "ﬁne", "한국", "it’s", "がっこう", "Ｘ"]
    spellings = [str.lower, str.upper, lambda text: text.replace("’", "'")]
    spellings += [partial(unicodedata.normalize, form) for form in ("NFC", "NFD", "NFKC")]
    for _ in range(200):
        chosen = [unicodedata.normalize(rng.choice(["NFC", "NFD"]), word) for word in rng.sample(words, 5)]
        before = f"{chosen[0]}  {chosen[1]} "
        answer = rng.choice([" ", "\xa0", " \r\n"]).join(chosen[2:4])
        typed = rng.choice(spellings)(" ".join(chosen[2:4]))
        start = rng.choice([None, len(before), 0])
        assert find_answer(f"{before}{answer} {chosen[4]}", typed, start) == (len(before), len(before + answer))


def test_the_stated_place_and_whole_words_win_over_the_exact_spelling():
    context = "A comparison of Paris"
    assert find_answer(context, "paris", 16) == find_answer(context, "paris", None) == (16, 21)
    assert find_answer("un café", "CAFE", None) is None


def test_a_run_of_the_first_release_keeps_its_exact_matches(write):
    path = write("question,context,answer\nWhere?,A comparison of Paris,paris\n")
    (question,) = read_questions(path, TableOptions(), reading=ReadingContext(rules_version=1))
    assert question.span == (5, 10)


def test_a_later_answer_is_trained_on_where_the_first_is_not_in_the_context(write):
    (question,) = read(write([{"question": "Who?", "context": CONTEXT, "answers": ["Bob", "ANNA"]}]))
    assert question[3:] == (("Bob", "Anna"), (0, 4))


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
        ([nested({"id": "a", "question": "Who?"})], r"question 1 \(id a\): 'answers' is missing"),
        ([{**FLAT[0], "answers": {"text": ["Ann"], "answer_start": []}}], "unequal length"),
        (json.dumps(nested(*QAS), indent=2).replace('"Why?"', "Why?"), "not valid JSON.*line 22"),
        ("question,context\nWho?,Ann\n", "no column 'answer'"),
        ("question,context,answers\nWho?,Ann,{'text': Ann\n", "line 2: the answers .* cannot be read"),
        ("question,context,answers\nWho?,Ann,{'text': exit()}\n", "line 2: the answers .* cannot be read"),
    ],
)
def test_faults_are_named(write, content, message):
    with pytest.raises(UserError, match=message):
        read(write(content))


def test_official_predictions_are_read(write):
    assert read_answers(write(json.dumps({"a": "Ann", "b": ""}, indent=4))) == {"a": "Ann", "b": ""}
    with pytest.raises(UserError, match=r"line 2: .*one JSON object"):
        read_answers(write([{"a": "Ann"}, {"b": ""}]))
