"""Fine-tuning: from an encoder and labelled examples to a model that answers a task."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import jax

from lmjax.arrays import Params
from lmjax.data.files import fingerprint
from lmjax.data.reading import Reading
from lmjax.errors import require
from lmjax.models.elmo import ElmoConfig
from lmjax.models.encoders import EncoderConfig, plain
from lmjax.models.weights import fingerprint_weights
from lmjax.runs.baselines import READOUTS, with_readout_defaults
from lmjax.runs.finetune_config import FinetuneConfig, TaskData
from lmjax.runs.presets import override
from lmjax.runs.report import show_scores, write_report
from lmjax.runs.transfer import starting_model, transfer, with_model_defaults
from lmjax.runs.workdir import REPORT, open_workdir
from lmjax.storage import staged_folder
from lmjax.tasks.catalog import find_task
from lmjax.tasks.custom import FileTask
from lmjax.tasks.head import Head
from lmjax.tasks.head_predictor import HeadPredictor
from lmjax.tasks.layer_cache import cache_layers
from lmjax.tasks.objective import FineTuning, Tuning
from lmjax.tasks.predictor import Predictor, Tally
from lmjax.tasks.splits import DataFiles, hold_out, read_examples, text_key
from lmjax.tasks.table import TableTask
from lmjax.tasks.task import Task, Window
from lmjax.tasks.text_predictor import make_predictor
from lmjax.training import hosts
from lmjax.training.config import TrainConfig
from lmjax.training.devices import check_batch_size, fastest_dtype

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Splits:
    task: Task
    """As fitted to the examples."""
    train: Iterable[Any]
    dev: dict[str, Iterable[Any]]
    """Each split to score, by the suffix of its scores' names."""
    train_files: list[Path]
    dev_files: list[Path]


def read_splits(config: TaskData) -> Splits:
    task = find_task(config.task).with_options(config)
    train_files, dev_files = _find_files(config, task)
    reading = Reading()
    train = read_examples(task, train_files, config, reading)
    task = task.fitted(train)
    dev = {suffix: read_examples(task, files, config, reading) for suffix, files in dev_files.items()}
    if not dev:
        train, dev[""] = hold_out(task, train)
    return Splits(task, train, dev, train_files, [file for files in dev_files.values() for file in files])


