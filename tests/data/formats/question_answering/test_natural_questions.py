import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common.errors import UserError
from lmjax.data.formats.question_answering.natural_questions import (
    Annotation,
    Prediction,
    prediction_to_json,
    read_pages,
    read_predictions,
)


def span(start, end, **others):
    return {"start_token": start, "end_token": end, **others}


PAGE = {
    "example_id": -(2**63) + 1,
    "question_text": "is it less",
    "document_text": '<Td_colspan="2"> 1\xa0km < 2 </Td>',
    "long_answer_candidates": [span(0, 5, top_level=True), span(1, 4, top_level=False)],
    "annotations": [{"long_answer": span(0, 5), "short_answers": [], "yes_no_answer": "YES"}],
}
ENTRY = prediction_to_json(7, Prediction((0, 5), 1.0, (), None, 0.0))


def tokens(page):
    return [page.text[start:end] for start, end in page.offsets]


def test_an_original_page_keeps_its_tokens_and_five_annotations(shared):
    path = shared / "nq/original_dev_1.json.gz"
    (page,), record = read_pages(path), json.loads(gzip.decompress(path.read_bytes()))
    assert page.id == 5225754983651766092
    assert tokens(page) == [token["token"] for token in record["document_tokens"]]
    assert page.markup.tolist() == [token["html_token"] for token in record["document_tokens"]]
    assert [annotation.long for annotation in page.annotations] == [None, None, None, (44, 161), (44, 161)]


def test_a_simplified_page_gives_the_answer_in_the_makers_readme(shared):
    (page,) = read_pages(shared / "nq/simplified_train_1.json.gz")
    ((long, (short,), yes_no),) = page.annotations
    assert " ".join(tokens(page)[slice(*short)]) == "a newsletter sent to an advertising firm 's customers"
    assert long in page.candidates
    assert yes_no is None


def test_a_test_page_is_read_only_as_unlabelled(shared):
    path = shared / "nq/simplified_test_1.json.gz"
    assert [(page.id, page.annotations) for page in read_pages(path, labelled=False)] == [
        ("-1220107454853145579", None)
    ]
    with pytest.raises(UserError, match="'annotations' is missing"):
        list(read_pages(path))


def test_only_spaces_split_tokens_and_only_tags_are_markup(write):
    (page,) = read_pages(write([PAGE]))
    assert tokens(page) == ['<Td_colspan="2">', "1\xa0km", "<", "2", "</Td>"]
    assert page.markup.tolist() == [True, False, False, False, True]
    assert (page.id, page.candidates) == (-(2**63) + 1, ((0, 5),))
    assert page.annotations == (Annotation((0, 5), (), "YES"),)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"example_id": 5.2e18}, "'example_id' has 5.2e"),
        ({"document_text": "too short"}, "tokens 0 to 5 are no span"),
        ({"annotations": [{"yes_no_answer": "maybe"}]}, "'yes_no_answer' is 'MAYBE'"),
    ],
)
def test_pages_stream_up_to_a_fault_which_is_named(write, change, message):
    pages = read_pages(write([PAGE, PAGE | change]))
    assert next(pages).question == "is it less"
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        next(pages)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"long_answer": span(-1, -1, start_byte=3, end_byte=9)}, "bytes only"),
        ({"short_answers": [span(1, 2)], "yes_no_answer": "yes"}, "both spans and YES"),
        ({"long_answer_score": float("nan")}, "NaN"),
    ],
)
def test_faulty_guesses_are_named(write, change, message):
    with pytest.raises(UserError, match=f"question 7: .*{message}"):
        read_predictions(write([{"predictions": [ENTRY | change]}]))


def test_a_whole_score_beyond_a_floats_range_is_infinite_as_1e400_is(write):
    path = write([{"predictions": [ENTRY | {"long_answer_score": 10**400}]}])
    assert read_predictions(path)["7"].long_score == json.loads("1e400")


SPANS = st.tuples(st.integers(0, 9), st.integers(10, 20))
SCORES = st.floats(allow_nan=False)
GUESSES = st.builds(Prediction, st.none() | SPANS, SCORES, st.lists(SPANS).map(tuple), st.none(), SCORES) | st.builds(
    Prediction, SPANS, SCORES, st.just(()), st.sampled_from(["YES", "NO"]), SCORES
)


@given(st.dictionaries(st.integers(-(2**63), 2**63 - 1), GUESSES))
def test_written_guesses_are_read_back(write, guesses):
    path = write([{"predictions": [prediction_to_json(id, guess) for id, guess in guesses.items()]}])
    assert read_predictions(path) == {str(id): guess for id, guess in guesses.items()}
