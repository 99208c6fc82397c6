"""word2vec's speed: lmjax's kernel against gensim's `corpus_file` mode, with the same text, settings and threads.

    python scripts/benchmark_vectors.py --data=FOLDER [--epochs=1] [--threads=2]

They train in turn on the folder's `wikipedia`. Each is timed over training alone, from text that is already split into
words, and words are counted before subsampling. Both get the same memory settings. Needs the `dev` extra.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lmjax.data.corpus import read_documents
from lmjax.data.files import find_files


def gensim_speed(text: Path, kind: str, options: argparse.Namespace) -> float:
    from gensim.models import Word2Vec

    settings = {"vector_size": 100, "window": 5, "negative": 5, "min_count": 5, "sample": 1e-3}
    model = Word2Vec(sg=kind == "skipgram", workers=options.threads, **settings)
    model.build_vocab(corpus_file=str(text))
    start = time.perf_counter()
    _, words = model.train(corpus_file=str(text), total_words=model.corpus_total_words, epochs=options.epochs)
    return words / (time.perf_counter() - start)


def lmjax_speed(text: Path, kind: str, options: argparse.Namespace) -> float:
    """It leaves out the words that are too rare for a vector, which gensim counts."""
    with tempfile.TemporaryDirectory() as workdir:
        flags = {"config": kind, "data.train": text, "data.cache": text.parent, "objective.backend": "kernel"}
        flags |= {"train.epochs": options.epochs, "train.threads": options.threads, "workdir": workdir}
        command = [sys.executable, "-m", "lmjax.pretrain", *(f"--{name}={value}" for name, value in flags.items())]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["tokens_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    if "GLIBC_TUNABLES" not in os.environ:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"})

    with tempfile.TemporaryDirectory() as folder:
        text, paragraphs = (
            Path(folder, "words.txt"),
            read_documents(find_files(str(options.data / "wikipedia"), "--data")),
        )
        with text.open("w", encoding="utf-8") as file:
            file.writelines(" ".join(re.findall(r"\w+", paragraph.lower())) + "\n" for _, paragraph in paragraphs)
        for kind in ("cbow", "skipgram"):
            turns = [
                [speed(text, kind, options) for speed in (lmjax_speed, gensim_speed)] for _ in range(options.turns)
            ]
            ours, theirs = ([round(speed) for speed in sorted(side)] for side in zip(*turns, strict=True))
            ratio = round(statistics.median(ours) / statistics.median(theirs), 2)
            print(json.dumps({"model": kind, "ratio": ratio, "lmjax": ours, "gensim": theirs}), flush=True)


if __name__ == "__main__":
    main()
