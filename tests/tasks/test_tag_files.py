"""Files of tagged text as people have them. No model runs here: a stand-in gives the scores of the wanted tags."""

import csv
import io
import json
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from lmjax import UserError
from lmjax.common.arrays import NamedArrays
from lmjax.data.reading import ReadingContext
from lmjax.inference.prediction_files import PredictionFile
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.task import EmptyInput
from lmjax.tasks.catalog import TASKS, task_from_json, task_to_json
from lmjax.tasks.tagging.tag import Tag
from lmjax.tokenizers.loading import load_tokenizer

NER = TASKS["ner"]
NAMES = ("O", "B-PER", "I-PER", "B-LOC", "I-LOC")
ENTITIES = [
    [("Mira van Holt", "PER"), ("Oslo", "LOC")],
    [("Port Ellen", "LOC"), ("Tomas Reed", "PER")],
    [("Lima", "LOC")],
]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabulary")
    pieces = "[PAD] [UNK] [CLS] [SEP] [MASK] ann saw rome oslo ##s based - . mira kenyan"
    (folder / "vocab.txt").write_text("\n".join(pieces.split()))
    return load_tokenizer(folder / "vocab.txt")


def read(path, task=NER, labelled=True, reading=None, **options):
    return list(task.read(path, ReadOptions(**options), reading or ReadingContext(), labelled))


def save(path, content):
    if isinstance(content, list):
        content = "".join(json.dumps(row) + "\n" for row in content)
    path.write_bytes(content.encode())
    return path


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def found(passages):
    return [[(x.words.text[start:end], kind) for start, end, kind in x.character_entities()] for x in passages]


def best_answers(task, passages, tokenizer, max_length=16):
    """What a model answers whose best label is always the true one."""
    answers = []
    for passage, windows in zip(passages, task.featurize(passages, tokenizer, max_length), strict=True):
        outputs = [
            NamedArrays({"logits": np.eye(len(task.labels))[window.features.token["tag"]]}) for window in windows
        ]
        answers.append(task.decode(passage, windows, outputs))
    return answers


def rescored(passages, predictions):
    task = NER.fit_for_scoring(passages)
    return task.score(passages, task.read_predictions(predictions, passages, ReadOptions()))["f1"]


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


@pytest.mark.parametrize("name", ["clean", "bare", "bmes", "suffix", "underscore", "type_with_space"])
def test_predictions_are_spelled_as_the_file_is_or_as_the_training_file_was(cases, tokenizer, name):
    passages = read(cases / "tags" / f"{name}.conll")
    task = task_from_json(json.loads(json.dumps(task_to_json(NER.fit(passages)))))
    answers = best_answers(task, passages, tokenizer)
    true = [tag for passage in passages for tag in passage.tags]

    def last_column(task, examples):
        lines = "".join(task.format_predictions(zip(examples, answers, strict=True))).splitlines()
        return [line.split("\t")[-1] for line in lines if line]

    assert last_column(task, [task.parse_input(passage.words.text) for passage in passages]) == true
    other = replace(task, spelling=("O", "{}.B", "{}.I", "{}.I", "{}.B") if name != "bare" else task.spelling)
    assert last_column(other, passages) == true
    assert last_column(other, read(cases / "tags" / f"{name}.conll", labelled=False)) == true


@pytest.mark.parametrize(
    "labels",
    ["O PER-B PER-I LOC-B LOC-I", "o b_PER i_PER b_LOC i_LOC", "O PER LOC", "O B-PER M-PER E-PER B-LOC E-LOC S-LOC"],
)
def test_an_imported_head_may_spell_its_labels_in_any_way(cases, tokenizer, labels):
    head = Tag("tag", labels=tuple(labels.split()), constrained=False)
    passages = read(cases / "tags" / "clean.conll", head)
    answers = best_answers(head, passages, tokenizer)
    assert [[(x["text"], x["label"]) for x in answer["entities"]] for answer in answers] == ENTITIES
    assert head.with_head_of(head).labels == head.labels


def test_fine_tuning_keeps_an_imported_head_whose_labels_are_spelled_otherwise(cases):
    head = Tag("tag", labels=("PER-B", "PER-I", "O", "LOC-B", "LOC-I"), constrained=False)
    task = NER.fit(read(cases / "tags" / "clean.conll")).with_head_of(head)
    assert task.labels == ("B-PER", "I-PER", "O", "B-LOC", "I-LOC")


