"""A tiny embedder and made-up pairs, for the tests of training embedders and rerankers."""

import itertools
import json

import lmjax
from lmjax.finetuning.similarity.run import load_and_plan_similarity, prepare_run
from tests.support import TOPICS, write_records, write_rows

WORDS = [word for words in TOPICS.values() for word in words]
PARTNERS = dict(zip(WORDS, WORDS[5:] + WORDS[:5], strict=True))
"""The word that answers each word. Nothing but training can teach a model these."""


def question_rows():
    """Returns questions about two words, each with an answer that has those words' partners."""
    return [
        [f"the {first} met the {second}", f"{PARTNERS[first]} and {PARTNERS[second]}"]
        for first, second in itertools.combinations(WORDS, 2)
    ]


def write_beir(folder, splits=("train",)):
    (folder / "qrels").mkdir(parents=True)
    rows = list(enumerate(question_rows()))
    write_records(folder / "corpus.jsonl", [{"_id": f"d{n}", "title": "", "text": f"{row[1]}\n"} for n, row in rows])
    write_records(folder / "queries.jsonl", [{"_id": f"q{n}", "text": row[0]} for n, row in rows])
    for index, split in enumerate(splits):
        lines = [f"q{n}\td{n}\t1\n" for n, _ in rows[index :: len(splits)]]
        (folder / "qrels" / f"{split}.tsv").write_text("".join(["query-id\tcorpus-id\tscore\n", *lines]))
    return folder


def write_questions(path):
    return write_rows(path, [["question", "answer"], *question_rows()])


def config_for(model, data, changes=None):
    config = lmjax.FinetuneConfig(model=str(model), task="embedding", data=str(data), dtype="float32")
    return lmjax.override(config, changes or {})


def objective_for(config):
    source, splits, plan = load_and_plan_similarity(config)
    return prepare_run(plan, source, splits).objective


def stored_result(workdir):
    return json.loads((workdir / "result.json").read_text())
