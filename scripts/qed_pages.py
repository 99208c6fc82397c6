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

NUM_DISTRACTORS = 3


def build_page(record: dict[str, Any], distractors: list[str], rng: random.Random) -> dict[str, Any]:
    """Returns a page of the question's own paragraph and the distractors, in random order."""
    gold = record["paragraph_text"]
    tokens: list[str] = []
    candidates = []
    for paragraph in rng.sample([gold, *distractors], len(distractors) + 1):
        start = len(tokens)
        tokens += ["<P>", *paragraph.split(" "), "</P>"]
        candidates.append({"start_token": start, "end_token": len(tokens), "top_level": True})
        if paragraph == gold:
            long_answer = candidates[-1]

    def token_at(character: int) -> int:
        return long_answer["start_token"] + 1 + gold[:character].count(" ")

    first_annotation = next(iter(record["original_nq_answers"]), [])
    short_answers = [
        {"start_token": token_at(span["start"]), "end_token": token_at(span["end"]) + 1} for span in first_annotation
    ]
    return {
        "example_id": record["example_id"],
        "question_text": record["question_text"],
        "document_text": " ".join(tokens),
        "long_answer_candidates": candidates,
        "annotations": [{"long_answer": long_answer, "short_answers": short_answers, "yes_no_answer": "NONE"}],
    }


def build_pages(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns a page for each of one split's questions."""
    titles = {record["paragraph_text"]: record["title_text"] for record in records}
    paragraphs = list(titles)
    vectorizer = TfidfVectorizer()
    paragraph_vectors = vectorizer.fit_transform(paragraphs)
    question_vectors = vectorizer.transform([record["question_text"] for record in records])
    all_similarities = (question_vectors @ paragraph_vectors.T).toarray()
    rng = random.Random(0)
    pages = []
    for record, similarities in zip(records, all_similarities, strict=True):
        ranked = (paragraphs[index] for index in np.argsort(-similarities, kind="stable"))
        # A paragraph of the same article may hold the answer too.
        others = [text for text in ranked if text != record["paragraph_text"] and titles[text] != record["title_text"]]
        pages.append(build_page(record, others[:NUM_DISTRACTORS], rng))
    return pages


def predict_by_shared_words(page: dict[str, Any]) -> dict[str, Any]:
    """Returns the baseline's prediction: the paragraph that shares most words with the question."""
    tokens = page["document_text"].lower().split(" ")
    question_words = set(re.findall(r"\w+", page["question_text"].lower()))

    def count_shared_words(candidate: dict[str, int]) -> int:
        text = " ".join(tokens[candidate["start_token"] : candidate["end_token"]])
        return len(question_words & set(re.findall(r"\w+", text)))

    best = max(page["long_answer_candidates"], key=count_shared_words)
    scores = {"long_answer_score": count_shared_words(best), "short_answers_score": 0}
    return {"example_id": page["example_id"], "long_answer": best, "short_answers": [], **scores}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    options = parser.parse_args()
    records = [json.loads(line) for line in read_lines(options.data)]
    random.Random(0).shuffle(records)
    num_dev = len(records) // 5
    splits = {"dev": build_pages(records[:num_dev]), "train": build_pages(records[num_dev:])}
    options.output.mkdir(parents=True, exist_ok=True)
    for name, pages in splits.items():
        (options.output / f"{name}.jsonl").write_text("".join(json.dumps(page) + "\n" for page in pages))
    predictions = [predict_by_shared_words(page) for page in splits["dev"]]
    (options.output / "baseline.json").write_text(json.dumps({"predictions": predictions}))


if __name__ == "__main__":
    main()
