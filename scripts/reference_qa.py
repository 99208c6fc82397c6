"""Trains transformers' own question-answering model, as the peer for lmjax's, and writes its predictions.

    python scripts/reference_qa.py --model=NAME --data=train.json --eval_data=dev.json --output=predictions.json

The windows, the loss and the choice of spans are transformers' usual ones. The recipe is given by flags, and otherwise
is lmjax's: AdamW, a tenth of linear warm-up, linear decay, clipping at 1. Batches hold windows of like length, which
saves padding. Needs the `dev` extra.
"""

import argparse
import json
import math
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
MAX_ANSWER_TOKENS = 30

Window = dict[str, Any]


def read_questions(path: Path) -> list[dict[str, Any]]:
    """Returns each question of a SQuAD file, with its paragraph's text under "context"."""
    questions = []
    for article in json.loads("".join(read_text_blocks(path)))["data"]:
        for paragraph in article["paragraphs"]:
            questions += [question | {"context": paragraph["context"]} for question in paragraph["qas"]]
    return questions


def read_windows(path: Path, tokenizer: Any, max_length: int, overlap: int) -> list[Window]:
    """Tokenizes a SQuAD file into overlapping windows, each with the columns at which its answer starts and ends."""
    questions = read_questions(path)
    encoded = tokenizer(
        [question["question"].strip() for question in questions],
        [question["context"] for question in questions],
        truncation="only_second",
        max_length=max_length,
        stride=overlap,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    windows = []
    for index, question_index in enumerate(encoded["overflow_to_sample_mapping"]):
        question = questions[question_index]
        offsets = encoded["offset_mapping"][index]
        columns = [column for column, sequence in enumerate(encoded.sequence_ids(index)) if sequence == 1]
        window = {"id": question["id"], "context": question["context"], "offsets": offsets, "context_columns": columns}
        window["answer_columns"] = answer_columns(question["answers"][0], offsets, columns)
        windows.append(window | {name: encoded[name][index] for name in INPUTS})
    return windows


def answer_columns(answer: dict[str, Any], offsets: list[tuple[int, int]], columns: list[int]) -> tuple[int, int]:
    """Returns the answer's first and last column, or that of [CLS] if the window lacks any of the answer."""
    start = answer["answer_start"]
    end = start + len(answer["text"])
    covering = [column for column in columns if offsets[column][1] > start and offsets[column][0] < end]
    if covering and offsets[columns[0]][0] <= start and end <= offsets[columns[-1]][1]:
        return covering[0], covering[-1]
    return 0, 0


def collate(batch: list[Window]) -> dict[str, torch.Tensor]:
    """Pads the windows' inputs with zeros to a multiple of 16 tokens."""
    length = 16 * math.ceil(max(len(window["input_ids"]) for window in batch) / 16)
    tensors = {}
    for name in INPUTS:
        rows = [window[name] for window in batch]
        tensors[name] = torch.tensor([row + [0] * (length - len(row)) for row in rows])
    return tensors


def epoch_batches(windows: list[Window], batch_size: int, rng: random.Random) -> list[list[Window]]:
    """Returns one epoch's batches in a random order. Each holds windows of like length."""
    shuffled = rng.sample(windows, len(windows))
    pool_size = 50 * batch_size
    batches = []
    for start in range(0, len(shuffled), pool_size):
        pool = sorted(shuffled[start : start + pool_size], key=lambda window: len(window["input_ids"]))
        batches += [pool[index : index + batch_size] for index in range(0, len(pool), batch_size)]
    return rng.sample(batches, len(batches))


def train(model: Any, batches: list[list[Window]], rate: float) -> None:
    """Trains the model in place, with one step for each batch."""
    groups = [
        {"params": [param for param in model.parameters() if param.ndim > 1], "weight_decay": 0.01},
        {"params": [param for param in model.parameters() if param.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, rate, eps=1e-6, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    model.train()
    for step, batch in enumerate(batches, 1):
        starts, ends = torch.tensor([window["answer_columns"] for window in batch]).T
        with torch.autocast("cpu", torch.bfloat16, enabled=fastest_dtype() == "bfloat16"):
            loss = model(**collate(batch), start_positions=starts, end_positions=ends).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step % 20 == 0:
            print(f"step {step}/{len(batches)}  loss {loss.item():.3f}", file=sys.stderr, flush=True)


@torch.no_grad()
def predict(model: Any, windows: list[Window]) -> dict[str, str]:
    """Returns the text of the best span over all windows of each question, by the question's id."""
    model.eval()
    best: dict[str, tuple[float, str]] = {}
    for batch in epoch_batches(windows, 16, random.Random(0)):
        output = model(**collate(batch))
        for row, window in enumerate(batch):
            span = best_span(window, output.start_logits[row].numpy(), output.end_logits[row].numpy())
            best[window["id"]] = max(span, best.get(window["id"], span))
    return {question_id: text for question_id, (_, text) in best.items()}


def best_span(window: Window, start_logits: np.ndarray, end_logits: np.ndarray) -> tuple[float, str]:
    """Returns the score and the text of the window's likeliest answer."""
    columns = np.array(window["context_columns"])
    widths = columns[None] - columns[:, None]
    is_allowed = (widths >= 0) & (widths < MAX_ANSWER_TOKENS)
    scores = np.where(is_allowed, start_logits[columns, None] + end_logits[columns], -np.inf)
    first, last = np.unravel_index(scores.argmax(), scores.shape)
    start = window["offsets"][columns[first]][0]
    end = window["offsets"][columns[last]][1]
    return float(scores.max()), window["context"][start:end]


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
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    dropout = dict.fromkeys(["hidden_dropout_prob", "attention_probs_dropout_prob"], options.dropout)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(options.model, **dropout)
    train_windows = read_windows(options.data, tokenizer, options.max_length, options.overlap)
    dev_windows = read_windows(options.eval_data, tokenizer, options.max_length, options.overlap)
    rng = random.Random(0)
    batches = []
    for _ in range(options.epochs):
        batches += epoch_batches(train_windows, options.batch_size, rng)
    train(model, batches, options.rate)
    options.output.write_text(json.dumps(predict(model, dev_windows)))


if __name__ == "__main__":
    main()
