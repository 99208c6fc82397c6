"""Measures how well `lmjax audit` finds labels that were changed at random, on Banking77's training set.

    python scripts/audit_noise.py --data=DATA

DATA is a folder that holds banking77/train.csv.gz, with the columns text and label.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np

import lmjax
from lmjax.data.tables.reader import read_table
from lmjax.data.tables.writers import write_table

CHANGED_SHARE = 0.05
REVIEWED_SHARE = 0.08


def change_labels(labels: list[str], seed: int) -> list[str]:
    """Returns the labels, with a share of them replaced by any of the others."""
    rng = np.random.default_rng(seed)
    names = sorted(set(labels))
    noisy_labels = list(labels)
    for index in rng.choice(len(labels), round(CHANGED_SHARE * len(labels)), replace=False):
        noisy_labels[index] = str(rng.choice([name for name in names if name != labels[index]]))
    return noisy_labels


def measure(table: Path, model: str, seed: int) -> dict[str, float]:
    """Audits a copy of the table with changed labels, and returns how many of them were found and set right."""
    rows = [row.cells for row in read_table(table, ["text", "label"])]
    noisy_labels = change_labels([label for _, label in rows], seed)
    noisy_rows = [[text, noisy, original] for (text, original), noisy in zip(rows, noisy_labels, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        noisy_table = Path(folder) / "noisy.csv"
        write_table(noisy_table, "csv", ["text", "label", "original"], noisy_rows)
        start = time.perf_counter()
        ranked = list(lmjax.run(lmjax.AuditConfig(model=model, data=str(noisy_table))))
        seconds = time.perf_counter() - start

    changed = [row for row in ranked if row["label"] != row["original"]]
    reviewed = ranked[: round(REVIEWED_SHARE * len(ranked))]
    return {
        "examples": len(ranked),
        "changed": len(changed),
        "found": 100 * sum(row["label"] != row["original"] for row in reviewed) / len(changed),
        "original_suggested": 100 * sum(row["suggestion"] == row["original"] for row in changed) / len(changed),
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--seed", type=int, default=0, help="chooses the labels that are changed")
    arguments = parser.parse_args()
    print(json.dumps(measure(arguments.data / "banking77" / "train.csv.gz", arguments.model, arguments.seed)))


if __name__ == "__main__":
    main()
