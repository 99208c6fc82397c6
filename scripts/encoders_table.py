"""Fills the table of encoders by tasks in docs/results.md: each cell is one `lmjax finetune`, with its time.

    python scripts/encoders_table.py --data=FOLDER [--workdir=runs/scores] [--write]

The workdir must hold the models that `scores.py word2vec cove elmo_tiny fast_tiny` pretrains. Finished cells are kept.
"""

import argparse
import json
import re
import time
from pathlib import Path

from scores import ONE_EVALUATION, TINY, run_python

STEPS = 400
TASKS = {"sst2": ("glue", "accuracy"), "stsb": ("glue", "spearman"), "ner": ("conll2003", "f1")}
ENCODERS = {
    "Bag of words": {"config": "bow"},
    "Skip-gram, frozen": {"model": "skipgram", "freeze": "true"},
    "Skip-gram, tuned": {"model": "skipgram"},
    "`cove`, frozen": {"model": "cove"},
    "`elmo_tiny`, frozen": {"model": "elmo_tiny"},
    "`elmo_tiny`, tuned": {"model": "elmo_tiny", "freeze": "false"},
    "`fast_tiny`, tuned": {"model": "fast_tiny"},
    "BERT-Tiny, frozen": {"model": TINY, "freeze": "true"},
    "BERT-Tiny, tuned": {"model": TINY},
}
PAGE = Path(__file__).parent.parent / "docs" / "results.md"


def score_cell(encoder: str, task: str, options: argparse.Namespace) -> str:
    """Fine-tunes the encoder on the task, unless that is done already, and returns the score with the run's time."""
    data, score_name = TASKS[task]
    workdir = options.workdir / "table" / re.sub(r"\W+", "-", f"{task} {encoder}").strip("-")
    record = workdir / "cell.json"
    if not record.exists():
        flags = ENCODERS[encoder] | ONE_EVALUATION
        flags |= {"task": task, "data": options.data / data, "train.steps": STEPS, "workdir": workdir}
        if "model" in flags and "/" not in flags["model"]:  # A name without a slash is a run in the workdir.
            flags["model"] = options.workdir / flags["model"]
        start = time.perf_counter()
        result = run_python("-m", "lmjax.finetune", flags=flags)
        record.write_text(json.dumps([result[score_name], time.perf_counter() - start]))
    score, seconds = json.loads(record.read_text())
    return f"{score:.1f} ({seconds:.0f} s)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, default=Path("runs/scores"))
    parser.add_argument("--write", action="store_true", help="replace the table in docs/results.md")
    options = parser.parse_args()
    rows = [["Encoder", "FLAGS", *(f"`{task}`" for task in TASKS)], ["---"] * (2 + len(TASKS))]
    for name, flags in ENCODERS.items():
        command_line = " ".join(f"--{flag}={value}" for flag, value in flags.items())
        rows.append([name, f"`{command_line}`", *(score_cell(name, task, options) for task in TASKS)])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    print(table, end="")
    if options.write:
        PAGE.write_text(re.sub(r"^\| Encoder \| FLAGS .*\n(\|.*\n)*", lambda _: table, PAGE.read_text(), flags=re.M))


if __name__ == "__main__":
    main()
