"""Fine-tuning: from an encoder and labelled examples to a model that answers a task."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import jax

from lmjax.common.arrays import Params
from lmjax.common.errors import require
from lmjax.config.presets import override
from lmjax.data.files import fingerprint
from lmjax.finetuning.baselines import READOUTS, with_readout_defaults
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.duplicates import count_duplicates, pack_hashes, record_hashes, unpack_hashes, warn_of_duplicates
from lmjax.finetuning.objective import FinetuningObjective, Tuning
from lmjax.finetuning.report import log_label_scores, write_report
from lmjax.finetuning.splits import Splits, read_splits, report_omissions
from lmjax.finetuning.transfer import Transfer, starting_model, transfer, with_model_defaults
from lmjax.inference.evaluation import Evaluation
from lmjax.inference.head_predictor import HeadPredictor
from lmjax.inference.loading import load
from lmjax.inference.make_predictor import make_predictor
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.model import Model
from lmjax.inference.predictor import Predictor
from lmjax.inference.saved_model import EMBEDDING_PARTS, read_description
from lmjax.io.buckets import Directory
from lmjax.io.storage import atomic_folder_update
from lmjax.io.workdir_names import CHECKPOINTS, MODEL
from lmjax.models.elmo import ElmoConfig
from lmjax.models.encoders import EncoderConfig, merge_trained_weights
from lmjax.models.weights import fingerprint_weights
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.task import Task, Window
from lmjax.tasks.custom import FileTask
from lmjax.training import hosts
from lmjax.training.batch_layout import check_batch_size
from lmjax.training.config import TrainConfig
from lmjax.training.precision import fastest_dtype
from lmjax.workdir.run_folder import REPORT, Workdir, open_workdir
from lmjax.workdir.run_record import read_data_record

logger = logging.getLogger(__name__)


def finetune_task(config: FinetuneConfig) -> dict[str, Any]:
    """Starts or resumes the run, and gives its scores on the dev split."""
    hosts.initialize(config.train)
    model = starting_model(config)
    config = with_model_defaults(config, model)
    recorded = read_data_record(config.workdir_name)
    splits = read_splits(config, recorded)
    parts = jax.device_count() * config.train.accumulation
    batch_size = config.train.batch_size or math.ceil(splits.task.finetune_defaults.batch_size / parts) * parts
    config = replace(config, train=replace(config.train, batch_size=batch_size))
    check_batch_size(config.train)
    require(
        splits.task.supports_label_smoothing or not config.label_smoothing,
        "`label_smoothing` has no meaning for this head.",
    )
    start = transfer(model, splits.task, splits.train, config)
    contents = {"model": _model_hash(config, model, recorded), **_other_hashes(config, splits, start)}
    with open_workdir(config.workdir_name, config, contents, may_change=["cache_gb"], data=splits.record) as workdir:
        if result := workdir.result:
            _finish_report(workdir, config, splits)
            return result
        earlier_texts = b"" if config.scratch else model.description.trained_texts
        return _train(workdir, config, splits, _with_stored_head(start, workdir), earlier_texts)


def _model_hash(config: FinetuneConfig, model: Model, recorded: Mapping[str, Any]) -> str:
    """Hashes the starting weights. For a run that lmjax's first release began, it is the hash that that one took."""
    if recorded["rules_version"] != 1:
        return fingerprint_weights(model.weights)
    first_model = recorded.get("first_model", {})
    if first_model.get("name") == config.model and getattr(model.config, "token_types", None) == 1:
        return first_model["hash"]  # That release may have hashed a second token type, which is no longer loaded.
    return fingerprint_weights(
        {part: tensors for part, tensors in model.weights.items() if part not in EMBEDDING_PARTS}
    )


def _other_hashes(config: FinetuneConfig, splits: Splits, start: Transfer) -> dict[str, str | None]:
    """Hashes the word vectors and the files that the settings name, so that a resumed run can check them."""
    contents = {
        "vectors": fingerprint_weights(start.given.get("words", {})) if config.vectors else None,
        "data": fingerprint(splits.train_files),
        "eval_data": fingerprint(splits.dev_files),
    }
    if isinstance(splits.task, FileTask):
        contents["task"] = fingerprint([Path(config.task).expanduser()])
    return contents


