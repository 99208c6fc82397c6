"""Reproduces the scores of distillation in docs/results.md, and prints them as rows of a table.

    python scripts/distill_scores.py --data=FOLDER [banking77] [ner] [static]

docs/results.md lists what the folder holds. Each student is chosen on a dev split, and scored here on the test split.
It is then timed beside its teacher's fastest peer, which needs the extras `dev` and `benchmark`. Finished runs are not
repeated, and interrupted ones go on.
"""

import argparse
import os
import random
import shutil
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

from benchmarks.students import beside_teacher
from scores import MINILM, MPNET, run_python

from lmjax.data.files import find_files
from lmjax.data.tables.reader import read_table
from lmjax.data.text_files import read_lines
from lmjax.finetuning.duplicates import hash_texts
from lmjax.tokenizers.words import split_sentences

TAGGER = "dslim/bert-base-NER"
GROUPS = ("banking77", "ner", "static")


class DistillScores:
    """The runs behind the table. Each of `GROUPS` is a method."""

    def __init__(self, data: Path, workdir: Path) -> None:
        self._data = data
        self._workdir = workdir

    def banking77(self) -> None:
        """The teacher is fine-tuned on ten examples of each class. The student reads the training split's texts."""
        dev = self._file("banking77/dev.csv")
        folder = self._workdir / "shots10"
        folder.mkdir(parents=True, exist_ok=True)
        shots = self._file("banking77/shots10.csv")
        shutil.copy(shots, folder / shots.name.replace("shots10", "train"))
        shutil.copy(dev, folder)
        flags = {"model": MPNET, "task": "classify", "data": folder, "train.seed": 1}
        teacher = run_python("-m", "lmjax", "finetune", flags=flags | {"workdir": self._workdir / "banking77-teacher"})

        flags = {"student": MINILM, "data": self._file("banking77/train.csv"), "eval_data": dev, "train.minutes": 20}
        flags["max_loss"] = 0.5  # The aim is one point on `test`, and the half of `dev` that chooses is noisy.
        texts = [row.cells[0] for row in read_table(dev, ["text"])]
        test_flags = {"data": self._file("banking77/test.csv")}
        self._distill("banking77", teacher["model"], flags, test_flags, "accuracy", texts)

    def ner(self) -> None:
        """The student trains on CoNLL's training text, and on some thousands of Wikipedia's sentences."""
        folder = self._workdir / "ner-texts"
        write_lines(
            folder / "news.conll", (line.rstrip("\n") for line in read_lines(self._file("conll2003/eng.train")))
        )
        write_lines(folder / "wikipedia.txt", self._wikipedia_sentences(8_000))
        dev = self._file("conll2003/eng.testa")
        flags = {"student": MINILM, "data": folder, "eval_data": dev, "train.minutes": 45}
        flags["max_loss"] = 1  # The aim is two points on `eng.testb`, whose names are newer than those of `eng.testa`.
        rows = (line.split() for line in read_lines(dev) if not line.startswith("-DOCSTART-"))
        texts = [" ".join(row[0] for row in sentence) for is_filled, sentence in groupby(rows, bool) if is_filled]
        self._distill("ner", TAGGER, flags, {"data": self._file("conll2003/eng.testb")}, "f1", texts[::2])

    def static(self) -> None:
        """STS-B shares image captions with NLI and Multi30k, so the texts of its test split are not trained on."""
        test = self._file("stsb_test/stsb-en-test.csv")
        test_hashes = {hash_texts([text]) for row in read_table(test, ["1", "2"]) for text in row.cells}
        texts = [
            text for row in read_table(self._file("nli/train.csv"), ["premise", "hypothesis"]) for text in row.cells
        ]
        texts += read_lines(self._file("multi30k/train.en"))
        texts += self._wikipedia_sentences(150_000)
        path = self._workdir / "static-texts.txt"
        write_lines(path, (" ".join(text.split()) for text in texts if hash_texts([text]) not in test_hashes))
        dev = self._file("glue/STS-B/dev.tsv")
        flags = {"student": "static", "data": path, "eval_data": dev, "max_loss": 8, "train.minutes": 8}
        timed_texts = [text for row in read_table(dev, ["sentence1", "sentence2"]) for text in row.cells]
        self._distill("static", MINILM, flags, {"task": "sts", "data": test}, "spearman", timed_texts)

    def _distill(
        self, name: str, teacher: str, flags: dict[str, Any], test_flags: dict[str, Any], score: str, texts: list[str]
    ) -> None:
        """Prints the row of one student. A transformer is scored and timed as int8, and a static table as it is."""
        result = run_python("-m", "lmjax", "distill", flags=flags | {"model": teacher, "workdir": self._workdir / name})
        student = result["model"]
        if result["student"] != "static table":
            export = {"model": student, "format": "onnx", "output": self._workdir / f"{name}-int8"}
            student = run_python("-m", "lmjax", "export", "--int8", "--overwrite", flags=export)["output"]

        cells = [name, result["student"], f"{result['minutes']:.1f}"]
        for model in (teacher, student):
            scores = run_python("-m", "lmjax", "evaluate", flags=test_flags | {"model": model})
            cells.append(f"{score} {scores[score]:.2f}")
        ours, best_peer, *_ = beside_teacher(student, teacher, texts)
        cells.append(f"{ours['speed'] / best_peer['speed']:.1f}x")
        cells.append(f"{ours['speed']:,.0f}, to {best_peer['speed']:,.1f} in {best_peer['name']}")
        print(f"| {' | '.join(cells)} |", flush=True)

    def _wikipedia_sentences(self, count: int) -> list[str]:
        sentences = []
        for path in find_files(str(self._data / "wikipedia"), "data"):
            for line in read_lines(path):
                if not line.startswith("<"):
                    sentences += [text.strip() for text in split_sentences(line) if 30 < len(text) < 200]
        return random.Random(0).sample(sentences, min(count, len(sentences)))

    def _file(self, name: str) -> Path:
        """Returns the data folder's file of this name, which may be compressed."""
        (path,) = find_files(f"{self._data / name}*", "data")
        return path


def write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", help=f"some of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, default=Path("runs/distill_scores"))
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()}")
    os.environ.update(JAX_PLATFORMS="cpu", ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
    scores = DistillScores(arguments.data, arguments.workdir)
    print("| Group | Student | Minutes | Teacher on test | Student on test | Speed-up | Texts a second |")
    print("|---" * 7 + "|")
    for group in arguments.groups or GROUPS:
        getattr(scores, group)()


if __name__ == "__main__":
    main()
