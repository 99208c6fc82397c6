"""What a tagger writes is read back with the same entities, in every format."""

import json
import random
from dataclasses import replace

import pytest

from lmjax.data.reading import ReadingContext
from lmjax.inference.prediction_files import PredictionFile
from lmjax.tasks.base.options import ReadOptions
from tests.tasks.tagging.helpers import ENTITIES, NER, as_csv, best_answers, found, label_studio, read, save


def rescored(passages, predictions):
    task = NER.fit_for_scoring(passages)
    return task.score(passages, task.read_predictions(predictions, passages, ReadOptions()))["f1"]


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
