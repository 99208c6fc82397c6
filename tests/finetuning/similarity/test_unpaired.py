import random

import bm25s
import numpy as np
import Stemmer
from scipy.special import softmax

from lmjax.finetuning.similarity.run import load_and_plan_similarity
from lmjax.finetuning.similarity.unpaired import make_unpaired_examples
from tests.finetuning.similarity.support import config_for
from tests.support import TOPICS, write_records


def examples_for(embedder, folder, documents, changes):
    """Returns the documents that are not held out, and the examples that are made of them."""
    data = write_records(folder / "documents.jsonl", [{"text": text} for text in documents])
    _, splits, plan = load_and_plan_similarity(config_for(embedder, data, {"unpaired": True} | changes))
    return splits.train.documents, make_unpaired_examples(plan, splits.train, retriever=None, teacher=None)


def test_similar_passages_share_a_cluster_and_half_of_a_target_is_bm25s(embedder, tmp_path):
    rng = random.Random(0)
    documents = [
        " ".join(f"{word} n{topic}{number}" for word in rng.choices(words, k=20))
        for topic, words in TOPICS.items()
        for number in range(18)
    ]
    trained, training = examples_for(embedder, tmp_path, documents, {})
    assert sorted(text for example in training.examples for text in example.documents) == sorted(trained)
    first = training.examples[0]
    assert len({text.split()[1].rstrip("0123456789") for text in first.documents}) == 1

    options = {"stemmer": Stemmer.Stemmer("english"), "return_ids": False, "show_progress": False}
    reference = bm25s.BM25()
    reference.index(bm25s.tokenize(trained, **options), show_progress=False)
    columns = [trained.index(text) for text in first.documents]
    for query, targets in zip(first.queries, first.targets, strict=True):
        scores = reference.get_scores(bm25s.tokenize(query, **options)[0])[columns]
        is_source = [f" {query} " in f" {text} " for text in first.documents]
        np.testing.assert_allclose(targets, (softmax(0.6 * scores) + is_source) / 2, atol=1e-5)


def test_a_long_document_gives_more_passages_only_once_each_document_has_given_one(embedder, tmp_path):
    lengths = [2000] * 5 + [30] * 15
    documents = [" ".join(f"d{number}w{word}" for word in range(length)) for number, length in enumerate(lengths)]
    trained, training = examples_for(embedder, tmp_path, documents, {"max_documents": 24, "train.epochs": 2})
    first_epoch, second_epoch = training.examples[:3], training.examples[3:]
    passages = [text for example in first_epoch for text in example.documents]
    assert len(set(passages)) == 24
    assert {text.split("w")[0] for text in passages} == {text.split("w")[0] for text in trained}
    assert [example.documents for example in first_epoch] == [example.documents for example in second_epoch]
    assert first_epoch[0].queries != second_epoch[0].queries
