"""word2vec's kernel against gensim's `corpus_file` mode: an epoch of the same words, settings and threads.

Each is timed over training alone, and words are counted before subsampling.
"""

import argparse
import json
import re
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.turns import Turn, command, contest
from lmjax.data.corpus.documents import read_documents
from lmjax.data.files import find_files
from lmjax.io.workers import core_count


def write_words(corpus: str, folder: Path) -> Path:
    paragraphs = read_documents(find_files(corpus, "data"))
    with (text := folder / "words.txt").open("w", encoding="utf-8") as file:
        file.writelines(" ".join(re.findall(r"\w+", paragraph.lower())) + "\n" for _, paragraph in paragraphs)
    return text


def gensim_model(text: Path, kind: str) -> Any:
    from gensim.models import Word2Vec

    settings = {"vector_size": 100, "window": 5, "negative": 5, "min_count": 5, "sample": 1e-3}
    model = Word2Vec(sg=kind == "skipgram", workers=core_count(), **settings)
    model.build_vocab(corpus_file=str(text))
    return model


def theirs(text: Path, kind: str) -> Turn:
    def turn() -> dict[str, float]:
        model = gensim_model(text, kind)
        start = time.perf_counter()
        _, words = model.train(corpus_file=str(text), total_words=model.corpus_total_words, epochs=1)
        return {"amount": words, "seconds": time.perf_counter() - start}

    return turn


def ours(text: Path, kind: str) -> Turn:
    """It leaves out the words that are too rare for a vector, which gensim counts."""

    def turn() -> dict[str, float]:
        with tempfile.TemporaryDirectory() as workdir:
            flags = {"config": kind, "data.train": text, "data.cache": text.parent, "objective.backend": "kernel"}
            flags |= {"train.epochs": 1, "workdir": workdir}
            result, figures = command("-m", "lmjax.pretrain", *(f"--{name}={value}" for name, value in flags.items()))
        return figures | {"amount": json.loads(result)["tokens_per_second"], "seconds": 1.0}

    return turn


def word2vec(kind: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        text = write_words(str(Path(options.data, "wikipedia")), Path(folder))
        return contest({"lmjax": partial(ours, text, kind), "gensim": partial(theirs, text, kind)}, options.turns, 0)
