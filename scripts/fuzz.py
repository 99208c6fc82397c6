"""Fuzzes lmjax's parsers with atheris: python scripts/fuzz.py [PARSER ...] --seconds=600

Anything but a `UserError` is a fault, and so is an input that takes ten seconds. All times are CPU time. Each parser
adds a line to OUTPUT/fuzz.log, and one input for each kind of fault is kept in OUTPUT/fuzz/PARSER/faults.
"""

import argparse
import json
import logging
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import UserError

HANG_SECONDS = 10
MAX_BYTES = 1 << 14
NEXT_FILE = b"\n~~~\n"
ODD_VALUES = [None, True, 0, -1, 1, 3, 2.5, 10**9, 10**400, float("inf"), float("nan"), "", " ", "a", "../a", "\0"]
ODD_VALUES += ["\ud800", "7", [], {}, [[]], [None], [1], ["a"], [{}], {"a": 1}]


class Target(NamedTuple):
    """A parser to fuzz, valid inputs to start from, and the names of the files that it reads."""

    read: Callable[[Path, int], Any]
    seeds: list[bytes]
    """The first byte chooses among the parser's entry points and options, and the rest are its files."""
    files: tuple[str, ...]


TARGETS: dict[str, Target] = {}


def target(files: str, *seeds: tuple) -> Callable:
    """Registers the decorated function as a parser. A seed is a choice of options, and then each file's content."""

    def as_bytes(content: Any) -> bytes:
        if isinstance(content, bytes):
            return content
        if isinstance(content, str):
            return content.encode()
        return json.dumps(content).encode()

    def add(read: Callable[[Path, int], Any]) -> None:
        inputs = [bytes([choice]) + NEXT_FILE.join(map(as_bytes, contents)) for choice, *contents in seeds]
        TARGETS[read.__name__] = Target(read, inputs, tuple(files.split()))

    return add


def pick(choice: int, *options: Any) -> Any:
    """Returns the option that an input's first byte chooses."""
    return options[choice % len(options)]


