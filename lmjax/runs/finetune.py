"""Fine-tuning: from an encoder and labelled examples to a model that answers a task."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.data.files import fingerprint
from lmjax.errors import UserError, require
from lmjax.models.readout import Pooling
from lmjax.models.transformer import TransformerConfig
from lmjax.models.weights import fingerprint_weights
from lmjax.pretrained.loading import load_model
from lmjax.pretrained.model import Model, warn_if_cut
from lmjax.pretrained.saved import Description, Head
from lmjax.runs.workdir import open_workdir
from lmjax.tasks.catalog import find_task
from lmjax.tasks.objective import FineTuning, Predictor, Split
from lmjax.tasks.splits import find_split, task_files
from lmjax.tasks.task import ReadOptions, Task
from lmjax.text.tokenizer import Tokenizer
from lmjax.training.config import TrainConfig
from lmjax.training.devices import DTypeName, check_batch_size, fastest_dtype

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinetuneConfig(ReadOptions):
    """Fine-tunes an encoder on a task, and scores it on the dev split."""

    model: str = ""
    """A workdir, a checkpoint, a saved model, or a Hugging Face folder or hub name."""
    task: str = ""
    """cola, sst2, mrpc, stsb, qqp, mnli, qnli, rte or wnli; classify or regress for your own table."""
    data: str = ""
    """The task's folder, or one file, of which a seeded tenth is held out."""
    eval_data: str | None = None
    """A file to score on, in place of the dev split or the held-out tenth."""
    freeze: bool = False
    """Train only what sits on top of the encoder."""
    scratch: bool = False
    """Keep the encoder's shape and tokenizer, and start from fresh weights."""
    pooling: Pooling | None = None
    """A text's vector; by default BERT's pooler where the model has one and is not frozen, else the mean."""
    max_length: int | None = None
    """Texts are cut to this many tokens; by default 128, or the model's limit if that is lower."""
    dropout: float | None = None
    """Dropout everywhere; by default the model's own."""
    label_smoothing: float = 0.0
    """The share of each class target that is spread over all labels."""
    train: TrainConfig = field(default_factory=TrainConfig)
    dtype: DTypeName | None = None
    """The type of the matrix products; by default bfloat16 where the hardware is faster with it."""
    workdir: str | None = None
    """The run's folder; by default runs/ and the task's name."""

    def __post_init__(self) -> None:
        for name in ("dropout", "label_smoothing"):
            require(0 <= (getattr(self, name) or 0) < 1, f"--{name} must be from 0 to under 1.")
        require(self.max_length is None or self.max_length >= 4, "--max_length must be 4 or more.")


def read_examples(task: Task, files: Sequence[Path], options: ReadOptions) -> list[Any]:
    examples = [example for file in files for example in task.read(file, options)]
    require(examples, f"{', '.join(map(str, files))} holds no examples.")
    return examples


def prepare(head: Head, examples: Sequence[Any], tokenizer: Tokenizer, remedy: str = "") -> Split:
    targets = head.task.targets(examples)
    texts = head.task.featurize(examples, tokenizer, head.max_length)
    warn_if_cut(texts, head.max_length, remedy)
    return Split(texts, targets)


def with_defaults(train: TrainConfig, shape: TransformerConfig, examples: int, freeze: bool) -> TrainConfig:
    """Small encoders want higher rates and more epochs than BERT-base, and a small table wants enough steps."""
    size = shape.layers * shape.width / (12 * 768)
    if train.learning_rate is None:
        train = replace(train, learning_rate=5e-3 if freeze else min(float(f"{4e-5 * size**-0.6:.0e}"), 1e-3))
    if not train.has_budget:
        enough = math.ceil(200 / math.ceil(examples / train.batch_size))
        train = replace(train, epochs=min(max(3 if size > 0.2 else 4, enough), 20))
    return train


