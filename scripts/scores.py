"""Reproduces the scores in docs/results.md, with default settings, and prints them as a table.

    python scripts/scores.py --data=FOLDER [fast_tiny] [bert_tiny] [bert_base]

The folder holds `glue/` and `wikipedia/`. Finished runs are not repeated, and interrupted ones go on.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

# Each group's model (None: pretrained here) and tasks.
GROUPS = {
    "fast_tiny": (None, ("sst2", "stsb", "mrpc")),
    "bert_tiny": ("google/bert_uncased_L-2_H-128_A-2", ("sst2", "mrpc", "stsb", "rte")),
    "bert_base": ("google-bert/bert-base-uncased", ("mrpc",)),
}


def lmjax(command: str, flags: dict[str, Any]) -> dict[str, Any]:
    arguments = [sys.executable, "-m", "lmjax", command, *(f"--{name}={value}" for name, value in flags.items())]
    finished = subprocess.run(arguments, stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        sys.exit(finished.returncode)
    return json.loads(finished.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", default=list(GROUPS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="fine-tuning seeds")
    parser.add_argument("--workdir", type=Path, default=Path("runs/scores"))
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(GROUPS)}")

    print("| Model | Task | Metric | Score for each seed |\n|---|---|---|---|", flush=True)
    for group in options.groups:
        model, tasks = GROUPS[group]
        if model is None:
            model, text = str(options.workdir / group), options.data / "wikipedia"
            corpus = {"data.train": text / "A[AB]" / "*", "data.eval": text / "AC" / "wiki_00*"}
            loss = lmjax("pretrain", {"config": group, **corpus, "workdir": model})["eval_loss"]
            print(f"| {group} | masked LM | eval_loss | {loss:.2f} |", flush=True)
        for task in tasks:
            metric, scores = "spearman" if task == "stsb" else "accuracy", []
            for seed in options.seeds:
                flags = {"model": model, "task": task, "data": options.data / "glue", "train.seed": seed}
                scores.append(
                    lmjax("finetune", flags | {"workdir": options.workdir / f"{group}-{task}-{seed}"})[metric]
                )
            print(f"| {group} | {task} | {metric} | {', '.join(f'{score:.1f}' for score in scores)} |", flush=True)


if __name__ == "__main__":
    main()