@target(
    "corpus.txt",
    (0, " = Goats = \n\nGoats eat hay.\n\n = Sheep = \nSo do sheep.\n"),
    (0, "The goat stood in the barn and looked at\n" * 4 + "\nthe café.\r\n"),
    (0, '{"text": "One.\\nTwo."}\n{"text": null}\n'),
    (0, '<doc id="1" title="A">\nA\n\nGoats &amp; sheep.\n</doc>\n'),
    (0, "Un café à 5 €.\n".encode("cp1252")),
    (2, "One.\nTwo.\n".encode("utf-16")),
)
def corpus(path: Path, choice: int) -> Any:
    from lmjax.data.corpus.documents import CorpusOptions, read_documents

    form = pick(choice, "auto", "text", "lines", "jsonl", "wikiextractor")
    return read_documents(
        [path], CorpusOptions(format=form, encoding=pick(choice // 64, None, None, "utf-8", "utf-16"))
    )


DUMP = (
    '<mediawiki><siteinfo><namespace key="6">Datei</namespace></siteinfo>'
    "<page><title>A</title><ns>0</ns><revision><text>{}</text></revision></page></mediawiki>"
)
MARKUP = (
    "'''Goats''' ({{lang|fr|chèvre}}) eat [[hay|grass]] for {{convert|5|to|6|km}}.<ref>a</ref> &#233;<!-- b -->\n"
    "== Kinds ==\n* one\n{|\n| cell\n|}\n[[File:a.png|b]] [http://example.org c] <b>d</b><br/> [[de:Ziege]]"
)


@target("dump.xml", (0, DUMP.format("Goats eat [[hay]].")), (1, MARKUP))
def wikipedia(path: Path, choice: int) -> Any:
    from lmjax.data.corpus.wikipedia import Page, read_articles

    return Page("A", path.read_text("utf-8", "ignore"), ["file"]).paragraphs() if choice % 2 else read_articles(path)


def table_rows(path: Path, choice: int) -> Iterator:
    from lmjax.data.tables.options import TableOptions
    from lmjax.data.tables.reader import read_table

    options = TableOptions(
        separator=pick(choice // 32, *[None] * 6, "tab", " "), quoted=pick(choice, None, True, False)
    )
    for row in read_table(path, ["text", "score"], options, pick(choice // 4, None, ["text", "score", "note"])):
        yield row.number(1)


@target(
    "table.csv",
    (0, 'text,score\n"a, ""b""\nc",1.5\nd,2\n'),
    (0, 'sep=;\nTitle;\n\ntext;score\na;1.234\nb;"1,5"\n'),
    (0, 'text\tscore\n"a\t1e3\nb\t−2\n'),
    (6, "a|1|x\nb|2|y\n"),
)
def delimited(path: Path, choice: int) -> Any:
    return table_rows(path, choice)


@target(
    "table.json",
    (0, '{"text": "a", "score": 1.10}\n{"score": "2", "Text": [1, {"b": null}]}\n'),
    (0, json.dumps([{"text": "a", "score": 1}, {"text": True, "score": 2e3}], indent=1)),
)
def json_table(path: Path, choice: int) -> Any:
    return table_rows(path, choice)


@target(
    "sentences.txt",
    (0, "-DOCSTART- -X- O\n\nAnn NNP B-PER\nleft VBD O\n\n# c\n. . O\n"),
    (0, {"tokens": ["Ann", "left"], "ner_tags": ["B-PER", "O"]}),
    (1, "1\tAnn\tB-PER\tO\n2\tleft\tO\tO\n"),
    (
        2,
        "# text = a\n1-2\tab\t_\t_\t_\t_\t_\t_\t_\t_\n"
        "1\ta\ta\tX\tX\t_\t2\tdet\t_\t_\n2\tb\tb\tX\tX\t_\t0\troot\t_\t_\n",
    ),
    (3, "sentence,word,tag\n1,Ann,B-PER\n,left,O\n2,Bo,B-Full Name\n"),
    (3, "tokens,ner_tags\n\"['Ann', 'left']\",[1 0]\n"),
    (0, "PER-B\ten:Ann\nO\ten:\nO\ten:left\n"),
    (4, "0 Ann B-Full Name\n0 left O\n1 . O\n"),
    (192, "1\tAnn\t_\tX\t_\t_\t0\troot\t_\tname=S-PER\n"),
)
def conll(path: Path, choice: int) -> Any:
    from lmjax.data.formats.probing import trees

    if choice % 4 == 2:
        return trees.read_trees(path)
    return tagged(path, label=pick(choice // 64, None, None, "2", "name"), labelled=choice % 8 != 4)


def tagged(path: Path, labelled: bool, **flags: Any) -> Any:
    from lmjax.data.reading import ReadingContext
    from lmjax.tasks.base.options import ReadOptions
    from lmjax.tasks.catalog import TASKS

    return TASKS["tag"].read(path, ReadOptions(**flags), ReadingContext(), labelled)


RESULT = {"type": "labels", "value": {"start": 3, "end": 6, "text": "Ann", "labels": ["PER"]}}


@target(
    "spans.txt",
    (0, {"text": "🙂 Ann\r\nleft", "label": [[3, 6, "PER"]], "Comments": []}),
    (0, {"text": "Ann left", "spans": [{"start": 0, "end": 2, "label": "PER"}], "answer": "accept"}),
    (1, [{"data": {"body": "🙂 Ann"}, "annotations": [{"result": [RESULT], "was_cancelled": False}]}]),
    (0, [{"data": {"text": "🙂 Ann"}, "annotations": [{"result": [RESULT], "ground_truth": True}]}]),
    (2, [["Ann left", {"entities": [[0, 3, "PER"]]}]]),
    (0, "text,entities\nAnn left,\"[(0, 3, 'PER')]\"\nIt rained,[]\n"),
)
def spans(path: Path, choice: int) -> Any:
    return tagged(path, labelled=choice % 2 == 0, data_format=pick(choice // 2, None, "spans"))


@target(
    "story.conll",
    (0, "#begin document (a); part 0\na 0 0 Ann - (1)|(2\na 0 1 Lee - 2)\n\na\t0\t0\tShe\t(1)\n#end document\n"),
)
def conll2012(path: Path, choice: int) -> Any:
    from lmjax.data.formats.coreference.conll2012 import document_lines, is_conll2012, read_documents

    is_conll2012(path)
    return map(document_lines, read_documents(path))


QUESTION = {"id": "q", "question": "Who?", "answers": [{"text": "Ann", "answer_start": 0}], "is_impossible": False}


@target(
    "questions.txt",
    (0, {"data": [{"paragraphs": [{"context": "Ann left.", "qas": [QUESTION]}]}]}),
    (0, QUESTION | {"context": "So Ann left.", "answers": {"text": ["Ann"], "answer_start": [2]}}),
    (0, "question,context,answer,answer_start\nWho?,Ann left.,Ann,0\n"),
    (0, 'question,context,answers\nWho?,Ann left.,"{""text"": [""Ann""]}"\n'),
    (2, {"q": "Ann"}),
)
def squad(path: Path, choice: int) -> Any:
    from lmjax.data.formats.question_answering.squad import read_answers, read_questions
    from lmjax.data.tables.options import TableOptions

    return read_answers(path) if choice % 3 == 2 else read_questions(path, TableOptions(), choice % 3 == 0)


SPAN = {"start_token": 0, "end_token": 2, "start_byte": 0, "top_level": True}
ANSWER = {"long_answer": SPAN, "short_answers": [SPAN], "yes_no_answer": "NONE"}
PAGE = {"example_id": 1, "question_text": "who", "long_answer_candidates": [SPAN], "annotations": [ANSWER]}


@target(
    "pages.jsonl",
    (0, PAGE | {"document_text": "<P> Ann </P>"}),
    (0, PAGE | {"document_tokens": [{"token": "<P>", "html_token": True}, {"token": "Ann", "html_token": False}]}),
    (2, {"predictions": [ANSWER | {"example_id": 1, "long_answer_score": 1.5, "short_answers_score": 2}]}),
)
def nq(path: Path, choice: int) -> Any:
    from lmjax.data.formats.question_answering.natural_questions import read_pages, read_predictions

    return read_predictions(path) if choice % 3 == 2 else read_pages(path, None, choice % 3 == 0)


@target(
    "gap.tsv",
    (
        0,
        "ID\tText\tPronoun\tPronoun-offset\tA\tA-offset\tB\tB-offset\tA-coref\tB-coref\n"
        "x\tZoe told Ann she won.\tshe\t13\tZoe\t0\tAnn\t9\tTRUE\tFALSE\n",
    ),
    (2, "Results\nx\tTRUE\tFALSE\ny\tno\t1\n"),
)
def gap(path: Path, choice: int) -> Any:
    from lmjax.data.formats.coreference.gap import read_gap_examples, read_gap_predictions
    from lmjax.data.tables.options import TableOptions

    options = TableOptions()
    return read_gap_predictions(path, options) if choice % 3 == 2 else read_gap_examples(path, options, choice % 3 == 0)


@target(
    "schemas.txt",
    (
        0,
        "<collection>\n<schema><text><txt1>Ann thanked Zoe as</txt1><pron>her</pron><txt2>goat won.</txt2></text>\n"
        "<answers><answer>Ann</answer><answer>a cook</answer></answers><correctAnswer>A.</correctAnswer></schema>\n"
        "</collection>",
    ),
    (
        0,
        {
            "text": "Ann said she won.",
            "target": {"span1_text": "Ann", "span2_text": "she", "span2_index": 2},
            "label": 1,
        },
    ),
)
def winograd(path: Path, choice: int) -> Any:
    from lmjax.data.formats.coreference.winograd import is_winograd, read_schemas
    from lmjax.data.formats.coreference.winograd_rewriting import nli_pairs

    is_winograd(path)
    return map(nli_pairs, read_schemas(path, labelled=choice % 2 == 0))


FACT = {"obj_label": "Italy", "sub_label": "Rome", "predicate_id": "P17"}


@target(
    "facts.txt relations.jsonl",
    (0, FACT, {"relation": "P17", "template": "[X] is in [Y] ."}),
    (0, FACT | {"evidences": [{"masked_sentence": "Rome, [MASK]."}]}),
    (0, {"obj_label": "Italy", "sub_label": "Squad", "masked_sentences": ["Rome, [MASK]."]}),
    (0, {"statement": "Rome is in [MASK].", "answer": "Italy", "relation": 1}),
    (0, "Rome is in [MASK].\tItaly\n"),
    (1, "text,label\nRome is in [MASK].,Italy\n"),
)
def lama(path: Path, choice: int) -> Any:
    from lmjax.data.formats.probing.lama import read_facts
    from lmjax.data.tables.options import TableOptions

    return read_facts([path], TableOptions(), (pick(choice, None, "text"), None, None))


@target(
    "words.txt",
    (0, "# pairs\ngoat\tsheep\t7.5\nhay barn 3\n"),
    (0, "Word 1,Word 2,Human (mean)\ngoat,sheep,7.5\n"),
    (0, "1;goat;sheep;7,5\n2;hay;barn;3\n"),
    (1, "a,b,score\ngoat,sheep,7.5\n"),
    (2, ": family\nboy girl son daughter\n"),
)
def word_sets(path: Path, choice: int) -> Any:
    from lmjax.data.formats.probing.word_sets import read_analogies, read_pairs
    from lmjax.data.tables.options import TableOptions

    columns = ("a" if choice % 3 else None, None, None)
    return read_analogies(path) if choice % 3 == 2 else read_pairs(path, TableOptions(), columns)


@target(
    "documents.txt",
    (0, {"_id": "d1", "title": "Goats", "text": " They eat hay.\nThey climb. 山羊。"}),
    (0, "id,title,text\n1,Goats,They eat hay.\n2,,They climb.\n"),
    (0, "Goats eat hay. They climb.\n\nSo do sheep.\n"),
    (1, "0\tGoats eat hay.\n1\tSo do sheep.\n"),
    (2, "Goats eat hay.\n\nSo do sheep.\n"),
)
def collection(path: Path, choice: int) -> Any:
    from lmjax.data.formats.retrieval.collection import read_collection
    from lmjax.data.reading import ReadingContext
    from lmjax.tasks.base.options import TextOptions

    data = pick(choice, path, path, path.parent)
    options = TextOptions(text=pick(choice, None, "2", None))
    return read_collection(str(data), options, ReadingContext(), id_column=pick(choice, None, "1", None))


@target(
    "judged.txt",
    (0, "qid 0 docid rel\nq1 0 d7 2\nq1 Q0 8 -1\n"),
    (0, "query-id\tcorpus-id\tscore\nq1\td7\t1\n"),
    (0, "q1;a b.txt;1,0\nq2;c.txt;no\n"),
    (1, {"_id": "q1", "text": "hay"}),
    (1, "1\thay, or grass\n2\tgoats\n"),
    (2, "q1 Q0 d7 1 0.83 name\nq1\tQ0\ta b\t2\t-1e3\tname\n"),
)
def judged_queries(path: Path, choice: int) -> Any:
    from lmjax.data.formats.retrieval.judgements import read_judgements
    from lmjax.data.formats.retrieval.queries import read_queries
    from lmjax.data.formats.retrieval.trec_run import read_run
    from lmjax.data.reading import ReadingContext
    from lmjax.data.tables.options import TableOptions

    if choice % 3 == 2:
        return read_run(path)
    return pick(choice % 3, read_judgements, read_queries)(path, TableOptions(), ReadingContext())


@target(
    "vectors.txt",
    (0, "2 2\ngoat 0.5 -1e-3\ncafé 1 2\n"),
    (0, "goat 0.5 1\nnew york 1 2"),
    (1, b"2 1\ngoat \x00\x00\x80\x3f\nhay \x00\x00\x00\x40\n"),
)
def vectors(path: Path, choice: int) -> Any:
    from lmjax.interop.vector_files.reading import read_vectors

    return read_vectors(path, zero_rows=choice % 2)


def example(**fields: bytes | int) -> bytes:
    """A tf.Example whose fields hold one text or one small number each."""

    def part(number: int, data: bytes) -> bytes:
        size = [len(data)] if len(data) < 128 else [len(data) % 128 + 128, len(data) // 128]
        return bytes([number << 3 | 2, *size]) + data

    def feature(value: bytes | int) -> bytes:
        return part(1, part(1, value)) if isinstance(value, bytes) else part(3, part(1, bytes([value])))

    return part(1, b"".join(part(1, part(1, k.encode()) + part(2, feature(x))) for k, x in fields.items()))


SPLIT = {"name": "train", "shardLengths": ["1"], "filepathTemplate": "{DATASET}.{FILEFORMAT}-{SHARD_INDEX}"}
INFO = {"name": "a", "fileFormat": "tfrecord", "splits": [SPLIT]}
LABELS = " ".join(f"a/1.0.0/{name}.labels.txt" for name in ("label", "pos", "chunks", "ner"))
NQ_FIELDS = {"id": b"1", "question/text": b"who", "document/tokens/token": b"<P>", "document/tokens/is_html": 1}
NQ_FIELDS |= {"annotations/yes_no_answer": 1, "annotations/short_answers/start_token/ragged_row_lengths_0": 1}
for end in ("start_token", "end_token"):
    NQ_FIELDS |= {f"annotations/long_answer/{end}": 0, f"annotations/short_answers/{end}/ragged_flat_values": 0}


@target(
    f"a/1.0.0/a.tfrecord-00000 a/1.0.0/dataset_info.json {LABELS}",
    (0, example(text=b"Goats eat hay."), INFO),
    (1, example(sentence=b"Good.", idx=0, label=1), INFO, "negative\npositive\n"),
    (2, example(tokens=b"Ann", pos=0, chunks=0, ner=0), INFO, "", "NNP", "B-NP", "B-PER"),
    (3, example(id=b"1", context=b"Ann", question=b"?", **{"answers/text": b"Ann", "answers/answer_start": 0}), INFO),
    (4, example(**NQ_FIELDS), INFO),
)
def tfds(path: Path, choice: int) -> Any:
    from lmjax.data.corpus.tfds import split_files
    from lmjax.data.corpus.tfds_records import read_texts
    from lmjax.data.formats.tfds_tasks import task_files
    from lmjax.io.storage import remove
    from lmjax.io.tfrecord import record_checksum

    data = path.read_bytes()
    head, rest = (len(data).to_bytes(8, "little"), data) if choice < 200 else (data[:8], data[8:])
    if choice < 230:  # No mutation would get past the checksums.
        path.write_bytes(head + record_checksum(head) + rest + record_checksum(rest))
    cache = path.parents[2] / "cache"
    os.environ.update(TFDS_DATA_DIR=str(path.parents[2]), LMJAX_CACHE=str(cache))
    remove(cache)
    if task := pick(choice, None, "sst2", "ner", "squad", "nq"):
        return task_files("tfds:a", task, "data")
    return [text for file in split_files("tfds:a", "data") for text in read_texts(file, "text")]


HEAD = {"architectures": ["ForSequenceClassification"], "id2label": {"0": "a", "1": "b"}, "vocab_size": 9}
ROPES = {"full_attention": {"rope_theta": 1e4, "rope_type": "default"}}


@target(
    "config.json",
    (0, HEAD | {"num_hidden_layers": 2, "hidden_size": 8, "num_attention_heads": 2, "hidden_act": "gelu"}),
    (0, {"model_type": "roberta", "pad_token_id": 1, "max_position_embeddings": 10, "layer_norm_eps": 1e-5}),
    (0, {"model_type": "gpt2", "n_layer": 1, "n_embd": 24, "n_inner": None, "tie_word_embeddings": True}),
    (0, {"model_type": "t5", "num_decoder_layers": 1, "feed_forward_proj": "gated-gelu", "d_kv": 4}),
    (0, {"model_type": "modernbert", "num_hidden_layers": 1, "layer_types": ["full_attention"], "local_attention": 8}),
    (0, HEAD | {"model_type": "modernbert", "rope_parameters": ROPES, "classifier_pooling": "mean"}),
)
def hf_config(path: Path, choice: int) -> Any:
    from lmjax.interop.hf.config import read_config
    from lmjax.interop.hf.heads import read_head

    hf_config, family, _, _ = read_config(path)
    return read_head(family, hf_config, {}, path)


SAVED = {"version": 1, "vocab_size": 9, "head": None, "embedding": {"pooling": "mean", "normalize": True}}
TASK = {"task": {"kind": "classify", "name": "classify", "labels": ["a", "b"]}, "pooling": "mean", "max_length": 8}


@target(
    "lmjax.json",
    (0, SAVED | {"encoder": {"kind": "transformer", "layers": 1, "heads": 2, "positions": "rotary"}, "head": TASK}),
    (0, SAVED | {"encoder": {"kind": "elmo", "filters": [4], "filter_widths": [1], "cell_clip": 3.0}}),
    (0, SAVED | {"encoder": {"kind": "vectors", "width": 4}, "head": TASK | {"readout": {"kind": "bag", "hidden": 4}}}),
)
def saved_model(path: Path, choice: int) -> Any:
    from lmjax.inference.saved_model import read_description

    return read_description(path.parent)


LSTM = {"projection_dim": 4, "dim": 8, "n_layers": 2, "cell_clip": 3, "proj_clip": None, "use_skip_connections": True}
CNN = {"embedding": {"dim": 4}, "filters": [[1, 4], [2, 8]], "n_highway": 1, "activation": "relu"}


@target("options.json", (0, {"lstm": LSTM, "char_cnn": CNN | {"max_characters_per_token": 50}}))
def elmo_options(path: Path, choice: int) -> Any:
    from lmjax.interop.allennlp import read_options

    return read_options(path)


@target(
    "modules.json 1_Pooling/config.json sentence_bert_config.json config_sentence_transformers.json",
    (
        0,
        [
            {"type": f"sentence_transformers.models.{kind}", "path": path}
            for kind, path in (("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2"))
        ],
        {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": False},
        {"max_seq_length": 8},
        {"prompts": {"query": "q: "}, "default_prompt_name": "query", "truncate_dim": 4},
    ),
)
def sentence_transformers(path: Path, choice: int) -> Any:
    from lmjax.interop.sentence_transformers.pipeline import read_pipeline

    return read_pipeline(path.parent)


ADDED = {"added_tokens_decoder": {"2": {"content": "<x>", "special": True}}, "unk_token": {"content": "[UNK]"}}
PIECES = {"type": "WordPiece", "vocab": {"[UNK]": 0, "a": 1}, "unk_token": "[UNK]", "max_input_chars_per_word": 9}
WORDS = {"version": 1, "words": ["a"], "lowercase": True, "spelled": False, "treebank": False}


@target(
    "tokenizer_config.json vocab.txt added_tokens.json tokenizer.json words.json vocab.json merges.txt",
    (0, ADDED | {"do_lower_case": False, "additional_special_tokens": ["<x>"]}, "[UNK]\na\n"),
    (0, {"strip_accents": None}, "[UNK]\na\n", {"<x>": 2}),
    (0, {"frame": [1, 1, 1]}, "", "", {"model": PIECES | {"continuing_subword_prefix": "##"}}),
    (0, {"lmjax_file": "words.json", "marks_case": True}, "", "", "", WORDS),
    (0, {"add_prefix_space": True}, "", "", "", "", {"a": 0, "Ġ": 1, "Ġa": 2}, "#version\nĠ a\n"),
)
def tokenizer(path: Path, choice: int) -> Any:
    from lmjax.interop.hf.tokenizer import read_model_tokenizer, read_tokenizer

    family = pick(choice, None, "bert", "roberta", "gpt2", "t5")
    return read_model_tokenizer(path.parent, {"model_type": family}) if family else read_tokenizer(path.parent)


def feed(name: str, data: bytes, folder: Path) -> Any:
    """Gives a parser one input. An empty file other than the first is left out."""
    read, _, files = TARGETS[name]
    contents = data[1:].split(NEXT_FILE, len(files) - 1)
    for index, (file, content) in enumerate(zip(files, contents + [b""] * len(files), strict=False)):
        path = folder / file
        path.unlink(missing_ok=True)
        if content or not index:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    result = read(folder / files[0], data[0] if data else 0)
    return list(result) if isinstance(result, Iterator) else result


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Returns a changed input. Changes to bytes alone would seldom leave valid JSON, or make anything long or deep."""
    import atheris

    rng = random.Random(seed)
    draw = rng.random()
    if draw < 0.01:
        start = rng.randint(1, len(data) + 1)
        repeated = data[start : start + rng.randint(1, 4)] * rng.choice([200, 5000])
        return (data[:start] + repeated + data[start:])[:max_size]
    if draw < 0.4:
        with suppress(ValueError, RecursionError):
            files = data[1:].split(NEXT_FILE)
            index = rng.randrange(len(files))
            files[index] = json.dumps(corrupt_json(json.loads(files[index]), rng)).encode()
            return (data[:1] + NEXT_FILE.join(files))[:max_size]
    return atheris.Mutate(data, max_size)


def corrupt_json(value: Any, rng: random.Random) -> Any:
    """Returns a JSON value with one of its parts replaced or removed."""
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.1:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = corrupt_json(value[key], rng)
    return value


class Hang(BaseException):
    """Raised in a parser that takes too long. As a BaseException, no parser takes it for a fault of the file."""


def hang(*_: Any) -> None:
    raise Hang


def fuzz(name: str, seconds: int, output: Path, scratch: Path) -> None:
    """Fuzzes one parser, and then ends the process, since libFuzzer never returns."""
    import atheris

    logging.disable()
    warnings.simplefilter("ignore")
    inputs = output / "fuzz" / name / "inputs"
    kept = inputs.with_name("faults")
    for folder in (inputs, kept):
        folder.mkdir(parents=True, exist_ok=True)
    with atheris.instrument_imports(include=["lmjax"]):
        for number, seed in enumerate(TARGETS[name].seeds):
            feed(name, seed, scratch)
            (inputs / f"seed-{number}").write_bytes(seed)
    start = time.process_time()
    executions = 0
    faults = set()
    signal.signal(signal.SIGPROF, hang)
    resource.setrlimit(resource.RLIMIT_CPU, (int(start) + seconds + 6 * HANG_SECONDS,) * 2)  # for a hang in C

    def run(data: bytes) -> None:
        nonlocal executions
        executions += 1
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
        try:
            with suppress(UserError):
                feed(name, data, scratch)
        except BaseException as error:
            *_, place = (frame for frame in traceback.extract_tb(error.__traceback__) if frame.name != "hang")
            fault = f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if fault not in faults:
                faults.add(fault)
                (kept / fault).write_bytes(data)
                (kept / f"{fault}.txt").write_text(traceback.format_exc(), errors="backslashreplace")
        signal.setitimer(signal.ITIMER_PROF, 0)
        spent = time.process_time() - start
        if spent >= seconds:
            log(output, f"{name}: {spent:.0f} CPU seconds, {executions} executions, faults: {sorted(faults) or 'none'}")
            os._exit(3 if faults else 0)

    flags = [f"-max_len={MAX_BYTES}", "-timeout=1000000", "-rss_limit_mb=4096", f"-artifact_prefix={kept}/"]
    atheris.Setup([sys.argv[0], str(inputs), "-verbosity=0", *flags], run, custom_mutator=mutate)
    atheris.Fuzz()


def log(output: Path, line: str) -> None:
    with (output / "fuzz.log").open("a") as file:
        print(line, file=file)
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parsers", nargs="*", metavar="PARSER", help=f"by default all: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=600, help="for each parser")
    parser.add_argument("--output", type=Path, default=Path("runs"))
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.parsers) - TARGETS.keys():
        parser.error(f"there is no parser {min(unknown)}")
    if args.scratch:
        fuzz(args.parsers[0], args.seconds, args.output, args.scratch)
    args.output.mkdir(parents=True, exist_ok=True)
    statuses = []
    for name in args.parsers or TARGETS:
        with tempfile.TemporaryDirectory() as scratch:
            flags = [f"--seconds={args.seconds}", f"--output={args.output}", f"--scratch={scratch}"]
            statuses.append(subprocess.run([sys.executable, __file__, name, *flags]).returncode)
        if statuses[-1] not in (0, 3):
            log(args.output, f"{name}: crashed or was killed, with status {statuses[-1]}")
    sys.exit(any(statuses))


if __name__ == "__main__":
    main()
