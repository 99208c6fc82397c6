"""Files of tagged text as people have them."""

import json
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from lmjax import UserError
from lmjax.common.arrays import NamedArrays
from lmjax.data.reading import ReadingContext
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import EmptyInput
from tests.tasks.tagging.helpers import ENTITIES, NAMES, NER, as_csv, found, label_studio, read, save


@pytest.mark.parametrize(
    ("name", "options", "renamed", "left_out"),
    [
        ("clean.conll", {}, {}, {}),
        ("bare.conll", {}, {"PER": "ENTITY", "LOC": "ENTITY"}, {}),
        ("bmes.conll", {}, {}, {}),
        ("suffix.conll", {}, {}, {}),
        ("underscore.conll", {}, {}, {}),
        ("tag_first.bio", {}, {}, {}),
        ("language_prefix.txt", {}, {}, {}),
        ("type_with_space.conll", {}, {"PER": "Full Name"}, {}),
        ("blank_word.conll", {}, {}, {"blank_words": 1}),
        ("sentence_id.tsv", {}, {}, {}),
        ("sentence_number.csv", {}, {}, {}),
        ("list_cells.csv", {}, {}, {}),
        ("integer_tags.jsonl", {"labels": NAMES}, {}, {}),
        ("entities_in_misc.conllu", {"label": "name"}, {}, {}),
        ("spans_doccano.jsonl", {}, {}, {}),
        ("spans_prodigy.jsonl", {}, {}, {"rejected": 1}),
        ("spans_label_studio.json", {}, {}, {}),
    ],
)
def test_each_case_has_the_three_sentences_with_their_entities(cases, name, options, renamed, left_out):
    reading = ReadingContext()
    passages = read(cases / "tags" / name, reading=reading, **options)
    assert found(passages) == [[(text, renamed.get(kind, kind)) for text, kind in row] for row in ENTITIES]
    assert passages[0].words.strings == ["Mira", "van", "Holt", "flew", "to", "Oslo", "."]
    assert reading.counts() == left_out and all(name in passage.where for passage in passages)
    task = NER.with_options(ReadOptions(**options)).fit(passages)
    counted = Counter(kind for passage in passages for kind in task.texts_and_labels(passage)[1])
    assert counted == Counter(renamed.get(kind, kind) for kind in ["PER"] * 2 + ["LOC"] * 3)
    unlabelled = read(cases / "tags" / name, task, labelled=False)
    assert [x.words.text for x in unlabelled[:3]] == [x.words.text for x in passages]


def test_tags_that_are_separated_by_commas_or_printed_by_numpy_are_one_for_each_word(tmp_path):
    commas = 'sentence,word_labels\nAnn left,"B-PER,O"\nRome,B-LOC\nLima,B-LOC\nIt rained,"O,O"\n'
    assert found(read(save(tmp_path / "a.csv", commas))) == [[("Ann", "PER")], [("Rome", "LOC")], [("Lima", "LOC")], []]
    printed = "tokens,ner_tags\n['Ann' 'left'],[1 0]\n[],[]\n"
    reading = ReadingContext()
    assert found(read(save(tmp_path / "b.csv", printed), reading=reading, labels=NAMES)) == [[("Ann", "PER")]]
    assert reading.counts() == {"empty_text": 1}


@pytest.mark.parametrize("blank", ["\t{}", " \t{}", "{}"])
def test_an_entity_that_starts_at_a_blank_word_stays_apart_from_the_one_before(tmp_path, blank):
    lines = ["Ann\tB-PER", blank.format("B-PER"), "Bo\tI-PER", "left\tO", blank.format("O"), "us\tO", ".\tO", "Hi\tO"]
    reading = ReadingContext()
    assert found(read(save(tmp_path / "a.txt", "\n".join(lines)), reading=reading)) == [[("Ann", "PER"), ("Bo", "PER")]]
    assert reading.counts() == {"blank_words": 2}