def _with_stored_head(start: Transfer, workdir: Workdir) -> Transfer:
    """Gives a resumed run the head, task and tokenizer that it stored, whatever a new run would choose."""
    tokenizer = workdir.tokenizer
    if tokenizer is None:
        return start
    description = read_description(workdir.path / CHECKPOINTS)
    head = _with_code(description.task_head, start.head.task)
    given = start.given
    if head != start.head:
        given = {part: weights for part, weights in given.items() if part != "head"}
    if getattr(description.config, "token_types", 0) != getattr(start.description.config, "token_types", 0):
        given = given | {"encoder": load(workdir.name).params}  # The run's own weights have the type that it uses.
    return Transfer(replace(description, head=head), head, tokenizer, given)


def _train(
    workdir: Workdir, config: FinetuneConfig, splits: Splits, start: Transfer, earlier_texts: bytes
) -> dict[str, Any]:
    """Trains, saves the model with its result, and then writes the report."""
    description, head, tokenizer, given = start
    predictor = make_predictor(head, description.build_encoder(config.dtype or fastest_dtype()), tokenizer)
    dev = {suffix: _survey(predictor, examples, training=False) for suffix, examples in splits.dev.items()}
    train = _survey(predictor, splits.train, training=True)
    trained_texts = {*train.keys, *unpack_hashes(earlier_texts)}
    description = replace(description, trained_texts=pack_hashes(trained_texts))
    tallies = [survey.tally for survey in [train, *dev.values()]]
    total = TruncationCounter(
        examples=sum(tally.examples for tally in tallies), truncated=sum(tally.truncated for tally in tallies)
    )
    total.warn_if_cut(head.max_length, head.task, " `max_length` sets the limit.")
    summary = {"train_examples": train.count_examples, "cut": total.truncated, **report_omissions(splits.reading)}

    defaults = _choose(config.train, head, description.config, len(train.windows), config)
    config = override(config, workdir.record_defaults(defaults))
    if config.freeze and config.cache_gb and description.config.layers and "encoder" in given:
        _cache_frozen_layers(predictor, given["encoder"], train.windows, splits, config.cache_gb)
    objective = FinetuningObjective(predictor, train.windows, splits.dev, given, config.train, config)
    _log_start(head, train, sum(survey.count_examples for survey in dev.values()), config.train)
    params, result = workdir.train(objective, config.train, description, tokenizer)

    result |= objective.scores | summary | _mix(params)
    for suffix, scored in objective.scored.items():
        duplicates = count_duplicates(scored, dev[suffix].keys, trained_texts)
        result |= {key + suffix: value for key, value in duplicates.items()}
    description = replace(description, head=replace(head, task=objective.scored[""].task))
    result = workdir.finish(result, description, tokenizer, merge_trained_weights(params))
    _write_reports(workdir, objective.scored)
    log_label_scores(objective.scored[""].scores)
    warn_of_duplicates(result, head.task.main_scores)
    logger.info(f"The held-out predictions and their report are in {workdir.name}/{REPORT}.")
    return result


def _write_reports(workdir: Workdir, scored: Mapping[str, Evaluation]) -> None:
    with atomic_folder_update(workdir.path / REPORT) as report:
        for suffix, split in scored.items():
            write_report(report / suffix.lstrip("_"), split)


def _finish_report(workdir: Workdir, config: FinetuneConfig, splits: Splits) -> None:
    """Writes the report of a run that was killed after it had saved its model."""
    if hosts.is_multi_host() or Directory(f"{workdir.name}/{REPORT}").paths():
        return
    model = load(f"{workdir.name}/{MODEL}", config.dtype or fastest_dtype())
    predictor = make_predictor(_with_code(model.description.task_head, splits.task), model.module, model.tokenizer)
    scored = {
        suffix: predictor.score(model.weights, dev, TruncationCounter(), tune_thresholds=True)
        for suffix, dev in splits.dev.items()
    }
    _write_reports(workdir, scored)


def _with_code(stored: HeadConfig, task: Task) -> HeadConfig:
    """Puts back the code of a task that is defined in the user's own file, which a stored head lacks."""
    return replace(stored, task=task) if isinstance(task, FileTask) else stored


@dataclass
class _Survey:
    """The counts, hashes and windows that one pass over a split collects."""

    count_examples: int = 0
    tally: TruncationCounter = field(default_factory=TruncationCounter)
    keys: list[bytes] = field(default_factory=list)
    """The hash of each example's texts."""
    windows: list[Window] = field(default_factory=list)
    """These are kept only for the training split."""


