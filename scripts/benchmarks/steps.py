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

RATE_SHARE = 0.1
"""The share of the peak learning rate at which every side steps."""

_CPU_ROWS = {"bert_base": 16}  # so that three sides fit in 24 GiB


def random_batches(config: Any, dtype: str, count: int) -> tuple[Any, list[Any]]:
    """A pretraining config's objective on random text, and its first batches."""
    from lmjax.pretraining.recipes.catalog import abstract_objective

    objective = abstract_objective(config, dtype, 1)
    return objective, [objective.batch(step, 0.0) for step in range(count)]


def count_tokens(batches: list[Any]) -> int:
    return sum(int(batch["tokens"].sum()) for batch in batches)


def _steps_in_turn(config: Any, device: str) -> int:
    if device == "cuda":
        return 10
    return 3 if config.model.width <= 256 else 1


def _matmul_rate(dtype: str, device: str) -> Callable[[], float]:
    """Measures the FLOPs a second of a large matrix product, at the best of a few."""
    import jax

    from lmjax.nn.execution import DEFAULT_EXECUTION
    from lmjax.nn.matmul import activation_dtype, matmul

    size = 2048 if device == "cpu" else 8192
    x = jax.numpy.ones((size, size), dtype)
    multiply = jax.jit(lambda x: matmul(x, x, dtype, output_dtype=activation_dtype(dtype, DEFAULT_EXECUTION)))

    def once() -> float:
        start = time.perf_counter()
        multiply(x).block_until_ready()
        return 2 * size**3 / (time.perf_counter() - start)

    return lambda: max(once() for _ in range(3))


class Steps:
    """lmjax's turn: a training step on each of some batches, which are sent to the device as a run sends them."""

    def __init__(self, objective: Any, train: Any, batches: list[Any]) -> None:
        from lmjax.training.stepper_choice import make_stepper

        self.batches = batches
        self.tokens = count_tokens(batches)
        self.stepper = make_stepper(objective, train)
        self.state = self.stepper.init()
        self.flops = len(batches) * self.stepper.flops(self.stepper.batch_shapes(batches[0]))[0]

    def prepare(self) -> None:
        """Compiles the step without taking one, so the device holds no activations yet."""
        for number, batch in enumerate(self.batches):
            self.stepper.compile(self.state, self.stepper.put_batch(batch, number))

    def __call__(self) -> dict[str, Any]:
        import jax

        start = time.perf_counter()
        for number, batch in enumerate(self.batches):
            self.state, terms = self.stepper(self.state, self.stepper.put_batch(batch, number), RATE_SHARE)
        jax.block_until_ready(self.state)
        seconds = time.perf_counter() - start
        if not np.isfinite(jax.tree.leaves(jax.device_get(terms))).all():
            raise FloatingPointError(f"The steps diverged: {terms}")
        figures = {"amount": self.tokens, "seconds": seconds, "flops_per_token": self.flops / self.tokens}
        return figures | self.stepper.execution.chosen_kernels


def ours(config: Any, device: str) -> Turn:
    dtype = start_jax(device)
    objective, batches = random_batches(config, dtype, _steps_in_turn(config, device))
    steps = Steps(objective, config.train, batches)
    matmul_rate = _matmul_rate(dtype, device)
    return lambda: steps() | {"matmul_rate": matmul_rate()}


def _transformers_step(config: Any, how: Torch) -> Callable[[Any], None]:
    import torch
    import transformers

    from benchmarks.torch_encoder import IGNORED, gather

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

    def loss_of(inputs: dict[str, Any], columns: Any, labels: Any, pair_labels: Any) -> Any:
        """The stock model's loss, but with logits only at the masked positions, as in lmjax."""
        outputs = model.bert(**inputs)
        logits, pair_logits = model.cls(gather(outputs.last_hidden_state, columns), outputs.pooler_output)
        cross_entropy = torch.nn.functional.cross_entropy
        return cross_entropy(logits.flatten(0, 1), labels.flatten()) + cross_entropy(pair_logits, pair_labels)

    def to_device(array: np.ndarray) -> Any:
        return torch.tensor(array, dtype=torch.long).to(how.device, non_blocking=True)

    forward = how.forward(loss_of)
    optimizer = torch.optim.AdamW(model.parameters(), config.train.learning_rate * RATE_SHARE, eps=1e-6, fused=True)

    def step(batch: Any) -> None:
        """The rows have no padding, so they need no mask, and SDPA may take its fastest kernel."""
        inputs = {"input_ids": to_device(batch["inputs"].ids), "token_type_ids": to_device(batch["inputs"].token_types)}
        labels = np.where(batch["weights"] > 0, batch["targets"], IGNORED)
        with how.autocast():
            loss = forward(inputs, *map(to_device, [batch["columns"], labels, batch["pair_targets"][:, 0]]))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.train.clip_norm)
        optimizer.step()
        optimizer.zero_grad()

    return step


def theirs(config: Any, how: Torch) -> Turn:
    from benchmarks.torch_elmo import elmo_step

    objective, batches = random_batches(config, "float32", _steps_in_turn(config, how.device))
    tokens = count_tokens(batches)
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
    config = lmjax.override(lmjax.preset(preset, changes), {"workdir": None})
    peers = [how for how in torch_settings(options) if not (elmo and how.compiled)]  # it does not compile nn.LSTM
    sides = {f"{'PyTorch' if elmo else 'transformers'}, {how}": partial(theirs, config, how) for how in peers}
    return contest({"lmjax": partial(ours, config, options.device), **sides}, options.turns)
