"""What the tasks on questions, pronouns and coreference promise of their files. No test here runs a model."""

import random

import pytest

import lmjax
from lmjax import UserError
from lmjax.data.formats.question_answering.natural_questions import Prediction
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.reader import column_names
from lmjax.finetuning.splits import read_splits
from lmjax.inference.prediction_files import PredictionFile
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import EmptyInput
from lmjax.tasks.catalog import TASKS
from tests.support import TOPICS, rescore, write_records, write_rows

NAMES = ["squad", "nq", "gap", "wsc", "wnli", "coref"]


def read(name, path, labelled=True, reading=None, **options):
    return list(TASKS[name].read(path, ReadOptions(**options), reading or ReadingContext(), labelled))


def texts_with_gaps(seed):
    """Different texts, some of them empty, but not the first or the last."""
    rng = random.Random(seed)
    texts = [f"{rng.choice(TOPICS['sea'])} n{number} Ann met Sue and she left" for number in range(12)]
    for index in rng.sample(range(1, 11), 3):
        texts[index] = ""
    return texts


def row(name, text, id):
    """A labelled record for the task."""
    if name == "squad":
        return {"id": id, "question": "Who?", "context": text, "answer": "Sue"}
    if name == "nq":
        span = {"start_token": 0, "end_token": 3, "top_level": True}
        page = {"example_id": id, "question_text": "who", "document_text": text, "long_answer_candidates": [span]}
        return page | {"annotations": [{"long_answer": span, "short_answers": [span | {"start_token": 2}]}]}
    if name == "gap":
        record = {"ID": id, "Text": text, "A-coref": True, "B-coref": False}
        for column, word in {"Pronoun": "she", "A": "Ann", "B": "Sue"}.items():
            record |= {column: word, f"{column}-offset": text.rfind(word)}
        return record
    return {"idx": id, "text": text, "span1_text": "Ann", "span2_text": "she", "span2_index": 6, "label": True}


def write_labelled(name, folder, texts, ids, suffix=".jsonl"):
    path = folder / f"labelled{suffix}"
    if name == "coref":
        path = path.with_suffix(".conll")
        lines = []
        for text, id in zip(texts, ids, strict=True):
            marks = {"Ann": "(0)", "she": "(0)"}
            words = [f"d{id} 0 {index} {word} {marks.get(word, '-')}" for index, word in enumerate(text.split())]
            lines += [f"#begin document (d{id}); part 0", *words, "#end document"]
        path.write_text("\n".join(lines))
        return path
    records = [row(name, text, id) for text, id in zip(texts, ids, strict=True)]
    if suffix == ".jsonl":
        return write_records(path, records)
    return write_rows(path, [list(records[0]), *(list(record.values()) for record in records)])


def assert_one_item_each(items, texts):
    assert [isinstance(item, EmptyInput) for item in items] == [not text for text in texts]
    for item, text in zip(items, texts, strict=True):
        assert text in repr(item)


def test_a_question_whose_answer_is_not_in_its_passage_is_scored_but_not_trained_on(cases, tmp_path):
    path = cases / "questions/answer_not_in_passage.json"
    task = TASKS["squad"].fit(read("squad", path))
    assert [bool(task.reason_not_to_train(example)) for example in read("squad", path)] == [False, False, False, True]
    assert task.threshold is None
    answers = {"a": "at nine", "b": "Port Ellen", "c": "by noon", "d": "the mainland"}
    scores = rescore("squad", path, write_records(tmp_path / "answers.json", [answers]))
    assert (scores["examples"], scores["exact_match"]) == (4, 75)


def test_training_is_refused_where_many_answers_are_not_in_their_passage(tmp_path):
    rows = [["Who?", "Ann left.", answer] for answer in ("Ann", "Ann", "a woman", "a girl")]
    path = write_rows(tmp_path / "written.csv", [["question", "context", "answer"], *rows])
    with pytest.raises(UserError, match=r"line 4: the answer 'a woman' is not in the context.*2 of 4"):
        TASKS["squad"].fit(read("squad", path))


@pytest.mark.parametrize("file", ["repeated_ids.json", "list_of_paragraphs.json"])
def test_repeated_ids_and_a_bare_list_of_paragraphs_give_three_examples(cases, file):
    examples = read("squad", cases / "questions" / file)
    assert [example.context[slice(*example.span)] for example in examples] == ["at nine", "Port Ellen", "by noon"]