SPELLINGS = {  # the outside, the first, a middle and the last word of several, and a word alone
    "iob2": "O B-{} I-{} I-{} B-{}",
    "bioes": "O B-{} I-{} E-{} S-{}",
    "bmes": "O B-{} M-{} E-{} S-{}",
    "bilou": "O B-{} I-{} L-{} U-{}",
    "suffix": "O {}-B {}-I {}-I {}-B",
    "underscore": "O B_{} I_{} I_{} B_{}",
    "suffix and underscore": "O {}_B {}_M {}_E {}_S",
    "lower case": "o b-{} i-{} i-{} b-{}",
}
TYPES = ["PER", "I", "MISC", "E-MAIL", "creative-work", "Full Name"]
WORDS = ["Ann", "saw", "Köln", '"', ",", "東", "3", "O", "it's", "[", "null"]


def random_sentences(rng, spelling):
    """Each sentence's words and tags, and its entities."""
    outside, first, middle, last, alone = spelling.split()
    sentences, entities = [], []
    for _ in range(6):
        words, tags, own = ["So", "it", "is"], [outside] * 3, []
        for _ in range(rng.randint(1, 4)):
            run, kind = rng.choices(WORDS, k=rng.randint(1, 3)), rng.choice(TYPES)
            templates = [alone] if len(run) == 1 else [first, *[middle] * (len(run) - 2), last]
            if rng.random() < 0.3:
                templates = [outside] * len(run)
            else:
                own.append((" ".join(run), kind))
            words += run
            tags += [template.format(kind) for template in templates]
        sentences.append((words, tags))
        entities.append(own)
    return sentences, entities


def columns(line):
    def write(sentences):
        blocks = (zip(*sentence, strict=True) for sentence in sentences)
        return "\n".join("".join(line.format(n=n, word=w, tag=t) for n, (w, t) in enumerate(x, 1)) for x in blocks)

    return write


def word_rows(sentences, first_only=False):
    return [
        ["" if first_only and index else f"s{number}", word, tag]
        for number, sentence in enumerate(sentences)
        for index, (word, tag) in enumerate(zip(*sentence, strict=True))
    ]


FORMATS = {
    "tabs.txt": columns("{word}\t{tag}\n"),
    "first.bio": columns("{tag}\t{word}\r\n"),
    "wikiann": columns("zh-min-nan:{word}\t{tag}\n"),
    "numbered.tsv": columns("{n}\t{word}\tNN\t{tag}\n"),
    "misc.conllu": columns("{n}\t{word}\t_\tX\t_\t_\t0\tdep\t_\tSpaceAfter=No|NE={tag}\n"),
    "ids.txt": lambda x: "".join(f"{number[1:]}\t{word}\t{tag}\n" for number, word, tag in word_rows(x)),
    "ids.tsv": lambda x: as_csv([["sentence_id", "words", "labels"], *word_rows(x)], delimiter="\t"),
    "kaggle.txt": lambda x: as_csv([["Sentence No.", "Word", "Tag"], *word_rows(x, first_only=True)]),
    "documents.csv": lambda x: as_csv([["doc_id", "token", "ner_tag"], *word_rows(x)], delimiter=";"),
    "pandas.csv": lambda x: as_csv([["", "tokens", "ner_tags"], *([n, *row] for n, row in enumerate(x))]),
    "lists.tsv": lambda x: as_csv([["tokens", "tags"], *(map(json.dumps, row) for row in x)], delimiter="\t"),
    "lists.jsonl": lambda x: [{"label": "news", "words": words, "ner": tags} for words, tags in x],
    "rows.jsonl": lambda x: [dict(zip(["sent_id", "word", "tag"], row, strict=True)) for row in word_rows(x)],
}


@pytest.mark.parametrize("name", FORMATS)
def test_random_entities_are_read_back_in_every_spelling_and_format(tmp_path, tokenizer, name):
    options = {"label": "ne"} if name == "misc.conllu" else {}
    for spelling in SPELLINGS.values():
        sentences, entities = random_sentences(random.Random(name + spelling), spelling)
        passages = read(save(tmp_path / name, FORMATS[name](sentences)), **options)
        assert [x.words.strings for x in passages] == [words for words, _ in sentences], spelling
        assert found(passages) == entities, spelling
        task = NER.fit(passages)
        answered = list(zip(passages, best_answers(task, passages, tokenizer), strict=True))
        for suffix in (".conll", ".jsonl"):
            written = save(
                tmp_path / f"out{suffix}",
                "".join(replace(task, writes_spans=suffix == ".jsonl").format_predictions(answered)),
            )
            assert rescored(passages, written) == 100 and found(read(written)) == entities, spelling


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
    assert "set --data_format=conll" in caplog.text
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


