"""Measures how the time and memory of reading and splitting a task's data grow with ten times the examples.

    python scripts/reading.py --data=FOLDER [FORMAT ...]

Each public set is written in the format once, and ten times over with a number that makes each copy's texts new. A
process of its own then reads it as `finetune` does. Memory is what that adds to the process's peak. Linux only.
"""

import argparse
import json
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lmjax.data.reading import ReadingContext
from lmjax.data.tables.writers import write_table
from lmjax.finetuning.config import TaskData
from lmjax.finetuning.splits import read_splits
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.catalog import TASKS

SOURCES = {
    "sst2": "glue/SST-2/train.tsv.gz",
    "ner": "conll2003/eng.train.gz",
    "squad": "squad/train-v1.1.part.json.gz",
}


def read_copies(data: Path, task: str, count: int) -> Iterator[tuple[int, Any]]:
    """Yields a task's public examples `count` times over, each after the number of its copy."""
    examples = list(TASKS[task].read(data / SOURCES[task], ReadOptions(), ReadingContext()))
    return ((copy, example) for copy in range(count) for example in examples)


def write_texts(path: Path, data: Path, count: int) -> None:
    rows = ((f"{example.texts[0]} {copy}", example.label) for copy, example in read_copies(data, "sst2", count))
    if path.suffix == ".txt":
        path.write_text("".join(f"__label__{label} {text}\n" for text, label in rows))
    else:
        write_table(path, path.suffix[1:], ["text", "label"], rows)


def write_tags(path: Path, data: Path, count: int) -> None:
    sentences = [
        [*zip(example.words.strings, example.tags, strict=True), (str(copy), "O")]
        for copy, example in read_copies(data, "ner", count)
    ]
    if path.suffix == ".conll":
        path.write_text("\n".join("".join(f"{word}\t{tag}\n" for word, tag in sentence) for sentence in sentences))
    else:
        rows = ((number, *pair) for number, sentence in enumerate(sentences) for pair in sentence)
        write_table(path, "csv", ["sentence_id", "word", "tag"], rows)


def write_spans(path: Path, data: Path, count: int) -> None:
    rows = ((f"{x.words.text} {copy}", x.character_entities()) for copy, x in read_copies(data, "ner", count))
    write_table(path, "jsonl", ["text", "entities"], rows)


def write_questions(path: Path, data: Path, count: int) -> None:
    paragraphs = [
        {"context": f"{x.context} {copy}", "qas": [{"question": x.question, "answers": [{"text": x.answers[0]}]}]}
        for copy, x in read_copies(data, "squad", count)
    ]
    path.write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))


FORMATS: dict[str, tuple[str, str, Callable[[Path, Path, int], None]]] = {
    "csv": ("classify", ".csv", write_texts),
    "jsonl": ("classify", ".jsonl", write_texts),
    "xlsx": ("classify", ".xlsx", write_texts),
    "parquet": ("classify", ".parquet", write_texts),
    "fasttext": ("classify", ".txt", write_texts),
    "conll": ("ner", ".conll", write_tags),
    "word_table": ("ner", ".csv", write_tags),
    "spans": ("ner", ".jsonl", write_spans),
    "squad": ("squad", ".json", write_questions),
}


def read_memory_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(task: str, path: Path) -> tuple[float, float]:
    """Returns the seconds that reading a file takes, and the megabytes that it adds to the peak."""
    before = read_memory_mb("VmRSS")
    start = time.perf_counter()
    read_splits(TaskData(task=task, data=str(path)))
    return time.perf_counter() - start, read_memory_mb("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("formats", nargs="*", default=list(FORMATS), help=", ".join(FORMATS))
    options = parser.parse_args()
    for name in options.formats:
        task, suffix, write = FORMATS[name]
        figures = []
        for count in (1, 10):
            with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1) as pool:
                path = Path(folder, f"examples{suffix}")
                write(path, options.data, count)
                figures.append(pool.apply(measure, (task, path)))
        seconds, memory = zip(*figures, strict=True)
        ratios = {"time": round(seconds[1] / seconds[0], 1), "memory": round(memory[1] / memory[0], 1)}
        sizes = {"seconds": [round(x, 1) for x in seconds], "megabytes": [round(x) for x in memory]}
        print(json.dumps({"format": name, **ratios, **sizes}), flush=True)


if __name__ == "__main__":
    main()
