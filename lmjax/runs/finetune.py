"""Fine-tuning: from an encoder and labelled examples to a model that answers a task."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from lmjax.data.files import fingerprint
from lmjax.errors import require
from lmjax.models.baselines import ReadoutConfig
from lmjax.models.encoders import EncoderConfig, plain
from lmjax.models.readout import Pooling
from lmjax.models.transformer import TransformerConfig
from lmjax.models.vectors import VectorsConfig, parted
from lmjax.models.weights import fingerprint_weights
from lmjax.pretrained.loading import load_model
from lmjax.pretrained.model import Model
from lmjax.pretrained.saved import Description
from lmjax.runs.baselines import READOUTS, choose_readout, with_readout_defaults
from lmjax.runs.report import show_scores, write_report
from lmjax.runs.task_words import fit_vocabulary, no_vectors
from lmjax.runs.workdir import REPORT, open_workdir
from lmjax.tasks.catalog import find_task
from lmjax.tasks.objective import FineTuning, Tuning
from lmjax.tasks.predictor import Head, Predictor, Tally
from lmjax.tasks.splits import DataFiles, hold_out, read_examples
from lmjax.tasks.task import Task, TaskOptions, Window
from lmjax.text.tokenizer import Tokenizer
from lmjax.text.word_tokenizer import WordTokenizer
from lmjax.training.config import TrainConfig
from lmjax.training.devices import DTypeName, check_batch_size, fastest_dtype

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Files:
    task: str = ""
    """classify, regress or tag for your own data; ner, squad, nq, coref, gap, wsc; glue, or one of its tasks."""
    data: str = ""
    """The task's folder; or one file, of which a seeded tenth is held out."""
    eval_data: str | None = None
    """A file to score on, in place of the dev split or the held-out tenth."""
    max_length: int | None = None
    """The most tokens that the encoder reads at once; by default the task's own, or the model's limit if lower."""


@dataclass(frozen=True)
class _Encoder:
    model: str = ""
    """A workdir, a checkpoint, a saved model, a Hugging Face folder or hub name, or a file of word vectors."""


@dataclass(frozen=True)
class TaskData(TaskOptions, _Files):
    """A task and its files. The last base's flags lead in `--help`."""


