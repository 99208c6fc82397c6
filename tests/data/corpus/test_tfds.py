"""Reads data sets that tensorflow-datasets' own builders wrote."""

import inspect
import json
import shutil
import sys
from pathlib import Path

import pytest

from lmjax.common.errors import UserError
from lmjax.data.corpus import tfds_records
from lmjax.data.corpus.tfds import is_record_file, split_files
from lmjax.data.corpus.tfds_records import read_texts
from lmjax.data.formats.question_answering.natural_questions import read_pages
from lmjax.data.formats.tagging.conll import read_sentences
from lmjax.data.reading import ReadingContext
from lmjax.finetuning.split_files import DataFiles, glue_folder
from lmjax.io.tfrecord import record_checksum
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.catalog import find_task
from tests.support import isolated, rescore, result_of, write_records

FORMATS = ("array_record", "tfrecord")
TEXTS = ["Plain.", 'Two\nlines,\ta tab and "quotes"', '"Wrapped"', '"Opens only', "Zürich 東京 😀", '"a ""b"" c"']
CORPORA = {
    "wikipedia/20230601.en": {"title": "A title"},
    "c4/en": dict.fromkeys(["url", "content-type", "content-length", "timestamp"], "x"),
    "lm1b": {},
}
PAIR, NLI, BINARY = ["sentence1", "sentence2"], ["premise", "hypothesis"], {0: "0", 1: "1"}
ENTAILMENT = {name: name for name in ("entailment", "not_entailment")}
# Each task's text fields, and each label as the builder takes it and as the official files have it.
GLUE = {
    "cola": (["sentence"], {"unacceptable": "0", "acceptable": "1"}),
    "sst2": (["sentence"], {"negative": "0", "positive": "1"}),
    "mrpc": (PAIR, BINARY),
    "stsb": (PAIR, {3.8: 3.8, 0.0: 0.0, 2.333: 2.333}),
    "qqp": (["question1", "question2"], BINARY),
    "mnli": (NLI, {name: name for name in ("contradiction", "entailment", "neutral")}),
    "qnli": (["question", "sentence"], ENTAILMENT),
    "rte": (PAIR, ENTAILMENT),
    "wnli": (PAIR, BINARY),
}
CONTEXT = ' 😀 Ann\tsaid\r\n"Ann left".'
SENTENCES = [
    {
        "tokens": ["Ann", "Lee", "left"],
        "pos": ["NNP", "NNP", "VBD"],
        "chunks": ["B-NP", "I-NP", "B-VP"],
        "ner": ["B-PER", "I-PER", "O"],
    },
    {
        "tokens": ["#", '"', "Zürich"],
        "pos": ["#", '"', "NNP"],
        "chunks": ["O", "O", "B-NP"],
        "ner": ["O", "O", "B-LOC"],
    },
]
PAGE = "<H1> Goats </H1> <P> Goats eat hay </P> <Ul> <Li> <Ul> <Li> oats </Li> </Ul> </Li> </Ul> <P> Zürich </P>"


def glue_rows(fields, labels, split):
    labels = [-1] if split.startswith("test") else list(labels)
    return [
        {"idx": n, "label": labels[n % len(labels)]} | {field: text + f" {split} {field}" * (n % 2) for field in fields}
        for n, text in enumerate(TEXTS)
    ]


def squad_rows(version):
    none = {"text": [], "answer_start": []}
    answers = {"a": {"text": ["Ann", "Ann left"], "answer_start": [CONTEXT.rindex("Ann")] * 2}}
    rows = [
        {"id": id, "title": "T", "context": CONTEXT, "question": "Who\nleft?", "answers": given}
        for id, given in (answers | ({"b": none} if version == "v2.0" else {})).items()
    ]
    return (
        [x | {"plausible_answers": none, "is_impossible": x["id"] == "b"} for x in rows] if version == "v2.0" else rows
    )


