"""Trains transformers' own question-answering model, as the peer for lmjax's, and writes its predictions.

    python scripts/reference_qa.py --model=NAME --data=train.json --eval_data=dev.json --output=predictions.json

The windows, the loss and the choice of spans are transformers' usual ones. The recipe is given by flags, and otherwise
is lmjax's: AdamW, a tenth of linear warm-up, linear decay, clipping at 1. Batches hold windows of like length, which
saves padding. Needs the `dev` extra.
"""

import argparse
import json
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from lmjax.commands.process import keep_freed_memory
from lmjax.data.text_files import read_text_blocks
from lmjax.training.precision import fastest_dtype

INPUTS = ("input_ids", "token_type_ids", "attention_mask")


def read_windows(path: Path, tokenizer: Any, length: int, overlap: int) -> list[dict[str, Any]]:
    articles = json.loads("".join(read_text_blocks(path)))["data"]
    asked = [(qa, p["context"]) for article in articles for p in article["paragraphs"] for qa in p["qas"]]
    encoded = tokenizer(
        [qa["question"].strip() for qa, _ in asked],
        [context for _, context in asked],
        truncation="only_second",
        max_length=length,
        stride=overlap,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    windows = []
    for index, source in enumerate(encoded["overflow_to_sample_mapping"]):
        (qa, context), offsets = asked[source], encoded["offset_mapping"][index]
        inside = [column for column, part in enumerate(encoded.sequence_ids(index)) if part == 1]
        start = qa["answers"][0]["answer_start"]
        end = start + len(qa["answers"][0]["text"])
        covered = [column for column in inside if offsets[column][1] > start and offsets[column][0] < end]
        whole = covered and offsets[inside[0]][0] <= start and end <= offsets[inside[-1]][1]
        window = {"id": qa["id"], "context": context, "offsets": offsets, "inside": inside}
        window["edges"] = (covered[0], covered[-1]) if whole else (0, 0)
        windows.append(window | {name: encoded[name][index] for name in INPUTS})
    return windows


def tensors(batch: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    length = -(-max(len(window["input_ids"]) for window in batch) // 16) * 16
    return {name: torch.tensor([x[name] + [0] * (length - len(x[name])) for x in batch]) for name in INPUTS}


def epoch(windows: list[dict[str, Any]], size: int, order: random.Random) -> list[list[dict[str, Any]]]:
    shuffled, batches = order.sample(windows, len(windows)), []
    for start in range(0, len(shuffled), 50 * size):
        pool = sorted(shuffled[start : start + 50 * size], key=lambda window: len(window["input_ids"]))
        batches += [pool[index : index + size] for index in range(0, len(pool), size)]
    return order.sample(batches, len(batches))


def train(model: Any, batches: list[list[dict[str, Any]]], rate: float) -> None:
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": 0.01 * decays}
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, rate, eps=1e-6, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    model.train()
    for step, batch in enumerate(batches, 1):
        starts, ends = torch.tensor([window["edges"] for window in batch]).T
        with torch.autocast("cpu", torch.bfloat16, enabled=fastest_dtype() == "bfloat16"):
            loss = model(**tensors(batch), start_positions=starts, end_positions=ends).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step % 20 == 0:
            print(f"step {step}/{len(batches)}  loss {loss.item():.3f}", file=sys.stderr, flush=True)


@torch.no_grad()
def answers(model: Any, windows: list[dict[str, Any]]) -> dict[str, str]:
    model.eval()
    best: dict[str, tuple[float, str]] = {}
    for batch in epoch(windows, 16, random.Random(0)):
        output = model(**tensors(batch))
        for window, starts, ends in zip(batch, output.start_logits.numpy(), output.end_logits.numpy(), strict=True):
            inside = np.array(window["inside"])
            widths = inside[None] - inside[:, None]
            sums = np.where((widths >= 0) & (widths < 30), starts[inside, None] + ends[inside], -np.inf)
            first, last = (window["offsets"][inside[index]] for index in np.unravel_index(sums.argmax(), sums.shape))
            found = (float(sums.max()), window["context"][first[0] : last[1]])
            best[window["id"]] = max(found, best.get(window["id"], found))
    return {id: text for id, (_, text) in best.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    for name in ("data", "eval_data", "output"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    for name, default in {"max_length": 384, "overlap": 128, "train.batch_size": 16, "train.epochs": 2}.items():
        parser.add_argument(f"--{name}", dest=name.split(".")[-1], type=int, default=default)
    parser.add_argument("--train.learning_rate", dest="rate", type=float, default=9e-5)
    parser.add_argument("--dropout", type=float, default=0.1)
    options = parser.parse_args()
    keep_freed_memory()
    torch.manual_seed(0)
    tokenizer, order = transformers.AutoTokenizer.from_pretrained(options.model), random.Random(0)
    dropout = dict.fromkeys(["hidden_dropout_prob", "attention_probs_dropout_prob"], options.dropout)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(options.model, **dropout)
    seen, unseen = (
        read_windows(x, tokenizer, options.max_length, options.overlap) for x in (options.data, options.eval_data)
    )
    train(
        model, [batch for _ in range(options.epochs) for batch in epoch(seen, options.batch_size, order)], options.rate
    )
    options.output.write_text(json.dumps(answers(model, unseen)))


if __name__ == "__main__":
    main()
