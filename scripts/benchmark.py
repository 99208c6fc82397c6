"""Pretraining speed: lmjax against transformers, or for ELMo against PyTorch, on the same batches and model.

    python scripts/benchmark.py [--config=bert_mini] [--device=cuda] [--set data.length=512 ...]

Each contender runs in a process of its own, and they take turns, so that a busy moment slows them alike.
Both sides get the same memory settings: glibc keeps freed buffers, in huge pages. Needs the `dev` extra.
"""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

import lmjax

Turn = Callable[[list[Any]], None]
"""Puts each batch on the device and takes its step, and waits for the last."""


def is_elmo(config: Any) -> bool:
    return isinstance(config.model, lmjax.ElmoConfig)


def lmjax_turn(config: Any, objective: Any) -> Turn:
    import jax

    from lmjax.training.loop import make_stepper

    stepper = make_stepper(objective, config.train)
    state = stepper.init()

    def turn(batches: list[Any]) -> None:
        nonlocal state
        for number, batch in enumerate(batches):
            state, _ = stepper(state, stepper.place(batch, number), 0.1)
        jax.block_until_ready(state)

    return turn


def transformers_step(config: Any, dtype: str, device: str, compiled: bool) -> Callable[[Any], None]:
    import torch
    import transformers

    shape = config.model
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
    model = transformers.BertForPreTraining(settings).train().to(device)
    forward = torch.compile(model) if compiled else model
    optimizer = torch.optim.AdamW(model.parameters(), config.train.learning_rate * 0.1, eps=1e-6, fused=True)

    def step(batch: Any) -> None:
        """The rows have no padding, so they need no mask, and SDPA may take its fastest kernel."""
        inputs = batch["inputs"]
        labels = np.full(inputs.ids.shape, -100)
        np.put_along_axis(labels, batch["columns"], np.where(batch["weights"] > 0, batch["targets"], -100), axis=1)
        arrays = {"input_ids": inputs.ids, "token_type_ids": inputs.token_types}
        arrays |= {"labels": labels, "next_sentence_label": batch["pair_targets"][:, 0]}
        tensors = {name: torch.tensor(x, dtype=torch.long).to(device, non_blocking=True) for name, x in arrays.items()}
        with torch.autocast(device, torch.bfloat16, enabled=dtype == "bfloat16"):
            loss = forward(**tensors).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.train.clip_norm)
        optimizer.step()
        optimizer.zero_grad()

    return step


def torch_turn(config: Any, dtype: str, device: str, compiled: bool) -> Turn:
    import torch
    from torch_elmo import elmo_step

    if is_elmo(config):
        step = elmo_step(config, config.tokenizer.vocab_size + 5, dtype, device)
    else:
        step = transformers_step(config, dtype, device, compiled)

    def turn(batches: list[Any]) -> None:
        for batch in batches:
            step(batch)
        if device == "cuda":
            torch.cuda.synchronize()

    return turn


def peak_mb(side: str, device: str) -> float:
    """Of the process on a CPU; of the tensors on a GPU."""
    if device == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    if side == "lmjax":
        return sys.modules["jax"].devices()[0].memory_stats()["peak_bytes_in_use"] / 2**20
    return sys.modules["torch"].cuda.max_memory_allocated() / 2**20


def serve(side: str, dtype: str, options: argparse.Namespace, pipe: Connection) -> None:
    os.environ["JAX_PLATFORMS"] = options.device if side == "lmjax" else "cpu"
    from lmjax.cli.process import set_up
    from lmjax.runs.pretrain import method_of
    from lmjax.training.loop import make_stepper

    set_up()
    config = lmjax.preset(options.config, options.changes)
    objective = method_of(config).rehearsal(config, dtype, 1)
    if side == "lmjax":
        turn = lmjax_turn(config, objective)
    else:
        turn = torch_turn(config, dtype, options.device, compiled=side.endswith("compiled"))
    batches = [objective.batch(step, 0.0) for step in range(1 if options.device == "cpu" else 10)]
    stepper = make_stepper(objective, config.train)
    pipe.send(stepper.flops(stepper.batch_shapes(batches[0]))[0] / int(batches[0]["tokens"].sum()))
    while pipe.recv():
        start = time.perf_counter()
        turn(batches)
        pipe.send((sum(int(batch["tokens"].sum()) for batch in batches), time.perf_counter() - start))
    pipe.send(peak_mb(side, options.device))