@dataclass(frozen=True)
class FinetuneConfig(Tuning, TaskData, _Encoder):
    """Fine-tunes an encoder on a task, and scores it on the dev split."""

    scratch: bool = False
    """Keep the encoder's shape and tokenizer, and start from fresh weights."""
    pooling: Pooling | None = None
    """A text's vector; by default BERT's pooler where the model has one and is not frozen, else the mean."""
    dropout: float | None = None
    """Dropout everywhere; by default the model's own."""
    readout: ReadoutConfig = field(default_factory=ReadoutConfig)
    width: int | None = None
    """With a readout and no --model: the size of random word vectors, by default 100."""
    min_count: int = 2
    """On word vectors: a word of the task that has no vector gets one if it occurs this often."""
    train: TrainConfig = field(default_factory=TrainConfig)
    dtype: DTypeName | None = None
    """The type of the matrix products; by default bfloat16 where the hardware is faster with it."""
    workdir: str | None = None
    """The run's folder; by default runs/ and the config's name, or else the task's."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("dropout", "label_smoothing"):
            require(0 <= (getattr(self, name) or 0) < 1, f"--{name} must be from 0 to under 1.")
        for name in ("lora", "head_learning_rate", "width", "min_count"):
            require(getattr(self, name) is None or 0 < getattr(self, name) < math.inf, f"--{name} must be positive.")
        require(not (self.lora and self.freeze), "--lora changes the encoder, and --freeze keeps it. Give one of them.")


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
    train = read_examples(task, train_files, config)
    task = task.fitted(train)
    dev = {suffix: read_examples(task, files, config) for suffix, files in dev_files.items()}
    if not dev:
        train, dev[""] = hold_out(task, train)
    return Splits(task, train, dev, train_files, [file for files in dev_files.values() for file in files])


def finetune_task(config: FinetuneConfig) -> dict[str, Any]:
    """Starts or resumes the run, and gives its scores on the dev split."""
    splits = read_splits(config)
    recipe, parts = splits.task.recipe, jax.device_count() * config.train.accumulation
    train = replace(config.train, batch_size=config.train.batch_size or -(-recipe.batch_size // parts) * parts)
    check_batch_size(train)
    require(splits.task.smooths or not config.label_smoothing, "--label_smoothing has no meaning for this head.")
    model, tuned = _start(config, splits)
    description, head, given = _adapt(model, splits.task, config)
    encoder, tokenizer = description.encoder(config.dtype or fastest_dtype()), model.tokenizer
    if isinstance(tokenizer, WordTokenizer):
        tokenizer = WordTokenizer(tokenizer.words, tokenizer.lowercase, bool(head.readout and head.readout.spells))
    if tuned is not None:
        encoder, given = encoder.clone(tuned=len(tuned)), parted(given, tuned)
    contents = {
        "model": fingerprint_weights(model.weights),
        "data": fingerprint(splits.train_files),
        "eval_data": fingerprint(splits.dev_files),
    }
    with open_workdir(config.workdir or f"runs/{head.task.name}", replace(config, train=train), contents) as workdir:
        if result := workdir.result:
            return result
        held_out = sum(_windows(head, dev, tokenizer, False)[0] for dev in splits.dev.values())
        count, windows = _windows(head, splits.train, tokenizer, True)
        train = _with_defaults(train, head, description.config, len(windows), config)
        head_rate = config.head_learning_rate or max(_head_rate(head, description.config), train.learning_rate or 0)
        predictor = Predictor(head, encoder, tokenizer)
        tuning = replace(config, head_learning_rate=head_rate)
        objective = FineTuning(predictor, windows, splits.dev, given, train, tuning)
        logger.info(
            f"Fine-tuning on {count:,} examples{f' in {len(windows):,} windows' * (count != len(windows))}"
            f" ({held_out:,} held out) at a rate of {train.learning_rate:g}"
            + (f", through the {head.readout.kind} readout" if head.readout else "")
            + (f", with {head.pooling} pooling." if head.pooling else ".")
        )
        params, result = workdir.train(objective, train, description, tokenizer)
        description = replace(description, head=replace(head, task=objective.scored[""].task))
        result = workdir.finish(result | objective.scores, description, tokenizer, plain(params))
        for suffix, scored in objective.scored.items():
            write_report(workdir.path / REPORT / suffix.lstrip("_"), scored)
        show_scores(objective.scored[""].scores)
        logger.info(f"The held-out predictions and their report are in {workdir.path / REPORT}.")
        return result


def _start(config: FinetuneConfig, splits: Splits) -> tuple[Model, np.ndarray | None]:
    """The model to start from; and for word vectors, the rows that training can reach."""
    require(not (config.model and config.width), "--width is for random word vectors, and --model has its own.")
    random = not config.model
    missing = "--model is missing. Give a workdir, a model's folder, a hub name or a file of word vectors"
    require(config.model or config.readout.kind, f"{missing}; or a baseline, such as --config=bilstm.")
    model = no_vectors(config.width or 100) if random else load_model(str(config.model), "--model")
    if not isinstance(model.tokenizer, WordTokenizer):
        return model, None
    require(not config.lora, "--lora is for a transformer's matrices. Word vectors have none.")
    if config.scratch:
        model = no_vectors(model.config.width, model.tokenizer.lowercase)
    elif config.freeze and not random:
        return model, None
    return fit_vocabulary(model, splits.task, splits.train, config.min_count, config.train.seed)


def _windows(head: Head, examples: Iterable[Any], tokenizer: Tokenizer, training: bool) -> tuple[int, list[Window]]:
    """Checks and counts the examples, and gives the windows of those to train on."""
    tally, count, kept = Tally(), 0, []
    for chunk, grouped in head.featurize(examples, tokenizer, training):
        count += sum(map(head.task.count, chunk))
        for windows in grouped:
            tally.add(window.text for window in windows)
            kept += windows if training else []
    tally.warn_if_cut(head.max_length, head.task, " --max_length sets the limit.")
    require(kept or not training, "--data holds no text to train on.")
    return count, kept


def _with_defaults(train: TrainConfig, head: Head, shape: EncoderConfig, windows: int, tuning: Tuning) -> TrainConfig:
    """Small encoders want higher rates and more epochs than BERT-base, and a small table wants enough steps."""
    size, steps = shape.layers * shape.width / (12 * 768), math.ceil(windows / train.batch)
    if head.readout and (tuning.freeze or not shape.layers):
        train = with_readout_defaults(train, head.readout, steps)
    recipe = head.task.recipe
    epochs = min(max(recipe.epochs or (3 if size > 0.2 else 4), math.ceil(200 / steps)), 20)
    if train.learning_rate is None:
        total = train.steps or steps * (train.epochs or epochs)
        rate = max(4e-5 * size**-0.6 * min(1000 / total, 1) ** 0.5, 2e-5)  # a long run at a short one's rate overfits
        rate = min(float(f"{rate:.0e}") * (10 if tuning.lora else recipe.pace), 2e-3 if tuning.lora else 1e-3)
        train = replace(train, learning_rate=5e-3 if tuning.freeze else round(rate, 9))
    if not train.has_budget:
        train = replace(train, epochs=20 if train.patience else epochs)
    return replace(train, eval_every=train.eval_every or steps) if train.patience else train


def _head_rate(head: Head, shape: EncoderConfig) -> float:
    """What is new on a transformer may need more than the transformer's rate."""
    if not shape.layers:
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


