"""Sets `finetune --task=classify` beside logistic regression on the same model's frozen vectors, at several sizes.

    python scripts/beside_probe.py --data=FOLDER [SET ...] [--rows 2 8 32] [--samples=3]

Both learn from the same random rows of each label, and are scored on the set's dev rows. docs/results.md lists what
the folder holds. It needs scikit-learn.
"""

import argparse
import gzip
import json
import random
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from sklearn.linear_model import LogisticRegression

import lmjax
from lmjax.data.tables.reader import read_table
from lmjax.data.tables.writers import write_table

Rows = list[tuple[str, str]]
"""Texts, each with its label."""

PROBE_C = 100  # On vectors of length 1, scikit-learn's default of 1 is far too strong a penalty.


def read_rows(path: Path, text: str, label: str) -> Rows:
    return [(row.cells[0], row.cells[1]) for row in read_table(path, [text, label])]


def banking77(data: Path) -> tuple[Rows, Rows]:
    train, dev = (read_rows(data / f"banking77/{split}.csv.gz", "text", "label") for split in ("train", "dev"))
    return train, dev


def sst2(data: Path) -> tuple[Rows, Rows]:
    train, dev = (read_rows(data / f"glue/SST-2/{split}.tsv.gz", "sentence", "label") for split in ("train", "dev"))
    return train, dev


def squad_topics(data: Path) -> tuple[Rows, Rows]:
    """Labels SQuAD's questions with their articles' titles. Like intents, they are short queries in many classes."""
    rows = []
    for article in read_json(data / "squad/dev-v1.1.json.gz")["data"]:
        for paragraph in article["paragraphs"]:
            rows += [(question["question"], article["title"]) for question in paragraph["qas"]]
    rows = sorted(set(rows))
    random.Random(0).shuffle(rows)
    return rows[1500:], rows[:1500]


SETS: dict[str, Callable[[Path], tuple[Rows, Rows]]] = {
    "banking77": banking77,
    "sst2": sst2,
    "squad_topics": squad_topics,
}


def read_json(path: Path) -> dict:
    return json.loads(gzip.decompress(path.read_bytes()))


def sample_of_each_label(rows: Rows, size: int, seed: int) -> Rows:
    """Returns so many rows of each label, or all of a label that has fewer."""
    rows_by_label = defaultdict(list)
    for text, label in rows:
        rows_by_label[label].append((text, label))
    rng = random.Random(seed)
    sample = []
    for of_label in rows_by_label.values():
        sample += rng.sample(of_label, min(size, len(of_label)))
    return sample


def finetuned_accuracy(model: str, train: Rows, dev: Rows, seed: int) -> float:
    """Trains with the default settings. The dev split spares the folds, and only calibrates, which changes no label."""
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data")
        data.mkdir()
        write_table(data / "train.csv", "csv", ["text", "label"], train)
        write_table(data / "dev.csv", "csv", ["text", "label"], dev)
        settings = lmjax.TrainConfig(seed=seed, eval_every=10**6)
        config = lmjax.FinetuneConfig(model=model, task="classify", data=data, train=settings, workdir=f"{folder}/run")
        return lmjax.run(config)["accuracy"]


def compare(name: str, options: argparse.Namespace) -> None:
    """Prints a row of the table for each size."""
    pool, dev = SETS[name](options.data)
    encoder = lmjax.load(options.model)
    dev_texts, dev_labels = zip(*dev, strict=True)
    dev_vectors = encoder.embed(dev_texts)
    for size in options.rows:
        probed = []
        finetuned = []
        for seed in range(options.samples):
            train = sample_of_each_label(pool, size, seed)
            texts, labels = zip(*train, strict=True)
            probe = LogisticRegression(C=PROBE_C, max_iter=1000).fit(encoder.embed(texts), labels)
            probed.append(100 * probe.score(dev_vectors, dev_labels))
            finetuned.append(finetuned_accuracy(options.model, train, dev, seed))
        gains = ", ".join(f"{ours - theirs:+.1f}" for ours, theirs in zip(finetuned, probed, strict=True))
        means = f"{statistics.fmean(probed):.1f} | {statistics.fmean(finetuned):.1f}"
        print(f"| {name} | {size} | {means} | {gains} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", metavar="SET", default=list(SETS), help=f"by default {', '.join(SETS)}")
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rows", type=int, nargs="+", default=[2, 8, 32], help="the rows of each label")
    parser.add_argument("--samples", type=int, default=3, help="the draws of rows at each size")
    options = parser.parse_args()
    if unknown := set(options.sets) - set(SETS):
        parser.error(f"there is no set {unknown.pop()}")
    print("| Set | Rows a label | Probe | Fine-tuned | Each sample's gain |\n|---|---|---|---|---|", flush=True)
    for name in options.sets:
        compare(name, options)


if __name__ == "__main__":
    main()