class Contender:
    def __init__(self, side: str, dtype: str, options: argparse.Namespace) -> None:
        self.side, self.dtype, self.speeds = side, dtype, []
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(side, dtype, options, theirs))
        self.process.start()
        theirs.close()

    def wait(self, limit: float | None = None) -> float | None:
        """The turn's seconds, or None if it ran past the limit, which ends the contender."""
        if not self.pipe.poll(limit):
            self.process.kill()
            return None
        tokens, seconds = self.pipe.recv()
        self.speeds.append(tokens / seconds)
        return seconds

    def turn(self, limit: float | None = None) -> float | None:
        self.pipe.send(True)
        return self.wait(limit)

    def finish(self, turns: int) -> dict[str, Any]:
        self.pipe.send(False)
        speeds = self.speeds[-turns:]
        return {
            "side": self.side,
            "dtype": self.dtype,
            "tokens_per_second": round(statistics.median(speeds)),
            "range": [round(min(speeds)), round(max(speeds))],
            "peak_mb": round(self.pipe.recv()),
        }


def warm_up(contenders: list[Contender], device: str) -> None:
    """The first turn compiles. On a GPU's host, with its many cores, all do that at once."""
    if device == "cuda":
        for contender in contenders:
            contender.pipe.send(True)
        for contender in contenders:
            contender.wait()
        return
    contenders[0].turn()
    limit = 5 * (contenders[1].turn() or 0)
    if len(contenders) > 2 and contenders[2].turn(limit) is None:
        print("The peer in bfloat16 takes over five times as long as in float32, and is left out", file=sys.stderr)
        contenders.pop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", default="bert_mini", help="elmo, elmo_small or one of the bert_* presets")
    parser.add_argument("--set", nargs="*", default=[], metavar="NAME=NUMBER", help="changes to the preset")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--turns", type=int, default=11, help="timed turns of 1 step, or 10 on a GPU, after 3 untimed")
    parser.add_argument("--peer", choices=["float32", "bfloat16"], help="on a CPU, the peer in this type alone")
    options = parser.parse_args()
    options.changes = {name: json.loads(value) for name, value in (change.split("=") for change in options.set)}
    os.environ.update(GLIBC_TUNABLES="glibc.malloc.hugetlb=1", JAX_PLATFORMS="cpu")
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false")
    from lmjax.training.devices import fastest_dtype

    peer = "PyTorch" if is_elmo(lmjax.preset(options.config, options.changes)) else "transformers"
    if options.device == "cpu":
        sides = [("lmjax", fastest_dtype()), *((peer, x) for x in ("float32", "bfloat16") if options.peer in (None, x))]
    elif peer == "PyTorch":  # torch.compile leaves nn.LSTM to cuDNN
        sides = [("lmjax", "bfloat16"), (peer, "bfloat16")]
    else:
        sides = [(side, "bfloat16") for side in ("lmjax", "transformers", "transformers, compiled")]
    contenders = [Contender(side, dtype, options) for side, dtype in sides]
    flops, *_ = [contender.pipe.recv() for contender in contenders]
    warm_up(contenders, options.device)
    for _ in range(2 + options.turns):
        for contender in contenders:
            contender.turn()

    rows = [contender.finish(options.turns) for contender in contenders]
    for row in rows:
        line = "{side:<24}{dtype:<9}{tokens_per_second:>10,} tokens/s ({range[0]:,} to {range[1]:,}), {peak_mb:,} MB"
        print(line.format(**row), file=sys.stderr)
    speed, *peers = (row["tokens_per_second"] for row in rows)
    figures = {"ratio": round(speed / max(peers), 2), "teraflops": round(speed * flops / 1e12, 3), "rows": rows}
    print(json.dumps({"config": options.config, **options.changes, **figures}))


if __name__ == "__main__":
    main()
