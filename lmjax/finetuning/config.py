"""The settings of a fine-tuning run. `plan.py` and `schedule.py` choose each one that is left at None."""

import math
from dataclasses import field
from typing import Literal

from lmjax.common.arrays import DTypeName
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.finetuning.similarity.options import SIMILARITY_TASKS, SimilarityOptions
from lmjax.models.encoder_config import Pooling
from lmjax.models.readout_config import ReadoutConfig
from lmjax.tasks.base.options import TaskOptions
from lmjax.tasks.catalog import find_task
from lmjax.training.config import TrainConfig


@settings
class _TaskFiles:
    task: str = ""
    """classify, regress, tag, text_to_text, embedding, rerank; ner, squad, nq, coref, gap, wsc; GLUE's; a .py file."""
    data: str = ""
    """The task's folder; or one file, which is split to score the model."""
    eval_data: str | None = None
    """A file to score on, in place of the dev split or the held-out rows."""
    max_length: int | None = None
    """The most tokens that the encoder reads at once; by default a sentence embedder's own number, else the task's."""


@settings
class TaskData(TaskOptions, _TaskFiles):
    """A task, its files, and how they are read."""


@settings
class FinetuneConfig(SimilarityOptions, TaskData):
    """Fine-tunes an encoder on a task, and scores it on the dev split."""

    model: str = ""
    """A workdir, a checkpoint, a saved model, a Hugging Face folder or hub name, ELMo's folder, or word vectors."""
    unlabelled: str | None = None
    """classify: texts without labels. The classifier also trains on those that it can label with confidence."""
    cross_validate: bool | None = None
    """classify: train on all rows, and score and calibrate with two folds; by default with under 2,000 rows."""
    freeze: bool | None = None
    """Train only what sits on top of the encoder; by default for ELMo and CoVe, and to classify under 64 rows."""
    lora: int | None = None
    """Train LoRA adapters of this rank in place of the encoder's matrices. They are merged on saving."""
    head_learning_rate: float | None = None
    """The head's own peak rate; by default the encoder's, or higher where the head has much to learn."""
    label_smoothing: float = 0.0
    """The share of each class target that is spread over all labels."""
    word_deletion: float | None = None
    """classify: the share of words that each epoch deletes from the texts; by default 0.15 if labels have few rows."""
    scratch: bool = False
    """Keep the encoder's shape and tokenizer, and start from fresh weights."""
    pooling: Pooling | None = None
    """How a text's tokens become one vector; by default as a sentence embedder or the family does, or the mean."""
    as_text: bool | None = None
    """Have an encoder-decoder write its answers, in place of a head; by default for one label, stsb and squad."""
    dropout: float | None = None
    """One dropout rate for every layer; by default the model's own rates."""
    layers: Literal["mix", "top"] | None = None
    """Whether the head reads a learned mix of the layers or the top one. The mix is for ELMo and frozen encoders."""
    cache_gb: float = 10.0
    """The gigabytes of disk for caching frozen encoders' outputs, so that they are computed once. 0 caches none."""
    readout: ReadoutConfig = field(default_factory=ReadoutConfig)
    vector_width: int | None = None
    """The size of the random word vectors used without `model` or beside ELMo; by default 100. ELMo also takes 0."""
    vectors: str | None = None
    """Word vectors to set beside ELMo, in place of random ones: a model or a file."""
    min_count: int = 2
    """On word vectors: a word of the task that has no vector gets one if it occurs this often."""
    train: TrainConfig = field(default_factory=TrainConfig)
    dtype: DTypeName | None = None
    """The type of the matrix products; by default bfloat16 where the hardware is faster with it."""
    workdir: str | None = None
    """The run's folder; by default runs/ and the config's name, or else the task's."""

    def __post_init__(self) -> None:
        require(0 <= (self.dropout or 0) < 1, "`dropout` must be from 0 to under 1.")
        require(0 <= (self.word_deletion or 0) < 1, "`word_deletion` must be from 0 to under 1.")
        require(0 <= self.label_smoothing < 1, "`label_smoothing` must be from 0 to under 1.")
        for name in ("lora", "head_learning_rate", "token_learning_rate", "min_count", "max_documents"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"`{name}` must be positive.")
        require((self.vector_width or 0) >= 0, "`vector_width` must be 0 or more.")
        require((self.hard_negatives or 0) >= 0, "`hard_negatives` must be 0 or more.")
        require(0 <= self.margin < 1, "`margin` must be from 0 to under 1.")
        require(self.cache_gb >= 0, "`cache_gb` must be 0 or more.")
        require(
            not self.vectors or self.vector_width is None,
            "`vector_width` is for random word vectors, and `vectors` has its own.",
        )
        require(
            not (self.cross_validate and self.needs_one_training),
            "`cross_validate` trains three models, which `train.patience` and `train.minutes` cannot limit."
            " Give `train.epochs` instead.",
        )
        require(not (self.lora and self.freeze), "`lora` changes the encoder, and `freeze` keeps it. Give one of them.")

    @property
    def trains_similarity(self) -> bool:
        """Whether the run trains an embedder or a reranker, and not a head for a `Task`."""
        return self.task in SIMILARITY_TASKS

    @property
    def needs_one_training(self) -> bool:
        """Whether folds are ruled out. Early stopping needs a dev split, and folds would overrun a time budget."""
        return bool(self.train.patience or self.train.minutes)

    @property
    def workdir_name(self) -> str:
        """The folder that `workdir` names, or else the task's own under `runs/`."""
        if self.trains_similarity:
            return self.workdir or f"runs/{self.task}"
        return self.workdir or f"runs/{find_task(self.task).name}"


@settings
class SweepConfig(FinetuneConfig):
    """Fine-tunes with each setting of a grid and each seed, and reports the mean and the spread. The grid is BERT's."""

    batch_sizes: tuple[int, ...] = (16, 32)
    """The batch sizes to try, with spaces between."""
    learning_rates: tuple[float, ...] | None = None
    """The peak rates to try; by default 5e-5, 3e-5 and 2e-5, or on word vectors 4e-3, 2e-3 and 1e-3."""
    epochs: tuple[float, ...] = (2, 3, 4)
    """The numbers of epochs to try."""
    seeds: tuple[int, ...] = (0, 1, 2)
    """The seeds that each setting is run with."""