def original_page():
    def span(start, end, **more):
        return {"start_token": start, "end_token": end, "start_byte": start, "end_byte": end, **more}

    answers = [
        ((3, 8), [(4, 5), (6, 7)], "NONE"),
        ((-1, -1), [], "NONE"),
        ((8, 17), [], "YES"),
        ((17, 20), [(18, 19)], "NONE"),
        ((3, 8), [], "NO"),
    ]
    return {
        "example_id": -(2**62),
        **dict.fromkeys(["document_title", "document_url", "document_html"], "x"),
        "question_text": "what do goats eat",
        "question_tokens": ["what", "do", "goats", "eat"],
        "document_tokens": [{"token": token, "html_token": token[0] == "<"} for token in PAGE.split()],
        "long_answer_candidates": [span(*x, top_level=x[0] != 9) for x in [(3, 8), (8, 17), (9, 16), (17, 20)]],
        "annotations": [
            {
                "annotation_id": 1,
                "long_answer": span(*long),
                "short_answers": [span(*x) for x in shorts],
                "yes_no_answer": yes_no,
            }
            for long, shorts, yes_no in answers
        ],
    }


def data_sets():
    sets = {
        name: {"train": [rest | {"text": text} for text in TEXTS], "validation": [rest | {"text": x} for x in "AB"]}
        for name, rest in CORPORA.items()
    }
    for task, (fields, labels) in GLUE.items():
        kinds = ["_matched", "_mismatched"] if task == "mnli" else [""]
        splits = ["train", *(split + kind for split in ("validation", "test") for kind in kinds)]
        sets[f"glue/{task}"] = {split: glue_rows(fields, labels, split) for split in splits}
    sets["glue/ax"] = {"test": glue_rows(NLI, {}, "test")}
    sets |= {f"squad/{version}": {"validation": squad_rows(version)} for version in ("v1.1", "v2.0")}
    sets["conll2003"] = {
        "dev": [*SENTENCES, {field: [] for field in SENTENCES[0]}]
    }  # The builder ends in an empty one.
    return sets | {"natural_questions": {"validation": [original_page()]}}


def prepare():
    """Runs in a process of its own. Only the downloads are replaced, and TensorFlow's dtypes and TFRecord writer."""
    import json
    import os
    import sys
    from pathlib import Path
    from types import SimpleNamespace

    os.environ.update(NO_GCE_CHECK="true", TPU_SKIP_MDS_QUERY="1")
    import tensorflow_datasets as tfds
    from tensorboardX.record_writer import RecordWriter

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    tfds.disable_progress_bar()

    def write_tfrecord(path, examples):
        writer = RecordWriter(os.fspath(path))
        for _, example in examples:
            writer.write(example)
        writer.close()

    tfds.core.file_adapters.TfRecordFileAdapter.write_examples = staticmethod(write_tfrecord)
    tfds.features.TensorInfo.dtype = property(lambda self: self.np_dtype)
    root, *formats = sys.argv[1:]
    sets = json.loads(Path(root, "sets.json").read_text())
    pages, parse = sets["natural_questions"]["validation"], tfds.builder_cls("natural_questions")._parse_example_default
    pages[:] = [parse(json.dumps(page))[1] for page in pages]
    for form in formats:
        for name, splits in sets.items():
            builder = tfds.builder(name, data_dir=Path(root, form), file_format=form)
            builder._make_download_manager = lambda **_: SimpleNamespace(downloaded_size=0)
            builder._split_generators = lambda _, splits=splits: {x: enumerate(rows) for x, rows in splits.items()}
            config = tfds.download.DownloadConfig(
                try_download_gcs=False, num_shards=1 + ("text" in builder.info.features)
            )
            builder.download_and_prepare(download_config=config)
    print(json.dumps(list(sets)))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    root = tmp_path_factory.mktemp("tfds")
    (root / "sets.json").write_text(json.dumps(data_sets()))
    result_of(isolated("-c", inspect.getsource(prepare) + "prepare()", root, *FORMATS))
    return root


@pytest.fixture(params=FORMATS)
def data_dir(request, prepared, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(prepared / request.param))
    return prepared / request.param


