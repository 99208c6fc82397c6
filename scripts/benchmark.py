"""Pretraining speed: lmjax against transformers, on the same batches, model, dropout and vocabulary.

    python scripts/benchmark.py [--config=bert_mini]

Each contender runs in a process of its own, and they take steps in turn, so that a busy moment slows them alike.
Both sides get the same memory settings: glibc keeps freed buffers, in huge pages. Needs the `dev` extra.
"""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

import lmjax

Step = Callable[[int], int]
"""Takes the numbered step to its end, batch included, and gives the number of tokens in it."""


def make_objective(config: Any, dtype: str) -> Any:
    """BERT's objective on one long document of Zipf-distributed tokens, so each row is one full pair."""
    from lmjax.data.token_cache import TokenStream
    from lmjax.models.transformer import Transformer
    from lmjax.objectives.masked_lm import Corpus, MaskedLM
    from lmjax.text.loading import load_tokenizer

    size, random = config.tokenizer.vocab_size, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        vocabulary = Path(folder, "vocab.txt")
        vocabulary.write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *map(str, range(5, size))]))
        tokenizer = load_tokenizer(vocabulary)
    ids = 5 + random.zipf(1.1, 1_000_000) % (size - 5)
    stream = TokenStream(ids, 1 + (random.random(len(ids)) < 0.04).astype(np.uint8), np.zeros(1, int))
    corpus = Corpus(tokenizer, stream, stream, config.data.length_at, config.train.batch, 1)
    return MaskedLM(config.objective, Transformer(config.model, dtype, size), corpus, 0, {})


def lmjax_step(config: Any, dtype: str) -> Step:
    import jax

    from lmjax.training.devices import make_mesh
    from lmjax.training.step import Stepper

    objective = make_objective(config, dtype)
    stepper = Stepper(objective, config.train, make_mesh())
    state = stepper.init()

    def step(number: int) -> int:
        nonlocal state
        batch = objective.batch(number, 0.0)
        state, _ = jax.block_until_ready(stepper(state, stepper.place(batch, number), 0.1))
        return int(batch["tokens"].sum())

    return step


def transformers_step(config: Any, dtype: str) -> Step:
    import torch
    import transformers

    shape, objective = config.model, make_objective(config, dtype)
    settings = transformers.BertConfig(
        vocab_size=config.tokenizer.vocab_size,
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        num_attention_heads=shape.heads,
        intermediate_size=shape.feed_forward,
        hidden_dropout_prob=shape.dropout,
        attention_probs_dropout_prob=shape.attention_dropout,
        attn_implementation="sdpa",
    )
    model = transformers.BertForPreTraining(settings).train()
    optimizer = torch.optim.AdamW(model.parameters(), config.train.learning_rate * 0.1, eps=1e-6, fused=True)

    def step(number: int) -> int:
        batch = objective.batch(number, 0.0)
        inputs = batch["inputs"]
        labels = np.full(inputs.ids.shape, -100)
        np.put_along_axis(labels, batch["columns"], np.where(batch["weights"] > 0, batch["targets"], -100), axis=1)
        arrays = {"input_ids": inputs.ids, "token_type_ids": inputs.token_types, "attention_mask": inputs.segments}
        arrays |= {"labels": labels, "next_sentence_label": batch["pair_targets"][:, 0]}
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"):
            loss = model(**{name: torch.tensor(array, dtype=torch.long) for name, array in arrays.items()}).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.train.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        return int(batch["tokens"].sum())

    return step


def serve(side: str, dtype: str, preset: str, pipe: Connection) -> None:
    from lmjax.cli.process import set_up

    set_up()
    step = {"lmjax": lmjax_step, "transformers": transformers_step}[side](lmjax.preset(preset), dtype)
    pipe.send("ready")
    while (number := pipe.recv()) is not None:
        start = time.perf_counter()
        pipe.send((step(number), time.perf_counter() - start))
    pipe.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


class Contender:
    def __init__(self, side: str, dtype: str, preset: str) -> None:
        self.side, self.dtype, self.speeds = side, dtype, []
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(side, dtype, preset, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.pipe.recv()

    def step(self, number: int, limit: float | None = None) -> float | None:
        """The step's seconds, or None if it ran past the limit, which ends the contender."""
        self.pipe.send(number)
        if not self.pipe.poll(limit):
            self.process.kill()
            return None
        tokens, seconds = self.pipe.recv()
        self.speeds.append(tokens / seconds)
        return seconds

    def finish(self, steps: int) -> dict[str, Any]:
        self.pipe.send(None)
        speeds = self.speeds[-steps:]
        return {
            "side": self.side,
            "dtype": self.dtype,
            "tokens_per_second": round(statistics.median(speeds)),
            "range": [round(min(speeds)), round(max(speeds))],
            "peak_mb": round(self.pipe.recv()),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", default="bert_mini", help="one of the bert_* presets")
    parser.add_argument("--steps", type=int, default=11, help="timed steps, after three of warm-up")
    options = parser.parse_args()
    os.environ.update(GLIBC_TUNABLES="glibc.malloc.hugetlb=1", JAX_PLATFORMS="cpu")
    from lmjax.training.devices import fastest_dtype

    contenders = [Contender("lmjax", fastest_dtype(), options.config)]
    contenders += [Contender("transformers", dtype, options.config) for dtype in ("float32", "bfloat16")]
    contenders[0].step(0)
    limit = 5 * (contenders[1].step(0) or 0)
    if contenders[2].step(0, limit) is None:
        print("transformers in bfloat16 takes over five times as long as in float32, and is left out", file=sys.stderr)
        contenders.pop()
    for number in range(1, 3 + options.steps):
        for contender in contenders:
            contender.step(number)

    rows = [contender.finish(options.steps) for contender in contenders]
    for row in rows:
        line = (
            "{side:<13}{dtype:<9}{tokens_per_second:>7,} tokens/s ({range[0]:,} to {range[1]:,}), peak {peak_mb:,} MB"
        )
        print(line.format(**row), file=sys.stderr)
    ratio = rows[0]["tokens_per_second"] / max(row["tokens_per_second"] for row in rows[1:])
    print(json.dumps({"config": options.config, "ratio": round(ratio, 2), "rows": rows}))


if __name__ == "__main__":
    main()
