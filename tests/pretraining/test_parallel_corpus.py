"""From parallel text to packed rows: each pair stays together, and what is left out is counted."""

import random
import tracemalloc

import numpy as np
import pytest

from lmjax import ParallelDataConfig, UserError
from lmjax.pretraining import parallel_corpus
from lmjax.pretraining.parallel_corpus import PairTokenizers, ParallelCorpus
from lmjax.tokenizers.special_tokens import Template
from tests.support import numbered_tokenizer


def tokenize(folder, pairs, held_out=None, **settings):
    for split, split_pairs in {"train": pairs, "eval": held_out}.items():
        for side, field in enumerate([split, f"{split}_target"] if split_pairs else []):
            (folder / field).write_text("".join(f"{pair[side]}\n" for pair in split_pairs))
            settings[field] = (str(folder / field),)
    tokenizer = numbered_tokenizer(folder, 100).with_template(Template(opening=0, closing=1))
    corpus = ParallelCorpus(ParallelDataConfig(length=16, cache=str(folder / "cache"), **settings))
    return corpus.tokenize(PairTokenizers(tokenizer, tokenizer))


def texts_of(sides):
    """Returns the pairs in some rows, each as its two texts."""
    pairs = []
    for row in range(len(sides[0].ids)):
        for segment in range(1, sides[0].segments[row].max() + 1):
            texts = []
            for side in sides:
                in_segment = side.segments[row] == segment
                *ids, end = side.ids[row, in_segment]
                assert end == 3 and side.positions[row, in_segment].tolist() == list(range(len(ids) + 1))
                texts.append(" ".join(f"w{token}" for token in ids))
            pairs.append(tuple(texts))
    return pairs


def random_pairs(seed, count, lengths):
    rng = random.Random(seed)
    texts = (" ".join(f"w{rng.randrange(5, 100)}" for _ in range(rng.choice(lengths))) for _ in range(2 * count))
    return list(zip(texts, texts, strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_each_epoch_has_every_usable_pair_once_and_the_others_are_counted(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(parallel_corpus, "_PAIRS_PER_BLOCK", 50)
    pairs = random_pairs(seed, 300, lengths=[0, 1, 2, 3, 5, 9, 15, 16])
    complete = [pair for pair in pairs if all(pair)]
    usable = [pair for pair in complete if all(len(text.split()) < 16 for text in pair)]
    found = tokenize(tmp_path, pairs, held_out=[("w5 w6 w7 w8", "w9")])

    assert found.report["left_out"] == {"empty_text": 300 - len(complete), "too_long": len(complete) - len(usable)}
    assert found.report["train_examples"] == len(usable)
    num_rows = found.train.num_rows
    first, second = (texts_of(found.train.shuffled(np.arange(num_rows) + start, seed)) for start in (0, num_rows))
    assert sorted(first) == sorted(second) == sorted(usable) and first != second


def test_a_held_out_source_is_not_trained_on_in_any_spelling(tmp_path):
    pairs = random_pairs(0, 200, lengths=[4, 6])
    found = tokenize(tmp_path, [*pairs, *((source.upper(), "w5") for source, _ in pairs)])
    held_out_sources = {pair.source.lower() for pair in found.held_out_pairs}
    trained = texts_of(found.train.take(np.arange(found.train.num_rows)))
    assert len(found.held_out_pairs) == 8 and len(trained) == 400 - 8
    assert held_out_sources.isdisjoint(source for source, _ in trained)


def test_evaluation_pairs_that_are_trained_on_are_reported(tmp_path, caplog):
    pairs = random_pairs(0, 30, lengths=[5])
    assert tokenize(tmp_path, pairs[:20], held_out=pairs[18:22]).report["eval_overlap"] == 50
    assert "50% of the held-out sources" in caplog.text


@pytest.mark.parametrize(
    ("pairs", "message"),
    [([("w5", ""), ("", "w6")], "no pair with both"), ([("w5", "w6")], "too few"), ([("w5 " * 20, "w6")], "too long")],
)
def test_a_corpus_without_a_usable_pair_is_refused(tmp_path, pairs, message):
    with pytest.raises(UserError, match=message):
        tokenize(tmp_path, pairs, held_out=[("w7", "w8")] if message == "too long" else None)


def test_memory_does_not_grow_with_the_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel_corpus, "_PAIRS_PER_BLOCK", 100)
    held = []
    pack_pairs = parallel_corpus.pack_pairs

    def pack_and_measure(*arguments):
        held.append(tracemalloc.get_traced_memory()[0])
        return pack_pairs(*arguments)

    monkeypatch.setattr(parallel_corpus, "pack_pairs", pack_and_measure)
    pairs = random_pairs(0, 2000, lengths=[0, 8])
    tracemalloc.start()
    try:
        tokenize(tmp_path, pairs * 2, eval_rows=4)
    finally:
        tracemalloc.stop()
    assert len(held) > 9 and held[-3] - held[2] < 30_000  # The texts of the blocks between take over 100,000 bytes.