def test_only_a_file_that_is_keyed_by_id_needs_distinct_ids(cases, tmp_path):
    path = cases / "questions/repeated_ids.json"
    with pytest.raises(UserError, match=r"question 2 .* used twice.*\.jsonl"):
        list(
            TASKS["squad"].format_predictions(
                (example, {"answer": "nine"}) for example in read("squad", path, labelled=False)
            )
        )
    with pytest.raises(UserError, match="used twice"):
        rescore("squad", path, write_records(tmp_path / "answers.json", [{"1": "at nine"}]))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["squad", "nq", "gap", "wsc", "coref"])
def test_each_line_gives_one_item(tmp_path, name, seed):
    texts = texts_with_gaps(seed)
    layout = {"squad": "Who?\t{}", "nq": "Who?\t{}", "coref": "{}"}.get(name, "{}\tshe\tAnn\tSue")
    path = tmp_path / "lines.txt"
    path.write_text("".join(f"{text and layout.format(text)}\n" for text in texts))
    assert_one_item_each(read(name, path, labelled=False), texts)
    assert_one_item_each(read(name, path.rename(tmp_path / "lines.csv"), False, data_format="lines"), texts)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "suffix"),
    [*((name, ".jsonl") for name in NAMES if name != "coref"), *((name, ".csv") for name in ("squad", "gap", "wsc"))],
)
def test_each_row_gives_one_item_and_an_empty_one_is_counted_where_labels_are_read(tmp_path, name, suffix, seed):
    texts = texts_with_gaps(seed)
    path = write_labelled(name, tmp_path, texts, range(12), suffix)
    assert_one_item_each(read(name, path, labelled=False), texts)
    reading = ReadingContext()
    assert len(read(name, path, reading=reading)) == 9
    assert reading.counts() == {"empty_text": 3}


@pytest.mark.parametrize(
    ("name", "data_format"), [("nq", "nq"), ("wsc", "superglue"), ("wnli", "superglue"), ("coref", "conll")]
)
def test_a_format_can_be_named(tmp_path, name, data_format):
    path = write_labelled(name, tmp_path, ["A b Ann met Sue and she left"] * 2, range(2)).rename(tmp_path / "a.tsv")
    assert data_format in TASKS[name].data_formats
    assert len(read(name, path, labelled=False, data_format=data_format)) == 2


def test_squads_json_is_known_under_any_name_and_lines_can_overrule_that(cases, tmp_path):
    path = tmp_path / "questions.txt"
    path.write_text((cases / "questions/list_of_paragraphs.json").read_text())
    assert len(read("squad", path, False)) == len(read("squad", path, False, data_format="squad")) == 3
    path.write_text('{"a": 1} means what?\tIt is an object.\n')
    assert read("squad", path, False, data_format="lines")[0].context == "It is an object."


def random_answer(name, example, rng):
    if name == "squad":
        return {"answer": rng.choice(["Sue", "met Sue", "", '"Zoë"\n'])}
    if name == "nq":
        return {
            "guess": Prediction(rng.choice([(0, 3), (0, 2)]), rng.random(), ((2, 3),), None, rng.random())._asdict()
        }
    if name == "coref":
        return {"clusters": [[example.words.mention(word, word + 1) for word in (rng.choice([2, 4]), 6)]]}
    labels = {"gap": ["A", "B", "neither"], "wsc": ["True", "False"], "wnli": ["0", "1"]}[name]
    return {"label": rng.choice(labels), "score": 0.5}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", NAMES)
def test_what_is_written_is_read_with_the_same_scores_even_where_ids_repeat(tmp_path, name, seed):
    rng = random.Random(seed)
    texts = list(filter(None, texts_with_gaps(seed)))
    examples = read(name, write_labelled(name, tmp_path, texts, rng.choices(range(6), k=len(texts))))
    task = TASKS[name]
    answers = [random_answer(name, example, rng) for example in examples]
    path = tmp_path / f"predictions{task.predictions_suffix}"
    path.write_text("".join(task.format_predictions(zip(examples, answers, strict=True))), encoding="utf-8")
    assert task.score(examples, task.read_predictions(path, examples, ReadOptions())) == task.score(examples, answers)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize("name", ["squad", "nq", "gap", "wsc", "coref"])
