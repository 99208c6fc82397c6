"""The settings of a training run."""

import math
from typing import ClassVar, Literal

from lmjax.common.errors import require
from lmjax.config.settings import settings

BUDGET_FIELDS = ("steps", "epochs", "minutes")
"""The fields that set a run's length. At most one may be given."""
_COUNT_FIELDS = (
    "accumulation",
    "fsdp",
    "hosts",
    "threads",
    "checkpoint_every",
    "keep_checkpoints",
    "log_every",
    "eval_every",
)
CHANGEABLE_ON_RESUME = (*_COUNT_FIELDS, "remat", "scan", "coordinator", "host")
"""The fields that do not change a run's results, and so may differ when it is resumed."""
OPTIMIZER_FIELDS = (
    "optimizer",
    "muon_learning_rate",
    "beta1",
    "beta2",
    "epsilon",
    "weight_decay",
    "clip_norm",
    "accumulation",
    "remat",
    "scan",
    "average",
    "average_every",
)
"""The fields that word vectors do not read, since those are trained by plain gradient descent."""


@settings
class TrainConfig:
    """The length of a run, its optimizer, its devices, and how often it logs, evaluates and saves."""

    # Setting one of these over a preset unsets the others.
    EXCLUSIVE_FIELDS: ClassVar[tuple[str, ...]] = BUDGET_FIELDS

    steps: int | None = None
    """The budget in optimizer steps."""
    epochs: float | None = None
    """The budget in passes over the data."""
    minutes: float | None = None
    """The budget in minutes of training, compilation aside. Such a run cannot be repeated exactly."""
    batch_size: int | None = None
    """Rows (pretraining) or examples (fine-tuning) in a step, over all devices; by default 32, or the method's own."""
    accumulation: int = 1
    """Micro-batches that a step is split into. It saves memory and leaves the run the same."""
    fsdp: int | None = None
    """Devices that share one copy of the weights and the optimizer's state; by default one for each 256 MB."""
    remat: bool | None = None
    """Gradient checkpointing of a transformer's blocks, which saves memory; by default if a step needs it."""
    scan: bool | None = None
    """Compile a transformer's blocks as one loop, which is quicker to compile; by default on a TPU."""
    coordinator: str | None = None
    """The first host's HOST:PORT. Cloud TPU and Slurm need neither this nor `train.hosts` and `train.host`."""
    hosts: int | None = None
    """The number of processes in the run."""
    host: int | None = None
    """This process's number, from 0."""
    threads: int | None = None
    """Cores that tokenize, and run word vectors' CPU kernels; by default all. On 1, a kernel's run repeats exactly."""
    seed: int = 0
    """Decides fresh weights, the order of the data, masks and dropout."""
    learning_rate: float | None = None
    """The peak rate. By default it suits the model's size."""
    schedule: Literal["linear", "cosine", "noam", "constant"] = "linear"
    """How the rate falls after warm-up: to zero, as 1/sqrt(step) for `noam`, or not at all."""
    warmup: float = 0.1
    """The share of the budget over which the rate rises."""
    warmup_steps: int | None = None
    """A fixed length of warm-up, in place of the share. 4,000 for `noam`."""
    optimizer: Literal["adamw", "muon", "adagrad"] = "adamw"
    """`muon` trains the blocks' matrices with Muon, and the rest with AdamW."""
    muon_learning_rate: float | None = 0.02
    """Muon's peak rate. In pretraining, `None` scales `fast_tiny`'s to a transformer's width, depth and batch."""
    beta1: float = 0.9
    """Adam's first-moment decay."""
    beta2: float | None = None
    """Adam's second-moment decay: 0.999, or 0.98 for `noam`."""
    epsilon: float | None = None
    """Adam's epsilon: 1e-6, or 1e-9 for `noam`. For Adagrad, the sum of squares that it starts from: 0.01."""
    weight_decay: float = 0.01
    """Decoupled decay of matrices and embeddings."""
    clip_norm: float = 1.0
    """Largest global norm of the gradient; 0 for no clipping."""
    checkpoint_every: int | None = None
    """Steps between checkpoints. By default, one every five minutes."""
    keep_checkpoints: int = 3
    """How many of the newest checkpoints stay on disk."""
    log_every: int = 20
    """Steps between records of the metrics."""
    eval_every: int | None = None
    """Steps between evaluations. By default a fifth of the budget, within 200 and 10,000."""
    patience: int | None = None
    """Early stopping: end after this many evaluations without a better score, and keep the best weights."""
    average: int = 1
    """Checkpoint averaging: save the mean of the weights at this many points, of which the last is the run's end."""
    average_every: float = 0.015
    """The share of the budget between two of those points."""

    def __post_init__(self) -> None:
        budgets = [f"`train.{name}`" for name in BUDGET_FIELDS if getattr(self, name) is not None]
        require(len(budgets) <= 1, f"Give one budget, not {' and '.join(budgets)}.")
        self._check_ranges()
        self._check_hosts()
        require(
            0 < self.average_every * max(self.average - 1, 1) < 1,
            "`train.average_every` must be positive, and leave room in the run for the points of `train.average`.",
        )
        require(
            self.average == 1 or not self.patience,
            "`train.patience` keeps the best weights, and `train.average` a mean of the last. Give `train.average=1`.",
        )

    def _check_ranges(self) -> None:
        sizes = ("batch_size", "accumulation", "learning_rate", "muon_learning_rate", "epsilon", "patience", "average")
        for name in (*BUDGET_FIELDS, *_COUNT_FIELDS, *sizes):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"`train.{name}` must be positive, not {value}.")
        for name in ("seed", "warmup_steps", "weight_decay", "clip_norm"):
            require(0 <= (getattr(self, name) or 0) < 2**32, f"`train.{name}` must be from 0 to under 2^32.")
        for name in ("warmup", "beta1", "beta2"):
            require(0 <= (getattr(self, name) or 0) < 1, f"`train.{name}` must be from 0 to under 1.")

    def _check_hosts(self) -> None:
        if self.host is not None or (self.hosts or 1) > 1:
            require(
                self.coordinator and self.host in range(self.hosts or 0),
                "Give `train.coordinator=HOST:PORT`, `train.hosts=N` and a `train.host` from 0 to under N together.",
            )
        if self.coordinator:
            _, colon, port = self.coordinator.rpartition(":")
            require(colon and port.isdecimal(), f"`train.coordinator` takes HOST:PORT, not {self.coordinator}.")

    @property
    def batch(self) -> int:
        """The batch size, with its default filled in."""
        return self.batch_size or 32

    @property
    def has_budget(self) -> bool:
        """Whether the run's length is given, in steps, epochs or minutes."""
        return any(getattr(self, name) is not None for name in BUDGET_FIELDS)

    def total_steps(self, steps_per_epoch: float) -> int:
        """Returns the length of a run whose budget is in steps or epochs."""
        return self.steps or math.ceil((self.epochs or 1) * steps_per_epoch)