def label_studio(text, spans, **more):
    values = [{"start": a, "end": b, "text": text[a:b].replace("\n", "\\n"), "labels": [kind]} for a, b, kind in spans]
    results = [{"type": "labels", "from_name": "ner", "value": value} for value in values]
    return {"result": [{"type": "choices", "value": {"choices": ["a"]}}, *results], **more}


def objects(spans, start="start", end="end"):
    return [{start: a, end: b, "label": kind} for a, b, kind in spans]


SPAN_FORMATS = {
    "doccano.jsonl": lambda rows: [{"id": 1, "text": text, "label": spans} for text, spans in rows],
    "doccano_data.jsonl": lambda rows: [{"data": text, "labels": spans} for text, spans in rows],
    "doccano_old.jsonl": lambda rows: [
        {"text": text, "annotations": objects(spans, "start_offset", "end_offset")} for text, spans in rows
    ],
    "prodigy.jsonl": lambda rows: [
        {"text": text, "tokens": [{"text": "a", "start": 0, "end": 1}], "answer": "accept"}
        | ({"spans": objects(spans)} if spans else {})
        for text, spans in rows
    ],
    "label_studio.json": lambda rows: json.dumps(
        [{"data": {"body": text}, "annotations": [label_studio(text, spans)]} for text, spans in rows]
    ),
    "label_studio_min.json": lambda rows: json.dumps(
        [
            {"text": text, "annotator": 1}
            | ({"mine": [x["value"] for x in label_studio(text, spans)["result"][1:]]} if spans else {})
            for text, spans in rows
        ]
    ),
    "spacy.json": lambda rows: json.dumps([[text, {"entities": spans}] for text, spans in rows], indent=1),
    "annotator.json": lambda rows: json.dumps(
        {"classes": TYPES, "annotations": [[text, {"entities": spans}] for text, spans in rows]}
    ),
    "python.csv": lambda rows: as_csv([["text", "entities"], *rows]),
    "objects.tsv": lambda rows: as_csv(
        [["text", "spans"], *([text, json.dumps(objects(spans))] for text, spans in rows)], delimiter="\t"
    ),
}


def random_spanned_texts(rng):
    rows = [("It rained.", [])]
    for _ in range(8):
        text, spans = rng.choice(["", '  "So", ']), []
        for _ in range(rng.randint(1, 12)):
            word = rng.choice(["Ann", "Oslo", "saw Rome", "東京", "タワー", "กรุงเทพ", "5", "Köln"])
            if rng.random() < 0.5:
                spans.append((len(text), len(text) + len(word), rng.choice(TYPES)))
            text += word + rng.choice([" ", "-", ", ", "\r\n", " 🙂 ", "に"])
        rows.append((text, spans))
    return rows


@pytest.mark.parametrize("name", SPAN_FORMATS)
def test_random_spans_are_read_predicted_and_written_in_every_format(tmp_path, tokenizer, name):
    rows = random_spanned_texts(random.Random(name))
    entities = [[(text[start:end], kind) for start, end, kind in spans] for text, spans in rows]
    passages = read(save(tmp_path / name, SPAN_FORMATS[name](rows)))
    assert found(passages) == entities
    assert found(read(save(tmp_path / "export", SPAN_FORMATS[name](rows)), data_format="spans")) == entities
    assert [x.words.text for x in read(tmp_path / name, labelled=False)] == [x.words.text for x in passages]

    task = NER.fit(passages)
    answered = list(zip(passages, best_answers(task, passages, tokenizer), strict=True))
    assert task.predictions_suffix == ".jsonl"
    for suffix in (".jsonl", ".conll"):
        written = save(
            tmp_path / f"out{suffix}",
            "".join(replace(task, writes_spans=suffix == ".jsonl").format_predictions(answered)),
        )
        assert rescored(passages, written) == 100
    assert found(read(tmp_path / "out.jsonl")) == entities


@pytest.mark.parametrize(
    ("text", "span", "unit", "trained_on"),
    [
        ("Ann saw Oslo.", (8, 12), "word", "ann saw oslo ."),
        ("Oslo-based Ann", (0, 4), "part", "oslo - based ann"),
        ("Ann saw Oslos", (8, 12), "token", "ann saw oslo ##s"),
    ],
)
def test_a_span_that_cuts_a_word_can_be_predicted(tmp_path, tokenizer, text, span, unit, trained_on):
    passages = read(save(tmp_path / "a.jsonl", [{"text": text, "label": [[*span, "LOC"]]}]))
    task = NER.fit(passages)
    ((window,),) = task.featurize(passages, tokenizer, 16, training=True)
    assert (task.unit, tokenizer.pieces(window.text.ids[1:-1])) == (unit, trained_on.split())
    (answer,) = best_answers(task, passages, tokenizer)
    assert answer == {"entities": [{"start": span[0], "end": span[1], "text": "Oslo", "label": "LOC"}]}