@pytest.fixture
def copy(data_dir, tmp_path, monkeypatch):
    """A data folder that a test may change."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "copy"))
    return Path(shutil.copytree(data_dir, tmp_path / "copy"))


def texts_of(name, field="text"):
    return sorted(text for file in split_files(name, "data.train") for text in read_texts(file, field))


def examples_of(task, data, split="dev", labelled=True):
    (file,) = DataFiles(data, find_task(task)).split_or_all(split, "")
    return list(find_task(task).read(file, ReadOptions(), ReadingContext(), labelled))


@pytest.mark.parametrize("name", CORPORA)
def test_a_corpus_gives_its_texts(data_dir, name):
    files = split_files(f"tfds:{name}", "data.train")
    assert [file.name[-14:] for file in files] == ["00000-of-00002", "00001-of-00002"]
    assert [file for file in sorted(files[0].parent.glob("*-train*")) if is_record_file(file)] == files
    assert not is_record_file(files[0].parent / "dataset_info.json")
    assert texts_of(f"tfds:{name}") == sorted(TEXTS)
    assert texts_of(f"tfds:{name}@validation") == ["A", "B"]


def test_the_default_config_and_the_newest_version_are_taken(copy):
    (old,) = (copy / "c4" / "en").iterdir()
    for version in ("9.0.0", "10.0.0", "11.0.0.incompleteAB12"):
        shutil.copytree(old, old.with_name(version))
    shutil.copytree(old.parent, copy / "c4" / "realnewslike")
    for name, version in {"c4": "10.0.0", "c4/en:9.*.*": "9.0.0", f"c4:{old.name}": old.name}.items():
        assert split_files(f"tfds:{name}", "data.train")[0].parent == old.with_name(version)


@pytest.mark.parametrize(
    ("name", "field", "message"),
    [
        (
            "tfds:c4/de",
            "text",
            r"not prepared in \S+/c4/de \(found: c4/en:.*tfds build c4/de --file_format=array_record",
        ),
        ("tfds:pg19", "text", r"`data.train=tfds:pg19` is not prepared in \S+/pg19\. .*tfds build pg19 "),
        ("tfds:lm1b:0.0.1", "text", "not prepared"),
        ("tfds:lm1b@dev", "text", "no split 'dev'.*@train, @validation"),
        ("tfds:lm1b@train[:1%]", "text", "names no data set"),
        ("tfds:", "text", "names no data set"),
        ("tfds:wikipedia/20230601.en", "body", "no field 'body'. Its fields: 'text', 'title'.*`data.text_field`"),
        ("tfds:glue/sst2", "label", "'label' is not a string"),
    ],
)
def test_a_wrong_name_or_field_is_explained(data_dir, name, field, message):
    with pytest.raises(UserError, match=message):
        texts_of(name, field)


@pytest.mark.parametrize("damage", ["cut", "emptied", "flipped", "removed"])
def test_a_damaged_shard_is_refused_by_name(copy, damage):
    shard = split_files("tfds:lm1b", "data.train")[0]
    data = bytearray(shard.read_bytes())
    data[len(data) // 2 if "tfrecord" in shard.name else data.index(b"text")] ^= damage == "flipped"
    shard.write_bytes(data[: {"cut": len(data) // 2 + 1, "emptied": 0}.get(damage)])
    if damage == "removed":
        shard.unlink()
    with pytest.raises(UserError, match=f"{shard.name}.* Copy or prepare"):
        texts_of("tfds:lm1b")


def test_a_missing_package_gives_the_install_command(data_dir, monkeypatch):
    for name in ("array_record.python.array_record_module", "google.protobuf.text_format"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(tfds_records, "_example_class", tfds_records._example_class.__wrapped__)
    with pytest.raises(UserError, match=r"pip install 'lmjax\[tfds\]'"):
        texts_of("tfds:lm1b")


@pytest.mark.parametrize("task", GLUE)
def test_glue_comes_in_its_official_order_with_its_official_labels(data_dir, task):
    fields, labels = GLUE[task]
    splits = {"train": "train", "dev": "validation", "test": "test"}
    if task == "mnli":
        splits = {"train": "train", "dev": "validation_matched", "test": "test_matched"}
        splits |= {"dev_mismatched": "validation_mismatched", "test_mismatched": "test_mismatched"}
    for split, theirs in splits.items():
        rows = glue_rows(fields, labels, theirs)
        wanted = [(tuple(" ".join(row[x].split()) for x in fields), labels.get(row["label"])) for row in rows]
        for data in ("tfds:glue", f"tfds:glue/{task}@{theirs}"):
            assert [x[:2] for x in examples_of(task, data, split, "test" not in split)] == wanted
    with pytest.raises(UserError, match="Rows without labels"):
        examples_of(task, "tfds:glue", "test")


def test_all_of_glue_is_a_folder_of_the_prepared_tasks(copy):
    shutil.rmtree(copy / "glue" / "qqp")
    folder = glue_folder("tfds:glue")
    assert {path.name for path in folder.iterdir()} == {*GLUE, "AX"} - {"qqp"}
    assert examples_of("rte", folder)[1].label == "not_entailment"
    assert len(examples_of("mnli", next(folder.glob("AX/*.tsv")), labelled=False)) == len(TEXTS)
    with pytest.raises(UserError, match="not all of GLUE"):
        glue_folder("tfds:glue/rte")
    shutil.rmtree(copy / "glue")
    with pytest.raises(UserError, match="tfds build glue/cola"):
        glue_folder("tfds:glue")


@pytest.mark.parametrize(("name", "ids"), [("squad", "a"), ("squad/v2.0", "ab")])
def test_squad_keeps_its_offsets(data_dir, tmp_path, name, ids):
    start = CONTEXT.rindex("Ann")
    answers = {"a": (("Ann", "Ann left"), (start, start + 3)), "b": ((), None)}
    found = sorted(question[:5] for question in examples_of("squad", f"tfds:{name}"))
    assert found == [(id, "Who\nleft?", CONTEXT, *answers[id]) for id in ids]
    predictions = write_records(tmp_path / "predictions.json", [{"a": "Ann left", "b": ""}])
    assert rescore("squad", f"tfds:{name}", predictions)["f1"] == 100


@pytest.mark.parametrize(
    ("task", "column", "field"), [("ner", None, "ner"), ("tag", "2", "pos"), ("tag", "3", "chunks")]
)
def test_conll_has_its_tags_by_name_and_no_false_neighbours(data_dir, task, column, field):
    (file,) = DataFiles("tfds:conll2003", find_task(task)).split("dev")
    found = list(read_sentences(file, column=column))
    assert {x[:2] for x in found} == {(tuple(x["tokens"]), tuple(x[field])) for x in SENTENCES}
    assert [x.document for x in found] == [0, 1]


def test_natural_questions_reads_as_its_original_file_does(data_dir, tmp_path):
    (wanted,) = read_pages(write_records(tmp_path / "original.jsonl", [original_page()]))
    (page,) = examples_of("nq", "tfds:natural_questions")
    for name in ("id", "question", "text", "candidates", "annotations"):
        assert getattr(page, name) == getattr(wanted, name)
    assert page.markup.tolist() == wanted.markup.tolist()


@pytest.mark.parametrize(
    ("task", "name", "message"),
    [
        ("squad", "glue/rte", "does not suit the task squad.*no field 'id'"),
        ("ner", "lm1b", r"does not suit the task ner \(tfds:conll2003 would\): it has no field 'tokens'"),
        ("rte", "glue/wnli", "its classes are not_entailment, entailment"),
        ("rte", "glue/stsb", "no label.labels.txt"),
        ("stsb", "glue/mrpc", "classes, not scores"),
        ("gap", "glue", "the task gap reads no TFDS data set"),
    ],
)
def test_a_data_set_that_does_not_suit_the_task_is_refused(data_dir, task, name, message):
    with pytest.raises(UserError, match=message):
        DataFiles(f"tfds:{name}", find_task(task))


def test_conversion_is_repeated_only_for_changed_data_or_a_damaged_copy(copy):
    def converted():
        return DataFiles("tfds:glue", find_task("sst2")).split("dev")[0]

    file = converted()
    content, written = file.read_bytes(), file.stat().st_mtime_ns
    assert converted().stat().st_mtime_ns == written
    file.write_bytes(content[:20])
    assert converted().read_bytes() == content
    train, dev = (split_files(f"tfds:glue/sst2@{split}", "--data")[0] for split in ("train", "validation"))
    shutil.copyfile(train, dev)
    assert b"train sentence" in converted().read_bytes()


def test_a_field_whose_name_is_not_utf8_is_refused(tmp_path):
    data = b"\n\x0a\n\x03\n\x01a\n\x03\n\x01\xff"  # the fields "a" and 0xFF
    size = len(data).to_bytes(8, "little")
    (file := tmp_path / "a.tfrecord").write_bytes(size + record_checksum(size) + data + record_checksum(data))
    with pytest.raises(UserError, match=r"record 1 is not a tf\.Example"):
        list(read_texts(file, "text"))
