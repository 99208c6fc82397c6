import json
from contextlib import suppress

import pytest

from lmjax.common.errors import UserError
from lmjax.data.formats.coreference import conll2012, gap, winograd
from lmjax.data.formats.question_answering import natural_questions, squad
from lmjax.data.formats.tagging import word_lists
from lmjax.data.formats.tagging.tagged_file import TaggedFile
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.options import TableOptions

SPAN = {"start_token": 0, "end_token": 1, "start_byte": 0, "top_level": True}
ANSWER = {"long_answer": SPAN, "short_answers": [SPAN], "yes_no_answer": "NONE"}
QUESTION = {"id": "a", "question": "Who?", "is_impossible": False, "answers": [{"text": "Ann", "answer_start": 0}]}
RECORDS = {
    lambda path: word_lists.read_tagged_file(TaggedFile(path, TableOptions(), ReadingContext()), labelled=True): {
        "tokens": ["Ann"],
        "ner_tags": ["B-PER"],
    },
    lambda path: squad.read_questions(path, TableOptions()): {
        "data": [{"paragraphs": [{"context": "Ann", "qas": [QUESTION]}]}]
    },
    natural_questions.read_pages: {
        "example_id": 1,
        "question_text": "who",
        "document_tokens": [{"token": "Ann", "html_token": False}],
        "long_answer_candidates": [SPAN],
        "annotations": [ANSWER],
    },
    natural_questions.read_predictions: {
        "predictions": [{"example_id": 1, "long_answer_score": 1, "short_answers_score": 0.5, **ANSWER}]
    },
    winograd.read_schemas: {
        "text": "it",
        "target": {"span1_text": "a", "span2_text": "it", "span2_index": 0},
        "label": True,
    },
}
READERS = [*RECORDS, conll2012.read_documents, lambda path: gap.read_gap_examples(path, TableOptions())]


def spoiled(value):
    """Copies of a JSON value, each with one part replaced by a value of another kind."""
    yield from (None, True, -1, 1.5, "", [], {})
    if isinstance(value, dict):
        yield from ({**value, key: part} for key in value for part in spoiled(value[key]))
    elif isinstance(value, list):
        yield from ([part] for part in spoiled(value[0]))


@pytest.mark.parametrize("reader", RECORDS)
def test_a_value_of_the_wrong_kind_raises_only_user_errors(tmp_path, reader):
    path = tmp_path / "a.json"
    for record in spoiled(RECORDS[reader]):
        path.write_text(json.dumps(record))
        with suppress(UserError):
            list(reader(path))


@pytest.mark.parametrize("reader", READERS)
def test_empty_cut_absent_and_foreign_files_are_refused_by_name(write, tmp_path, reader):
    texts = [json.dumps(record) for other, record in RECORDS.items() if other is not reader]
    texts += ["", "%PDF-1.4", json.dumps(RECORDS.get(reader, {"a": 1}))[:-3]]
    for path in [tmp_path, tmp_path / "absent", *map(write, texts)]:
        with pytest.raises(UserError, match=str(path)):
            list(reader(path))