def _survey(predictor: Predictor, examples: Iterable[Any], training: bool) -> _Survey:
    """Featurizes every example, so that a fault in any is found before training."""
    survey = _Survey()
    for chunk, grouped in predictor.featurize_chunks(record_hashes(predictor.task, examples, survey.keys), training):
        survey.count_examples += sum(map(predictor.task.count_examples, chunk))
        for windows in grouped:
            survey.tally.add(window.text for window in windows)
            if training:
                survey.windows += windows
    require(survey.windows or not training, "`data` holds no text to train on.")
    return survey


def _cache_frozen_layers(
    predictor: Predictor, encoder: Params, train: list[Window], splits: Splits, gigabytes: float
) -> None:
    """Runs the frozen encoder over every text once, and keeps its outputs on disk for training to read."""
    if hosts.is_multi_host():
        return
    assert isinstance(predictor, HeadPredictor)
    dev = (
        windows for split in splits.dev.values() for _, chunk in predictor.featurize_chunks(split) for windows in chunk
    )
    texts = [window.text for windows in chain([train], dev) for window in windows]
    predictor.cache_encoder_layers(encoder, texts, gigabytes)


def _log_start(head: HeadConfig, train: _Survey, held_out: int, config: TrainConfig) -> None:
    message = f"Fine-tuning on {train.count_examples:,} examples"
    if train.count_examples != len(train.windows):
        message += f" in {len(train.windows):,} windows"
    message += f" ({held_out:,} held out) at a rate of {config.learning_rate:g}"
    if head.readout:
        message += f", through the {head.readout.kind} readout"
    if head.pooling:
        message += f", with {head.pooling} pooling"
    elif head.prompt:
        message += ", as text to text"
    logger.info(f"{message}.")


def _mix(params: Params) -> dict[str, Any]:
    """The learned share of each layer, from the lowest, and the scale."""
    if "mix" not in params:
        return {}
    shares, gamma = jax.nn.softmax(params["mix"]["logits"]).tolist(), float(params["mix"]["gamma"])
    logger.info(f"The layers are mixed as {' : '.join(f'{share:.2f}' for share in shares)}, times {gamma:.2f}.")
    return {"mix": shares, "gamma": gamma}


def _choose(train: TrainConfig, head: HeadConfig, shape: EncoderConfig, windows: int, tuning: Tuning) -> dict[str, Any]:
    """A value for each flag of the recipe that was left unset."""
    whole = _with_defaults(train, head, shape, windows, tuning)
    chosen = {f"train.{name}": value for name, value in vars(whole).items() if value != getattr(train, name)}
    head_rate = tuning.head_learning_rate or max(_head_rate(head, shape, tuning), whole.learning_rate or 0)
    return chosen | {"head_learning_rate": head_rate}


def _with_defaults(
    train: TrainConfig, head: HeadConfig, shape: EncoderConfig, windows: int, tuning: Tuning
) -> TrainConfig:
    """Small encoders want higher rates and more epochs than BERT-base, and a small table wants enough steps."""
    size, steps = shape.layers * shape.width / (12 * 768), math.ceil(windows / train.batch)
    if head.readout and (tuning.freeze or not shape.layers):
        train = with_readout_defaults(train, head.readout, steps)
    elif head.readout and isinstance(shape, ElmoConfig):
        train = replace(with_readout_defaults(train, head.readout, steps), learning_rate=train.learning_rate)
    recipe = head.task.finetune_defaults
    epochs = min(max(recipe.epochs or (3 if size > 0.2 else 4), math.ceil(200 / steps)), 20)
    if train.learning_rate is None:
        total = train.steps or steps * (train.epochs or epochs)
        rate = max(4e-5 * size**-0.6 * min(1000 / total, 1) ** 0.5, 2e-5)  # a long run at a short one's rate overfits
        rate *= 3 if getattr(shape, "family", None) == "t5" and not tuning.lora else 1  # its weights are far larger
        rate = min(
            float(f"{rate:.0e}") * (10 if tuning.lora else recipe.learning_rate_scale), 2e-3 if tuning.lora else 1e-3
        )
        train = replace(train, learning_rate=5e-3 if tuning.freeze else round(rate, 9))
    if not train.has_budget:
        train = replace(train, epochs=20 if train.patience else epochs)
    return replace(train, eval_every=train.eval_every or steps) if train.patience else train


def _head_rate(head: HeadConfig, shape: EncoderConfig, tuning: Tuning) -> float:
    """What is new on a tuned encoder may need more than the encoder's rate."""
    if not shape.layers or (tuning.freeze and head.readout):
        return 0
    return (
        READOUTS[str(head.readout.kind)].rate if head.readout else head.task.finetune_defaults.head_learning_rate or 0
    )
