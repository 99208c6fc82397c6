"""Shows a fine-tuning plan: as JSON, as a table in the log, and as one line when training starts."""

import logging
from dataclasses import asdict
from typing import Any

from lmjax.display.console import log_table
from lmjax.finetuning.features import Features
from lmjax.finetuning.plan import Plan
from lmjax.finetuning.schedule import Schedule
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.training.config import TrainConfig

logger = logging.getLogger(__name__)


def plan_to_json(plan: Plan, schedule: Schedule) -> dict[str, Any]:
    """Returns the plan as plain values. A key that is also a setting has that setting's name and meaning."""
    config = plan.config
    head = plan.head
    content: dict[str, Any] = {
        "as_text": head.prompt is not None,
        "pooling": head.pooling,
        "max_length": head.max_length,
        "layers": config.layers,
        "readout": None,
        "crf": None,
        "scheme": None,
        "word_vectors": None,
        "freeze": config.freeze,
        "lora": config.lora,
        "fits_head": plan.classifier.fits_head,
        "word_deletion": plan.classifier.word_deletion,
        "kept_weights": list(plan.kept_parts),
        "batch_size": config.train.batch_size,
        "steps_per_epoch": schedule.steps_per_epoch,
        "epochs": schedule.epochs,
        "steps": config.train.steps,
        "minutes": config.train.minutes,
        "learning_rate": schedule.learning_rate,
        "head_learning_rate": schedule.head_learning_rate,
        "eval_every": schedule.eval_every,
    }
    if head.readout:
        content["readout"] = asdict(head.readout)
    if head.task.tagging:
        content |= head.task.tagging._asdict()
    if plan.word_vectors:
        content["word_vectors"] = asdict(plan.word_vectors)
    return content


def log_plan(content: dict[str, Any]) -> None:
    """Logs the result of `plan_to_json` as a table, without the keys that do not apply to the run."""
    rows = [[name, _format_value(value)] for name, value in content.items() if value is not None]
    log_table(["plan", ""], rows)


def log_training_start(head: HeadConfig, features: Features, train: TrainConfig) -> None:
    """Logs one sentence on what is about to be trained, and at what rate."""
    num_examples = features.train.num_examples
    num_windows = len(features.train.windows)
    num_held_out = sum(split.num_examples for split in [*features.dev.values(), features.calibration])
    message = f"Fine-tuning on {num_examples:,} examples"
    if num_windows != num_examples:
        message += f" in {num_windows:,} windows"
    if num_held_out:
        message += f" ({num_held_out:,} held out)"
    message += f" at a rate of {train.learning_rate:g}"
    if head.readout:
        message += f", through the {head.readout.kind} readout"
    if head.pooling:
        message += f", with {head.pooling} pooling"
    elif head.prompt:
        message += ", as text to text"
    logger.info(f"{message}.")


def _format_value(value: Any) -> str:
    match value:
        case bool():
            return str(value).lower()
        case float():
            return f"{value:g}"
        case list():
            return ", ".join(map(str, value)) or "none"
        case dict():
            return ", ".join(f"{name}={_format_value(inner)}" for name, inner in value.items())
    return str(value)