def test_a_table_of_predictions_keeps_the_users_rows_and_is_scored_by_its_own_column(tmp_path, name, suffix):
    rng = random.Random(0)
    task = TASKS[name]
    texts = [text for text in texts_with_gaps(0) if text or name != "coref"]
    data = write_labelled(name, tmp_path, texts, range(len(texts)))
    examples = read(name, data)
    answers = [task.empty_answer | {"score": 0.5} | random_answer(name, example, rng) for example in examples]
    remaining = iter(answers)
    answered = [
        (x, task.empty_answer if isinstance(x, EmptyInput) else next(remaining)) for x in read(name, data, False)
    ]
    output = tmp_path / f"answers{suffix}"
    PredictionFile(output, task, [data], ReadOptions()).write(answered)
    assert task.score(examples, task.read_predictions(output, examples, ReadOptions())) == task.score(examples, answers)
    if name in ("squad", "gap", "wsc") and suffix != task.predictions_suffix:
        own = list(row(name, "", 0))
        assert list(column_names(output)[: len(own)]) == own


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", NAMES)
def test_no_text_is_both_trained_on_and_held_out(tmp_path, name, seed):
    rng = random.Random(seed)
    texts = rng.choices([" ".join(f"w{text}x{word}" for word in range(7)) + " Ann Sue she" for text in range(12)], k=40)
    data = write_labelled(name, tmp_path, texts, range(40))
    splits = read_splits(lmjax.FinetuneConfig(task=name, data=str(data), cross_validate=False))
    trained, held = ({text for text in texts if text in repr(list(part))} for part in (splits.train, splits.dev[""]))
    assert held and trained == set(texts) - held


def test_a_documents_parts_are_held_out_together_but_not_by_a_run_of_the_first_release(tmp_path):
    path = write_labelled("coref", tmp_path, ["Ann and she", "she and Ann", "Ann she"], "aab")
    first, second, other = map(TASKS["coref"].holdout_group, read("coref", path))
    assert first == second != other
    assert [story.group for story in read("coref", path, reading=ReadingContext(rules_version=1))] == [None] * 3


@pytest.mark.parametrize("file", ["answer_not_in_passage.json", "repeated_ids.json", "list_of_paragraphs.json"])
def test_inspect_finds_three_examples_in_each_case_and_counts_the_one_left_out(cases, file):
    result = lmjax.run(lmjax.InspectConfig(task="squad", data=str(cases / "questions" / file)))
    left_out = {"answer_not_in_context": 1} if file == "answer_not_in_passage.json" else {}
    assert (result["examples"], result["left_out"]) == (3, left_out)


def test_published_twins_share_a_group_even_where_they_start_differently(shared):
    schemas = read("wsc", shared / "wsc/WSCollection.xml.gz")
    groups = {schema.text: TASKS["wsc"].holdout_group(schema) for schema in schemas}
    (first,), (second,) = ([x for x in groups if x.startswith(start)] for start in ("Jim yelled", "Jim comforted"))
    assert groups[first] == groups[second]
    assert len(set(groups.values())) > 100


def test_schemas_are_matched_to_predictions_by_their_own_idx(tmp_path):
    records = [row("wsc", "A b Ann met Sue and she left", idx) | {"label": idx == 7} for idx in (7, 2, 4)]
    predictions = [{"idx": 2, "label": 0}, {"idx": 4, "label": "false"}, {"idx": 7, "label": "True"}]
    data = write_records(tmp_path / "val.jsonl", records)
    assert rescore("wsc", data, write_records(tmp_path / "out.jsonl", predictions))["accuracy"] == 100


def test_a_gap_row_without_a_prediction_is_two_false_negatives_as_in_the_official_scorer(tmp_path):
    data = write_labelled("gap", tmp_path, ["Ann met Sue and she left"] * 3, "abc", ".csv")
    (tmp_path / "system.tsv").write_text("a\tTRUE\tFALSE\nb\tTRUE\tFALSE\n")
    scores = rescore("gap", data, tmp_path / "system.tsv")
    assert (scores["precision"], scores["recall"]) == (100, 50)


def test_mentions_that_the_head_cannot_give_are_counted(tmp_path):
    marks = ["(0", *"-" * 30, "0)", "(0)"]
    lines = [f"d 0 {index} word {mark}" for index, mark in enumerate(marks)]
    path = tmp_path / "long.conll"
    path.write_text("\n".join(["#begin document (d); part 0", *lines, "#end document"]))
    reading = ReadingContext()
    read("coref", path, reading=reading)
    assert reading.counts() == {"long_mentions": 1}


def test_a_data_frames_row_in_gaps_columns_is_read_by_its_offsets():
    snippet = TASKS["gap"].parse_input(("Ann said she met Sue and she left", "she", "9", "Ann", "0", "Sue", "17.0"))
    assert (snippet.pronoun, snippet.candidates) == ((9, 12), ((0, 3), (17, 20)))


def test_a_pronoun_is_found_in_a_script_without_spaces():
    snippet = TASKS["gap"].parse_input(("小红见了小丽，然后她走了", "她", "小红", "小丽"))
    assert (snippet.pronoun, snippet.candidates) == ((9, 10), ((0, 2), (4, 6)))
