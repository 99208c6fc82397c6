"""A pretraining step, against transformers or for ELMo against PyTorch, on the same random batches."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import lmjax
from benchmarks.settings import Torch, start_jax, torch_settings
from benchmarks.turns import Turn, contest

_CPU_ROWS = {"bert_base": 32}


def _batches(config: Any, dtype: str, device: str) -> tuple[Any, list[Any], int]:
    from lmjax.runs.pretrain import method_of

    objective = method_of(config).rehearsal(config, dtype, 1)
    count = 10 if device == "cuda" else 1 + 2 * (config.model.width <= 256)
    batches = [objective.batch(step, 0.0) for step in range(count)]
    return objective, batches, sum(int(batch["tokens"].sum()) for batch in batches)


def _product_rate(dtype: str, device: str) -> Callable[[], float]:
    """Measures the FLOPs a second of a large product, at the best of a few."""
    import jax

    from lmjax.models.products import product

    size = 2048 if device == "cpu" else 8192
    x, multiply = jax.numpy.ones((size, size), dtype), jax.jit(lambda x: product(x, x, dtype, narrow=True))

    def once() -> float:
        start = time.perf_counter()
        multiply(x).block_until_ready()
        return 2 * size**3 / (time.perf_counter() - start)

    return lambda: max(once() for _ in range(3))


def ours(config: Any, device: str) -> Turn:
    dtype = start_jax(device)
    import jax

    from lmjax.training.loop import make_stepper

    objective, batches, tokens = _batches(config, dtype, device)
    stepper, rate = make_stepper(objective, config.train), _product_rate(dtype, device)
    state, flops = stepper.init(), len(batches) * stepper.flops(stepper.batch_shapes(batches[0]))[0]

    def turn() -> dict[str, float]:
        nonlocal state
        start = time.perf_counter()
        for number, batch in enumerate(batches):
            state, _ = stepper(state, stepper.place(batch, number), 0.1)
        jax.block_until_ready(state)
        seconds = time.perf_counter() - start
        return {"amount": tokens, "seconds": seconds, "flops_per_token": flops / tokens, "product_rate": rate()}

    return turn


def _transformers_step(config: Any, how: Torch) -> Callable[[Any], None]:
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
    model = transformers.BertForPreTraining(settings).train().to(how.device)
    forward = how.forward(model)
    optimizer = torch.optim.AdamW(model.parameters(), config.train.learning_rate * 0.1, eps=1e-6, fused=True)

    def step(batch: Any) -> None:
        """The rows have no padding, so they need no mask, and SDPA may take its fastest kernel."""
        inputs = batch["inputs"]
        labels = np.full(inputs.ids.shape, -100)
        np.put_along_axis(labels, batch["columns"], np.where(batch["weights"] > 0, batch["targets"], -100), axis=1)
        arrays = {"input_ids": inputs.ids, "token_type_ids": inputs.token_types}
        arrays |= {"labels": labels, "next_sentence_label": batch["pair_targets"][:, 0]}
        tensors = {x: torch.tensor(y, dtype=torch.long).to(how.device, non_blocking=True) for x, y in arrays.items()}
        with how.autocast():
            loss = forward(**tensors).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.train.clip_norm)
        optimizer.step()
        optimizer.zero_grad()

    return step


def theirs(config: Any, how: Torch) -> Turn:
    from benchmarks.torch_elmo import elmo_step

    objective, batches, tokens = _batches(config, "float32", how.device)
    if isinstance(config.model, lmjax.ElmoConfig):
        step = elmo_step(config, objective.module.encoder.vocab_size, how)
    else:
        step = _transformers_step(config, how)

    def turn() -> dict[str, float]:
        for batch in batches:
            step(batch)
        how.wait()
        return {"amount": tokens}

    return turn


def pretraining(preset: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    changes = {"train.batch_size": _CPU_ROWS[preset]} if options.device == "cpu" and preset in _CPU_ROWS else {}
    elmo = preset.startswith("elmo")
    changes |= {"model.attention_dropout": 0.0} if options.device == "cuda" and not elmo else {}
    config = lmjax.override(lmjax.preset(preset, changes), {"workdir": None})
    peers = [how for how in torch_settings(options) if not (elmo and how.compiled)]  # it does not compile nn.LSTM
    sides = {f"{'PyTorch' if elmo else 'transformers'}, {how}": partial(theirs, config, how) for how in peers}
    return contest({"lmjax": partial(ours, config, options.device), **sides}, options.turns)
