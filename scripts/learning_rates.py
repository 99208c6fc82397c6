"""Compares the rule's learning rates with multiples of them, at several widths, depths and batches.

    python scripts/learning_rates.py --data=FOLDER [SHAPE ...] [--steps=600]

Each run pretrains the fast recipe on Wikipedia, with Muon's and AdamW's rates multiplied alike. The search goes outward
from the rule's rates, in factors of two, until the held-out loss rises on both sides. docs/results.md lists what the
folder holds. Finished runs are not repeated.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import lmjax
from lmjax.pretraining.learning_rates import rates_by_rule

ROW_LENGTH = 64
HEAD_SIZE = 32


class Shape(NamedTuple):
    layers: int
    width: int
    batch_tokens: int


SHAPES = {
    "narrow": Shape(layers=2, width=64, batch_tokens=2048),
    "middle": Shape(layers=2, width=128, batch_tokens=2048),
    "wide": Shape(layers=2, width=256, batch_tokens=2048),
    "deep": Shape(layers=8, width=64, batch_tokens=2048),
    "large_batch": Shape(layers=2, width=64, batch_tokens=8192),
}


def make_config(shape: Shape, data: Path, steps: int) -> lmjax.PretrainConfig:
    """Returns the fast recipe at this shape. Its vocabulary is small, so that most of the work is in the blocks."""
    changes = {
        "data.train": data / "wikipedia/A[AB]/*",
        "data.eval": data / "wikipedia/AC/wiki_00*",
        "data.length": ROW_LENGTH,
        "tokenizer.vocab_size": 4096,
        "model.layers": shape.layers,
        "model.width": shape.width,
        "model.heads": shape.width // HEAD_SIZE,
        "model.feed_forward": shape.width * 5 // 2,
        "train.batch_size": shape.batch_tokens // ROW_LENGTH,
        "train.steps": steps,
        "train.eval_every": steps,
    }
    return lmjax.preset("fast_tiny", changes)


def search_multiples(loss_at: Callable[[float], float]) -> dict[float, float]:
    """Returns the loss at each multiple that was tried. Both neighbours of the best one are among them."""
    losses = {1.0: loss_at(1.0)}
    while True:
        best = min(losses, key=losses.__getitem__)
        untried = [multiple for multiple in (best / 2, best * 2) if multiple not in losses]
        if not untried:
            return losses
        for multiple in untried:
            losses[multiple] = loss_at(multiple)


def print_row(shape: Shape, data: Path, steps: int, workdir: Path) -> None:
    config = make_config(shape, data, steps)
    rates = rates_by_rule(config.model, shape.batch_tokens)

    def loss_at(multiple: float) -> float:
        changes = {f"train.{name}": multiple * rate for name, rate in rates.items()}
        name = "-".join(f"{value:g}" for value in (*shape, steps, *changes.values()))
        return lmjax.run(lmjax.override(config, changes | {"workdir": workdir / name}))["eval_loss"]

    losses = search_multiples(loss_at)
    cells = ", ".join(f"{multiple:g}x {loss:.3f}" for multiple, loss in sorted(losses.items()))
    muon_rate = rates["muon_learning_rate"]
    print(f"| {shape.layers} × {shape.width} | {shape.batch_tokens:,} | {muon_rate:.2g} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=f"of {', '.join(SHAPES)}; by default all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--workdir", type=Path, default=Path("runs/learning_rates"))
    options = parser.parse_args()
    unknown = set(options.shapes) - set(SHAPES)
    if unknown:
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(SHAPES)}")
    print("| Layers × width | Tokens a step | Muon's rate | `eval_loss` by multiple |\n|---|---|---|---|", flush=True)
    for name in options.shapes:
        print_row(SHAPES[name], options.data, options.steps, options.workdir)


if __name__ == "__main__":
    main()
