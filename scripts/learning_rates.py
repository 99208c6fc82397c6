"""Compares the rule's learning rates with multiples of them, at several widths, depths and batches.

    python scripts/learning_rates.py --data=FOLDER [SIZE ...] [--steps=600]

Each run pretrains the fast recipe on Wikipedia, with Muon's and AdamW's rates multiplied by one factor. The search
halves and doubles that factor until both neighbours have a higher held-out loss. docs/results.md lists what the
folder holds. Finished runs are not repeated.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import lmjax
from lmjax.pretraining.learning_rates import scaled_learning_rates

ROW_LENGTH = 64
HEAD_SIZE = 32
FEED_FORWARD_RATIO = 2.5  # as in `fast_tiny`


class Size(NamedTuple):
    layers: int
    width: int
    batch_tokens: int


SIZES = {
    "narrow": Size(layers=2, width=64, batch_tokens=2048),
    "middle": Size(layers=2, width=128, batch_tokens=2048),
    "wide": Size(layers=2, width=256, batch_tokens=2048),
    "deep": Size(layers=8, width=64, batch_tokens=2048),
    "large_batch": Size(layers=2, width=64, batch_tokens=8192),
}


def make_config(size: Size, data: Path, steps: int) -> lmjax.PretrainConfig:
    """Returns the fast recipe at this size. Its vocabulary is small, so that most of the work is in the blocks."""
    changes = {
        "data.train": data / "wikipedia/A[AB]/*",
        "data.eval": data / "wikipedia/AC/wiki_00*",
        "data.length": ROW_LENGTH,
        "tokenizer.vocab_size": 4096,
        "model.layers": size.layers,
        "model.width": size.width,
        "model.heads": size.width // HEAD_SIZE,
        "model.feed_forward": round(size.width * FEED_FORWARD_RATIO),
        "train.batch_size": size.batch_tokens // ROW_LENGTH,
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


def sweep_and_print(size: Size, data: Path, steps: int, workdir: Path) -> None:
    config = make_config(size, data, steps)
    rates = scaled_learning_rates(config.model, size.batch_tokens)

    def loss_at(multiple: float) -> float:
        changes = {f"train.{name}": multiple * rate for name, rate in rates.items()}
        name = "-".join(f"{value:g}" for value in (*size, steps, *changes.values()))
        return lmjax.run(lmjax.override(config, changes | {"workdir": workdir / name}))["eval_loss"]

    losses = search_multiples(loss_at)
    cells = ", ".join(f"{multiple:g}x {loss:.3f}" for multiple, loss in sorted(losses.items()))
    muon_rate = rates["muon_learning_rate"]
    print(f"| {size.layers} × {size.width} | {size.batch_tokens:,} | {muon_rate:.2g} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="*", default=list(SIZES), help=f"of {', '.join(SIZES)}; by default all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--workdir", type=Path, default=Path("runs/learning_rates"))
    options = parser.parse_args()
    unknown = set(options.sizes) - set(SIZES)
    if unknown:
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(SIZES)}")
    print("| Layers × width | Tokens a step | Muon's rate | `eval_loss` by multiple |\n|---|---|---|---|", flush=True)
    for name in options.sizes:
        sweep_and_print(SIZES[name], options.data, options.steps, options.workdir)


if __name__ == "__main__":
    main()
