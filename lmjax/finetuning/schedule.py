"""The default budget, learning rates and evaluation cadence of fine-tuning.

A window is one input of the encoder: a whole example, or a piece of a long one. The plan's maximum length decides the
number of windows, and so the steps in an epoch, which is why the schedule comes after the plan. A readout is a network,
such as a BiLSTM, between the encoder and the head. A setting that the user gives always wins.
"""

import math
from dataclasses import dataclass

from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.plan import Plan, readout_defaults
from lmjax.interop.hf.config import family_of
from lmjax.models.encoder_config import EncoderConfig

_BERT_BASE_RATE = 4e-5
_RATE_SIZE_EXPONENT = -0.6  # The rate is then 9e-5 for 6 layers of width 384, and 3e-4 for 2 layers of width 128.
_MIN_RATE = 2e-5
_MAX_RATE = 1e-3
_MAX_LORA_RATE = 2e-3
_FROZEN_ENCODER_RATE = 5e-3
_STATIC_EMBEDDER_RATE = 3e-3


@dataclass(frozen=True)
class Schedule:
    """How long a run trains, at what rates, and how often it is evaluated."""

    steps_per_epoch: int
    epochs: float | None
    """It is None if the user gave the budget in steps or minutes."""
    learning_rate: float
    head_learning_rate: float
    eval_every: int | None
    """With None, the trainer evaluates after each fifth of the budget, within 200 and 10,000 steps."""


def plan_schedule(plan: Plan, num_windows: int) -> Schedule:
    """Decides the budget, the learning rates and the evaluation cadence for so many training windows."""
    train = plan.config.train
    steps_per_epoch = math.ceil(num_windows / train.batch)
    learning_rate = _learning_rate(plan, steps_per_epoch)
    eval_every = train.eval_every
    if train.patience and not eval_every:
        eval_every = steps_per_epoch  # Patience is then counted in epochs.
    return Schedule(
        steps_per_epoch=steps_per_epoch,
        epochs=_epochs(plan, steps_per_epoch),
        learning_rate=learning_rate,
        head_learning_rate=_head_learning_rate(plan, learning_rate),
        eval_every=eval_every,
    )


def _epochs(plan: Plan, steps_per_epoch: int) -> float | None:
    """A readout is trained from scratch, so it gets about 6,000 steps. Early stopping gets up to 20 epochs."""
    train = plan.config.train
    if train.has_budget:
        return train.epochs
    if train.patience:
        return 20
    if plan.head.readout and (plan.config.freeze or plan.encoder.reads_words):
        return min(max(math.ceil(6000 / steps_per_epoch), 2), 30)
    return _encoder_epochs(plan, steps_per_epoch)


def _encoder_epochs(plan: Plan, steps_per_epoch: int) -> int:
    """Returns the recipe's or the task's own epochs, or else BERT's 3, or 4 for a small encoder.

    A small data set gets more epochs, up to 20, so that its run has at least `min_steps` steps.
    """
    epochs = plan.classifier.epochs or plan.head.task.finetune_defaults.epochs
    if epochs is None:
        epochs = 3 if _size_relative_to_bert_base(plan.encoder) > 0.2 else 4
    return min(max(epochs, math.ceil(plan.classifier.min_steps / steps_per_epoch)), 20)


def _learning_rate(plan: Plan, steps_per_epoch: int) -> float:
    """The rate is high where only new layers learn. An encoder's is 4e-5 for BERT-base, and higher for smaller ones."""
    config = plan.config
    if config.train.learning_rate:
        return config.train.learning_rate
    if plan.head.readout and (config.freeze or not plan.encoder.is_contextual):
        return readout_defaults(plan.head.readout).learning_rate
    if config.freeze:
        return _FROZEN_ENCODER_RATE * plan.classifier.learning_rate_scale
    if not plan.encoder.is_contextual:
        return _STATIC_EMBEDDER_RATE

    task_scale = plan.head.task.finetune_defaults.learning_rate_scale * plan.classifier.learning_rate_scale
    return encoder_learning_rate(plan.encoder, _expected_steps(plan, steps_per_epoch), task_scale, bool(config.lora))


def encoder_learning_rate(encoder: EncoderConfig, num_steps: float, task_scale: float, has_lora: bool) -> float:
    """Returns the rate for an encoder of this size and family, in a run of about this many steps."""
    rate = _BERT_BASE_RATE * _size_relative_to_bert_base(encoder) ** _RATE_SIZE_EXPONENT
    # A long run at a short run's rate overfits, so beyond 1,000 steps the rate falls as 1 / sqrt(steps).
    rate *= min(1000 / num_steps, 1) ** 0.5
    rate = max(rate, _MIN_RATE)
    if has_lora:  # LoRA's adapters start at zero, and need a far higher rate than full fine-tuning.
        lora_rate = min(_round_to_one_digit(rate) * 10, _MAX_LORA_RATE)
        return round(lora_rate, 9)
    family = family_of(encoder)
    if family and encoder.family:  # The factor is for a published model, not for one of the same architecture.
        rate *= family.learning_rate_scale
    rate = _round_to_one_digit(rate) * task_scale
    return round(min(rate, _MAX_RATE), 9)  # This drops the noise of floating point, which run.json would show.


def _expected_steps(plan: Plan, steps_per_epoch: int) -> float:
    """A run that ends by the clock or by early stopping is expected to be as long as a default one."""
    train = plan.config.train
    if train.steps:
        return train.steps
    if train.epochs:
        return steps_per_epoch * train.epochs
    epochs = _epochs(plan, steps_per_epoch)
    if epochs is None or train.patience:
        epochs = _encoder_epochs(plan, steps_per_epoch)
    return steps_per_epoch * epochs


def _head_learning_rate(plan: Plan, learning_rate: float) -> float:
    """Returns the encoder's rate, or a higher one for a readout, or for a task that sets a rate for its head."""
    readout = plan.head.readout
    if plan.config.head_learning_rate:
        return plan.config.head_learning_rate
    if not readout:
        return max(plan.head.task.finetune_defaults.head_learning_rate or 0, learning_rate)
    if plan.config.freeze or not plan.encoder.is_contextual:
        return learning_rate
    return max(readout_defaults(readout).learning_rate, learning_rate)


def sweep_learning_rates(config: FinetuneConfig, encoder: EncoderConfig) -> tuple[float, ...]:
    """Returns the rates that a sweep tries: BERT's for a tuned transformer, and else a readout's far higher ones."""
    if config.freeze or encoder.reads_words or not encoder.is_contextual:
        return (4e-3, 2e-3, 1e-3)
    return (5e-5, 3e-5, 2e-5)


def _size_relative_to_bert_base(encoder: EncoderConfig) -> float:
    return encoder.layers * encoder.width / (12 * 768)


def _round_to_one_digit(number: float) -> float:
    return float(f"{number:.0e}")
