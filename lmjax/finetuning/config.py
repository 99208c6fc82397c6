"""The settings of a fine-tuning run."""

import math
from dataclasses import field
from typing import Literal

from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.finetuning.objective import Tuning
from lmjax.models.baselines import ReadoutConfig
from lmjax.models.pooling import Pooling
from lmjax.tasks.base.options import TaskOptions
from lmjax.tasks.catalog import find_task
from lmjax.training.config import TrainConfig
from lmjax.training.precision import DTypeName


@settings
class _Files:
    task: str = ""
    """classify, regress or tag for your own data; ner, squad, nq, coref, gap, wsc; glue or its tasks; a .py file."""
    data: str = ""
    """The task's folder; or one file, of which a seeded tenth is held out."""
    eval_data: str | None = None
    """A file to score on, in place of the dev split or the held-out tenth."""
    max_length: int | None = None
    """The most tokens that the encoder reads at once; by default a sentence embedder's own number, else the task's."""


@settings
class _Encoder:
    model: str = ""
    """A workdir, a checkpoint, a saved model, a Hugging Face folder or hub name, ELMo's folder, or word vectors."""


@settings
class TaskData(TaskOptions, _Files):
    """A task and its files. The last base's flags lead in `--help`."""


@settings
class FinetuneConfig(Tuning, TaskData, _Encoder):
    """Fine-tunes an encoder on a task, and scores it on the dev split."""

    scratch: bool = False
    """Keep the encoder's shape and tokenizer, and start from fresh weights."""
    pooling: Pooling | None = None
    """A text's vector; by default a sentence embedder's own, else its family's, or for a frozen encoder the mean."""
    as_text: bool | None = None
    """Have an encoder-decoder write its answers; by default for one label, stsb and squad. Else its encoder serves."""
    dropout: float | None = None
    """Dropout everywhere; by default the model's own."""
    layers: Literal["mix", "top"] | None = None
    """A learned mix of the layers, or the top one; by default the mix for ELMo and frozen encoders, but no embedder."""
    cache_gb: float = 10.0
    """The most disk that frozen encoders' layers may take, so that they are computed once. 0 keeps none."""
    readout: ReadoutConfig = field(default_factory=ReadoutConfig)
    vector_width: int | None = None
    """The size of random word vectors, by default 100: without `model`, or beside ELMo, where 0 is none."""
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
        for name in ("dropout", "label_smoothing"):
            require(0 <= (getattr(self, name) or 0) < 1, f"`{name}` must be from 0 to under 1.")
        for name in ("lora", "head_learning_rate", "min_count"):
            require(getattr(self, name) is None or 0 < getattr(self, name) < math.inf, f"`{name}` must be positive.")
        for name in ("vector_width", "cache_gb"):
            require((getattr(self, name) or 0) >= 0, f"`{name}` must be 0 or more.")
        require(
            not self.vectors or self.vector_width is None,
            "`vector_width` is for random word vectors, and `vectors` has its own.",
        )
        require(not (self.lora and self.freeze), "`lora` changes the encoder, and `freeze` keeps it. Give one of them.")

    @property
    def workdir_name(self) -> str:
        """The folder that `workdir` names, or else the task's own under `runs/`."""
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
