"""Builds pages in Natural Questions' simplified layout from QED's paragraphs, and a baseline's predictions on them.

    python scripts/qed_pages.py --data=qed-dev.jsonlines --output=FOLDER

A fifth of the questions go to dev. A page holds, in random order, its question's paragraph and the three others of its
split that are most like the question by TF-IDF, since a real page's paragraphs share its topic too. The baseline
chooses the paragraph that shares most words with the question. Needs the `dev` extra.
"""

import argparse
import json
import random
import re
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from lmjax.data.text_files import read_lines

DISTRACTORS = 3


def page(record: dict[str, Any], others: list[str], order: random.Random) -> dict[str, Any]:
    gold, tokens, candidates = record["paragraph_text"], [], []
    for paragraph in order.sample([gold, *others], len(others) + 1):
        start = len(tokens)
        tokens += ["<P>", *paragraph.split(" "), "</P>"]
        candidates.append({"start_token": start, "end_token": len(tokens), "top_level": True})
        if paragraph == gold:
            long, first = candidates[-1], start + 1
    shorts = [
        {"start_token": first + gold[: x["start"]].count(" "), "end_token": first + gold[: x["end"]].count(" ") + 1}
        for x in next(iter(record["original_nq_answers"]), [])
    ]
    return {
        "example_id": record["example_id"],
        "question_text": record["question_text"],
        "document_text": " ".join(tokens),
        "long_answer_candidates": candidates,
        "annotations": [{"long_answer": long, "short_answers": shorts, "yes_no_answer": "NONE"}],
    }


def pages(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    titles = {record["paragraph_text"]: record["title_text"] for record in records}
    paragraphs, vectorizer, order = list(titles), TfidfVectorizer(), random.Random(0)
    vectors = vectorizer.fit_transform(paragraphs)
    likeness = (vectorizer.transform([record["question_text"] for record in records]) @ vectors.T).toarray()
    built = []
    for record, row in zip(records, likeness, strict=True):
        ranked = (paragraphs[index] for index in np.argsort(-row, kind="stable"))
        # A paragraph of the same article may hold the answer too.
        others = [x for x in ranked if x != record["paragraph_text"] and titles[x] != record["title_text"]]
        built.append(page(record, others[:DISTRACTORS], order))
    return built


def most_shared_words(built: dict[str, Any]) -> dict[str, Any]:
    tokens, asked = built["document_text"].lower().split(" "), set(re.findall(r"\w+", built["question_text"].lower()))

    def shared(candidate: dict[str, int]) -> int:
        return len(asked & set(re.findall(r"\w+", " ".join(tokens[candidate["start_token"] : candidate["end_token"]]))))

    best = max(built["long_answer_candidates"], key=shared)
    scores = {"long_answer_score": shared(best), "short_answers_score": 0}
    return {"example_id": built["example_id"], "long_answer": best, "short_answers": [], **scores}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    options = parser.parse_args()
    records = [json.loads(line) for line in read_lines(options.data)]
    random.Random(0).shuffle(records)
    splits = {"dev": pages(records[: len(records) // 5]), "train": pages(records[len(records) // 5 :])}
    options.output.mkdir(parents=True, exist_ok=True)
    for name, built in splits.items():
        (options.output / f"{name}.jsonl").write_text("".join(json.dumps(one) + "\n" for one in built))
    (options.output / "baseline.json").write_text(
        json.dumps({"predictions": list(map(most_shared_words, splits["dev"]))})
    )


if __name__ == "__main__":
    main()