def window_length(task: Task, asked: int | None, limit: int) -> int:
    require(asked is None or asked >= 8, "--max_length must be 8 or more.")
    require((asked or 0) <= limit, f"--max_length={asked} exceeds the model's {limit} tokens.")
    return asked or min(task.recipe.max_length, limit)


def _adapt(model: Model, task: Task, config: FinetuneConfig) -> tuple[Description, Head, dict[str, Any]]:
    """The fine-tuned model's description and head, and the weights that it takes over. A head that fits is kept."""
    shape, old, words = model.config, model.description.head, isinstance(model.config, VectorsConfig)
    readout = choose_readout(config.readout, task, model)
    if config.dropout is not None:
        readout = readout and replace(readout, dropout=config.dropout)
        if isinstance(shape, TransformerConfig):
            shape = replace(shape, dropout=config.dropout, attention_dropout=config.dropout)
    same_readout = old and _layout(old.readout) == _layout(readout)
    kept = task.through(old.task) if old and same_readout and not config.scratch else None

    pooling: Pooling | None = None
    if task.sees in ("segments", "both"):
        trained: Pooling = "relu_pooler" if old and old.pooling == "relu_pooler" else "pooler"
        usual: Pooling = trained if "pooler" in model.weights and not config.freeze else "mean"
        pooling = config.pooling or (
            old.pooling if old and kept else READOUTS[str(readout.kind)].pooling if readout else usual
        )
        choices = ("mean", "max", "sum") if readout else ("mean", "cls", "pooler", "relu_pooler")
        require(pooling in choices, f"--pooling must be one of {', '.join(choices)} for this model.")
    require(pooling or not config.pooling, f"--pooling has no meaning for the task {task.name}. Leave it out.")
    head = Head(kept or task, pooling, window_length(task, config.max_length, shape.max_length), readout)
    parts = ["encoder", "pooler", *(["readout", "head"] if old and kept and pooling == old.pooling else [])]
    given = (
        {} if config.scratch and not words else {part: model.weights[part] for part in parts if part in model.weights}
    )
    return Description(shape, model.description.vocab_size, head), head, given


def _layout(readout: ReadoutConfig | None) -> object:
    """What decides the shapes of its weights."""
    return readout and (readout.kind, readout.hidden, readout.characters)