def finetune_task(config: FinetuneConfig) -> dict[str, Any]:
    """Starts or resumes the run, and gives its scores on the dev split."""
    hosts.join(config.train)
    model = starting_model(config)
    config = with_model_defaults(config, model)
    splits = read_splits(config)
    recipe, parts = splits.task.recipe, jax.device_count() * config.train.accumulation
    train = replace(config.train, batch_size=config.train.batch_size or -(-recipe.batch_size // parts) * parts)
    check_batch_size(train)
    require(splits.task.smooths or not config.label_smoothing, "--label_smoothing has no meaning for this head.")
    description, head, tokenizer, given = transfer(model, splits.task, splits.train, config)
    encoder, words = description.encoder(config.dtype or fastest_dtype()), given.get("words", {})
    contents = {
        "model": fingerprint_weights(model.weights),
        "vectors": fingerprint_weights(words) if config.vectors else None,
        "data": fingerprint(splits.train_files),
        "eval_data": fingerprint(splits.dev_files),
    }
    contents |= {"task": fingerprint([Path(config.task).expanduser()])} if isinstance(head.task, FileTask) else {}
    name = config.workdir or f"runs/{head.task.name}"
    with open_workdir(name, replace(config, train=train), contents, free=["cache_gb"]) as workdir:
        if result := workdir.result:
            return result
        _warn_of_duplicates(splits)
        predictor = make_predictor(head, encoder, tokenizer)
        held_out = sum(_windows(predictor, dev, False)[0] for dev in splits.dev.values())
        count, windows = _windows(predictor, splits.train, True)
        chosen = workdir.keep(_choose(train, head, description.config, len(windows), config))
        tuning = override(replace(config, train=train), chosen)
        train = tuning.train
        if (
            config.freeze
            and config.cache_gb
            and description.config.layers
            and "encoder" in given
            and not hosts.are_several()
        ):
            assert isinstance(predictor, HeadPredictor)
            dev = (x for split in splits.dev.values() for _, chunk in predictor.windows(split) for x in chunk)
            texts = [window.text for group in chain([windows], dev) for window in group]
            predictor.cache = cache_layers(predictor.module, given["encoder"], texts, config.cache_gb)
        objective = FineTuning(predictor, windows, splits.dev, given, train, tuning)
        logger.info(
            f"Fine-tuning on {count:,} examples{f' in {len(windows):,} windows' * (count != len(windows))}"
            f" ({held_out:,} held out) at a rate of {train.learning_rate:g}"
            + (f", through the {head.readout.kind} readout" if head.readout else "")
            + (f", with {head.pooling} pooling." if head.pooling else ", as text to text." if head.prompt else ".")
        )
        params, result = workdir.train(objective, train, description, tokenizer)
        description = replace(description, head=replace(head, task=objective.scored[""].task))
        with staged_folder(workdir.path / REPORT) as report:
            for suffix, scored in objective.scored.items():
                write_report(report / suffix.lstrip("_"), scored)
        result = workdir.finish(result | objective.scores | _mix(params), description, tokenizer, plain(params))
        show_scores(objective.scored[""].scores)
        logger.info(f"The held-out predictions and their report are in {workdir.name}/{REPORT}.")
        return result


def _warn_of_duplicates(splits: Splits) -> None:
    if isinstance(splits.task, TableTask) and not splits.dev_files:
        seen = {text_key(example.texts) for example in splits.train}
        if count := sum(text_key(example.texts) in seen for example in splits.dev[""]):
            logger.warning(
                f"{count:,} of the held-out rows repeat a text that is trained on, which flatters the scores."
                " Remove the duplicates, or give --eval_data."
            )


def _mix(params: Params) -> dict[str, Any]:
    """The learned share of each layer, from the lowest, and the scale."""
    if "mix" not in params:
        return {}
    shares, gamma = jax.nn.softmax(params["mix"]["logits"]).tolist(), float(params["mix"]["gamma"])
    logger.info(f"The layers are mixed as {' : '.join(f'{share:.2f}' for share in shares)}, times {gamma:.2f}.")
    return {"mix": shares, "gamma": gamma}


def _windows(predictor: Predictor, examples: Iterable[Any], training: bool) -> tuple[int, list[Window]]:
    """Checks and counts the examples, and gives the windows of those to train on."""
    head, tally, count, kept = predictor.head, Tally(), 0, []
    for chunk, grouped in predictor.windows(examples, training):
        count += sum(map(head.task.count, chunk))
        for windows in grouped:
            tally.add(window.text for window in windows)
            kept += windows if training else []
    tally.warn_if_cut(head.max_length, head.task, " --max_length sets the limit.")
    require(kept or not training, "--data holds no text to train on.")
    return count, kept


def _choose(train: TrainConfig, head: Head, shape: EncoderConfig, windows: int, tuning: Tuning) -> dict[str, Any]:
    """A value for each flag of the recipe that was left unset."""
    whole = _with_defaults(train, head, shape, windows, tuning)
    chosen = {f"train.{name}": value for name, value in vars(whole).items() if value != getattr(train, name)}
    head_rate = tuning.head_learning_rate or max(_head_rate(head, shape, tuning), whole.learning_rate or 0)
    return chosen | {"head_learning_rate": head_rate}


def _with_defaults(train: TrainConfig, head: Head, shape: EncoderConfig, windows: int, tuning: Tuning) -> TrainConfig:
    """Small encoders want higher rates and more epochs than BERT-base, and a small table wants enough steps."""
    size, steps = shape.layers * shape.width / (12 * 768), math.ceil(windows / train.batch)
    if head.readout and (tuning.freeze or not shape.layers):
        train = with_readout_defaults(train, head.readout, steps)
    elif head.readout and isinstance(shape, ElmoConfig):
        train = replace(with_readout_defaults(train, head.readout, steps), learning_rate=train.learning_rate)
    recipe = head.task.recipe
    epochs = min(max(recipe.epochs or (3 if size > 0.2 else 4), math.ceil(200 / steps)), 20)
    if train.learning_rate is None:
        total = train.steps or steps * (train.epochs or epochs)
        rate = max(4e-5 * size**-0.6 * min(1000 / total, 1) ** 0.5, 2e-5)  # a long run at a short one's rate overfits
        rate *= 3 if getattr(shape, "family", None) == "t5" and not tuning.lora else 1  # its weights are far larger
        rate = min(float(f"{rate:.0e}") * (10 if tuning.lora else recipe.pace), 2e-3 if tuning.lora else 1e-3)
        train = replace(train, learning_rate=5e-3 if tuning.freeze else round(rate, 9))
    if not train.has_budget:
        train = replace(train, epochs=20 if train.patience else epochs)
    return replace(train, eval_every=train.eval_every or steps) if train.patience else train


def _head_rate(head: Head, shape: EncoderConfig, tuning: Tuning) -> float:
    """What is new on a tuned encoder may need more than the encoder's rate."""
    if not shape.layers or (tuning.freeze and head.readout):
        return 0
    return READOUTS[str(head.readout.kind)].rate if head.readout else head.task.recipe.head_rate or 0


def _find_files(config: TaskData, task: Task) -> tuple[list[Path], dict[str, list[Path]]]:
    """The training files, and each split to score by the suffix of its scores' names."""
    data = DataFiles(config.data, task)
    train = data.split_or_all("train", "Give the file.")
    if config.eval_data:
        return train, {"": DataFiles(config.eval_data, task, "--eval_data").split_or_all("dev", "Give the file.")}
    if train == data.files:
        return train, {}
    dev = {"": data.split("dev"), "_mismatched": data.split("dev_mismatched")}
    return train, {suffix: files for suffix, files in dev.items() if files and dev[""] not in ([], train)}