def finetune(config: FinetuneConfig) -> dict[str, Any]:
    """Starts or resumes the run, and gives its scores on the dev split."""
    task = find_task(config.task).with_options(config)
    check_batch_size(config.train)
    train_files, dev_files = _find_files(config, task)
    examples = read_examples(task, train_files, config)
    task = task.fitted(examples)
    dev = {suffix: read_examples(task, files, config) for suffix, files in dev_files.items()}
    if not dev:
        examples, dev[""] = _hold_out(examples)

    model = load_model(str(config.model), "--model")
    description, given = _adapt(model, task, config)
    head = description.head
    assert head is not None
    contents = {
        "model": fingerprint_weights(model.weights),
        "data": fingerprint(train_files),
        "eval_data": fingerprint([file for files in dev_files.values() for file in files]),
    }
    with open_workdir(config.workdir or f"runs/{task.name}", config, contents) as workdir:
        if result := workdir.result:
            return result
        remedy = " --max_length sets the limit."
        held_out = {suffix: prepare(head, split, model.tokenizer, remedy) for suffix, split in dev.items()}
        split = prepare(head, examples, model.tokenizer, remedy)
        train = with_defaults(config.train, description.config, len(examples), config.freeze)
        predictor = Predictor(head.task, description.encoder(config.dtype or fastest_dtype()), head.pooling)
        objective = FineTuning(predictor, split, held_out, given, train, config.freeze, config.label_smoothing)
        logger.info(
            f"Fine-tuning on {len(examples):,} examples ({len(dev['']):,} held out)"
            f" at a rate of {train.learning_rate:g}, with {head.pooling} pooling."
        )
        return workdir.train(objective, train, description, model.tokenizer)


def _find_files(config: FinetuneConfig, task: Task) -> tuple[list[Path], dict[str, list[Path]]]:
    """The training files, and each split to score by the suffix of its scores' names."""
    files = task_files(str(config.data), task.name)
    dev = {}
    if train := find_split(files, "train"):
        found = {"": find_split(files, "dev"), "_mismatched": find_split(files, "dev_mismatched")}
        files, dev = (
            [train],
            {suffix: [file] for suffix, file in found.items() if file and found[""] not in (None, train)},
        )
    elif len(files) > 1 and Path(config.data).is_dir():
        names = ", ".join(file.name for file in files[:8])
        raise UserError(f"--data={config.data} has no file named as a train split (it has {names}). Give the file.")
    if config.eval_data:
        dev = {"": task_files(str(config.eval_data), task.name, "--eval_data")}
    return files, dev


def _hold_out(examples: list[Any]) -> tuple[list[Any], list[Any]]:
    """The same tenth in every run, so that runs with different seeds can be compared."""
    require(len(examples) > 1, "--data holds one example, too few to hold any out. Give more, or --eval_data.")
    order, count = np.random.default_rng(0).permutation(len(examples)), max(round(len(examples) / 10), 1)
    return [examples[index] for index in sorted(order[count:])], [examples[index] for index in sorted(order[:count])]


def _adapt(model: Model, task: Task, config: FinetuneConfig) -> tuple[Description, dict[str, Any]]:
    """The fine-tuned model's description, and the weights that it takes over. A head that fits is kept."""
    shape, old = model.config, model.description.head
    if config.dropout is not None:
        shape = replace(shape, dropout=config.dropout, attention_dropout=config.dropout)
    max_length = config.max_length or min(128, shape.max_length)
    require(max_length <= shape.max_length, f"--max_length={max_length} exceeds the model's {shape.max_length} tokens.")

    kept = task.through(old.task) if old and not config.scratch else None
    usual: Pooling = "pooler" if "pooler" in model.weights and not config.freeze else "mean"
    pooling = config.pooling or (old.pooling if old and kept else usual)
    parts = ["encoder", "pooler", *(["head"] if old and kept and pooling == old.pooling else [])]
    given = {} if config.scratch else {part: model.weights[part] for part in parts if part in model.weights}
    return Description(shape, model.description.vocab_size, Head(kept or task, pooling, max_length)), given