def test_integer_tags_need_names_which_are_matched_to_a_models_by_name(cases):
    path = cases / "tags" / "integer_tags.jsonl"
    with pytest.raises(UserError, match=r"integers\. Name them in order with `labels`"):
        read(path)
    with pytest.raises(UserError, match="line 1: the tag 3 has no name"):
        read(path, labels=NAMES[:3])
    trained = replace(NER, labels=("O", "B-LOC", "I-LOC", "B-PER", "I-PER"))
    assert found(read(path, trained, labels=NAMES)) == ENTITIES
    options = ReadOptions(labels=NAMES)
    assert trained.names_file_tags(path, options)
    assert not trained.names_file_tags(cases / "tags" / "clean.conll", options)
    assert not replace(NER, labels=tuple(f"LABEL_{n}" for n in range(5))).names_file_tags(path, options)


@pytest.mark.parametrize("labels", [(), NAMES[::-1]])
def test_a_parquet_files_schema_names_its_integer_tags(cases, tmp_path, labels):
    import pyarrow.parquet

    rows = map(json.loads, (cases / "tags" / "integer_tags.jsonl").read_text().splitlines())
    features = {"ner_tags": {"feature": {"names": NAMES, "_type": "ClassLabel"}, "_type": "Sequence"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.Table.from_pylist(list(rows)).replace_schema_metadata(metadata)
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert found(read(tmp_path / "a.parquet", labels=labels)) == ENTITIES


def test_a_column_that_only_the_model_names_need_not_be_in_another_file(cases):
    assert found(read(cases / "tags" / "clean.conll", replace(NER, label="name"))) == ENTITIES
    with pytest.raises(UserError, match="a key of MISC"):
        read(cases / "tags" / "entities_in_misc.conllu", label="ner")


def test_a_run_of_the_first_release_keeps_its_examples(cases):
    def first(name):
        return read(cases / "tags" / name, reading=ReadingContext(rules_version=1))

    assert found(first("suffix.conll"))[0] == [("Mira", "PER-B"), ("van Holt", "PER-I"), ("Oslo", "LOC-B")]
    assert first("language_prefix.txt")[0].words.strings[0] == "en:Mira"
    assert first("tag_first.bio")[0].tags[0] == "Mira"
    assert [len(first(name)) for name in ("sentence_id.tsv", "sentence_number.csv")] == [1, 1]


def test_raw_addresses_get_one_answer_a_line(cases, caplog):
    inputs = read(cases / "tags" / "raw_addresses.txt", labelled=False)
    texts = [None if isinstance(x, EmptyInput) else x.words.text for x in inputs]
    assert texts == ["Paris TX", "Portland OR", None, "Austin TX", "Salem OR"]
    assert "set `data_format=conll`" in caplog.text
    assert NER.empty_answer == {"entities": []} and inputs[4].where.endswith("line 5")
    as_columns = read(cases / "tags" / "raw_addresses.txt", labelled=False, data_format="conll")
    assert [x.words.text for x in as_columns] == ["Paris Portland", "Austin Salem"]
    assert len(read(cases / "tags" / "clean.conll", labelled=False, data_format="lines")) == 20


def test_any_raw_text_gets_one_answer_a_line(tmp_path):
    rng = random.Random(0)
    words = ["Paris", "TX", "OR", "1", "2", "A", "left.", "#tag", "東京", "NN", "e-mail", "U.S.", '"']
    for _ in range(150):
        width = rng.randint(1, 4)
        lines = [" ".join(rng.choices(words, k=rng.choice([0, width, width, width]))) for _ in range(rng.randint(1, 9))]
        inputs = read(save(tmp_path / "raw.txt", "".join(f"{line}\n" for line in lines)), labelled=False)
        assert ["" if isinstance(x, EmptyInput) else x.words.text for x in inputs] == lines


def test_with_context_each_sentence_has_its_own_answer_from_its_documents_windows(cases, tokenizer):
    path = cases / "tags" / "clean.conll"
    task = replace(NER, context=True)
    (document,) = read(path, task)
    task = task.fit([document])
    (whole,) = task.featurize([document], tokenizer, 10)
    logits = {x.text.offsets.tobytes(): np.eye(len(task.labels))[x.features.token["tag"]] for x in whole}
    sentences = read(path, task, labelled=False)
    answers = []
    for sentence, windows in zip(sentences, task.featurize(sentences, tokenizer, 10), strict=True):
        shift = document.words.text.index(sentence.words.text)
        offsets = [np.where(x.text.words[:, None] < 0, 0, x.text.offsets + shift).astype(np.int32) for x in windows]
        answers.append(task.decode(sentence, windows, [NamedArrays({"logits": logits[x.tobytes()]}) for x in offsets]))
    assert [[(x["text"], x["label"]) for x in answer["entities"]] for answer in answers] == ENTITIES


@pytest.mark.parametrize(
    "row",
    [
        {"text": "I saw  Oslo today", "label": [[5, 12, "LOC"], [7, 11, "LOC"]]},
        {"text": "🙂🙂 in Oslo now", "label": [[8, 12, "LOC"]]},
        {"text": "🙂🙂 in Oslo now", "label": [[6, 10, "LOC"]], "Comments": []},
        {"text": "We\r\nare\r\nin Oslo now", "label": [[10, 14, "LOC"]]},
        {"text": "🙂OsloOslo", "spans": [{"start": 2, "end": 6, "label": "LOC", "text": "Oslo"}]},
    ],
)
def test_offsets_are_read_however_the_tool_counted(tmp_path, row):
    assert found(read(save(tmp_path / "a.jsonl", [row]))) == [[("Oslo", "LOC")]]


def test_offsets_that_can_be_counted_in_two_ways_are_doccanos_or_named(tmp_path, caplog):
    row = {"text": "🙂我在北京工作", "label": [[4, 6, "LOC"]]}
    assert found(read(save(tmp_path / "a.jsonl", [row | {"Comments": []}]))) == [[("北京", "LOC")]]
    assert not caplog.text
    assert found(read(save(tmp_path / "b.jsonl", [row]))) == [[("京工", "LOC")]]
    assert "may count an emoji as one character or as two" in caplog.text


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"label": [[0, 8, "LOC"], [4, 13, "ORG"]]}, r"line 2: the spans 'New York' \(LOC\) and 'York Post'.*overlap"),
        ({"label": [[0, 30, "LOC"]]}, "line 2: the span from 0 to 30 does not fit a text of 13"),
        ({"label": [{"start": 0, "end": 7, "label": "LOC", "text": "New York"}]}, "line 2.*covers 'New Yor'"),
        ({"label": [[0, 8]]}, "line 2: 'label' is missing"),
        ({"entities": [[0, 8, "LOC"]]}, "spans under label and entities. Choose one with `label`"),
    ],
)
def test_spans_that_cannot_be_learned_are_refused_by_row(tmp_path, more, message):
    rows = [{"text": "Ann", "label": [[0, 3, "PER"]]}, {"text": "New York Post", **more}]
    with pytest.raises(UserError, match=message):
        read(save(tmp_path / "a.jsonl", rows))


def test_label_studios_skipped_and_open_tasks_are_counted_and_not_learned(tmp_path):
    ann, wrong = label_studio("Ann", [(0, 3, "PER")], ground_truth=True), label_studio("Ann", [(0, 3, "LOC")])
    annotations = [[ann, wrong], [], [], [label_studio("", [], was_cancelled=True)], [label_studio("", [])]]
    tasks = [{"data": {"text": "Ann"}, "annotations": x, "predictions": [wrong]} for x in annotations]
    reading = ReadingContext()
    assert found(read(save(tmp_path / "a.json", json.dumps(tasks)), reading=reading)) == [[("Ann", "PER")], []]
    assert reading.counts() == {"other_annotations": 1, "not_annotated": 2, "rejected": 1}
    assert len(read(tmp_path / "a.json", labelled=False)) == 5


def test_offsets_count_the_spaces_at_the_start_of_an_unquoted_cell(tmp_path):
    content = as_csv([["id", "text", "entities"], [1, "  Ann left", [[2, 5, "PER"]]]])
    assert found(read(save(tmp_path / "a.csv", content))) == [[("Ann", "PER")]]