@pytest.mark.parametrize("unit", ["word", "part", "token"])
def test_true_spans_split_a_text_in_training_and_never_in_scoring(tmp_path, tokenizer, unit):
    passages = read(save(tmp_path / "a.jsonl", [{"text": "Ann saw Kenyan Ann", "label": [[8, 13, "LOC"]]}]))
    task = replace(NER.fit(passages), unit=unit)

    def units(passage, training=False):
        ((window,),) = task.featurize([passage], tokenizer, 16, training)
        return window.text.ids.tolist(), window.text.offsets[window.features.token["scored"]].tolist()

    assert units(passages[0]) == units(task.parse_input("Ann saw Kenyan Ann"))
    assert [8, 13] in units(passages[0], training=True)[1]
    assert task.score(passages, best_answers(task, passages, tokenizer))["f1"] == 0


def test_a_thai_clause_is_tagged_by_its_tokens_under_a_model_of_words(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nไป\n##ลาว", encoding="utf-8")
    task = replace(NER, labels=NAMES)
    ((window,),) = task.featurize([task.parse_input("ไปลาว")], load_tokenizer(tmp_path / "vocab.txt"), 16)
    assert window.text.offsets[window.features.token["scored"]].tolist() == [[0, 2], [2, 5]]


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
        ({"entities": [[0, 8, "LOC"]]}, "spans under label and entities. Choose one with --label"),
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


@pytest.mark.parametrize("keeps_columns", [True, False])
def test_predictions_for_rows_that_scoring_leaves_out_are_passed_over(tmp_path, keeps_columns):
    rows = [
        {"text": "Bo", "answer": "ignore"},
        {"text": " ", "spans": []},
        {"text": "Nobody saw this."},
        {"text": "Ann left", "spans": [{"start": 0, "end": 3, "label": "PER"}]},
    ]
    reading = ReadingContext()
    passages = read(save(tmp_path / "a.jsonl", rows), reading=reading)
    assert reading.counts() == {"rejected": 1, "empty_text": 1, "not_annotated": 1}
    answers = [(row if keeps_columns else {}) | {"entities": row.get("spans", [])} for row in rows]
    assert rescored(passages, save(tmp_path / "out.jsonl", answers)) == 100


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".conll"])
@pytest.mark.parametrize("name", [*SPAN_FORMATS, "lists.jsonl", "pandas.csv", "ids.tsv", "numbered.tsv"])
def test_what_predict_writes_is_scored_against_its_input(tmp_path, tokenizer, name, suffix):
    rng = random.Random(name)
    if name in SPAN_FORMATS:
        path = save(tmp_path / name, SPAN_FORMATS[name](random_spanned_texts(rng)))
    else:
        path = save(tmp_path / name, FORMATS[name](random_sentences(rng, SPELLINGS["suffix"])[0]))
    passages = read(path)
    task = NER.fit(passages)
    answered = zip(read(path, task, labelled=False), best_answers(task, passages, tokenizer), strict=True)
    PredictionFile(tmp_path / f"out{suffix}", task, [path], ReadOptions()).write(answered)
    assert rescored(passages, tmp_path / f"out{suffix}") == 100


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_the_spans_that_are_predicted_for_raw_lines_can_be_trained_on(cases, tmp_path, tokenizer, suffix):
    passages = read(cases / "tags" / "spans_doccano.jsonl")
    task = NER.fit(passages)
    path = save(tmp_path / "raw.txt", "\n".join(passage.words.text for passage in passages))
    answered = zip(read(path, task, labelled=False), best_answers(task, passages, tokenizer), strict=True)
    PredictionFile(tmp_path / f"out{suffix}", task, [path], ReadOptions()).write(answered)
    assert found(read(tmp_path / f"out{suffix}")) == ENTITIES


def test_offsets_count_the_spaces_at_the_start_of_an_unquoted_cell(tmp_path):
    content = as_csv([["id", "text", "entities"], [1, "  Ann left", [[2, 5, "PER"]]]])
    assert found(read(save(tmp_path / "a.csv", content))) == [[("Ann", "PER")]]
