"""What the configs of word2vec, GloVe and spectral vectors have in common.

Every command imports these configs. So their files import the numba kernels, which load slowly, only where they run.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from lmjax.common.arrays import Params
from lmjax.common.errors import require
from lmjax.models.static_config import VectorsConfig
from lmjax.pretraining.data_config import CorpusConfig
from lmjax.pretraining.objectives.objective_config import ObjectiveConfig
from lmjax.tokenizers.word_tokenizer import VocabularyConfig
from lmjax.training.config import OPTIMIZER_FIELDS, TrainConfig
from lmjax.word_vectors.word_corpus import WordCorpus

_MAX_COUNTED_WINDOW = 500  # Counting co-occurrences keeps a distance in nine bits.


@dataclass(frozen=True)
class WordVectorObjectiveConfig(ObjectiveConfig, ABC):
    """The settings of a method that learns one vector for each word."""

    SECTION_TYPES: ClassVar[dict[str, type]] = {
        "data": CorpusConfig,
        "tokenizer": VocabularyConfig,
        "model": VectorsConfig,
    }
    UNUSED_TRAIN_FIELDS: ClassVar[tuple[str, ...]] = OPTIMIZER_FIELDS
    """The fields of the `train` section that the method does not read, and that are therefore refused."""
    TAKES_INIT: ClassVar[bool] = False
    """Whether the method can go on from existing vectors."""
    EVAL_TOKENS: ClassVar[int] = 0
    """How many tokens of the held-out text are scored."""

    @abstractmethod
    def build_objective(self, corpus: WordCorpus, width: int, train: TrainConfig, init_weights: Params) -> Any:
        """Returns what the trainer takes, or without `USES_TRAINER` an object whose `solve()` returns the weights."""

    @property
    def runs_on_devices(self) -> bool:
        """Whether a step is a JAX program. Otherwise the method runs on one host's CPU."""
        return False

    def with_defaults(self, train: TrainConfig) -> Self:
        """Returns the config with the settings filled in whose defaults depend on the machine."""
        return self


def check_counted_window(window: int) -> None:
    """Raises a `UserError` unless co-occurrences can be counted within this window."""
    require(
        1 <= window <= _MAX_COUNTED_WINDOW, f"`objective.window` must be from 1 to {_MAX_COUNTED_WINDOW}, not {window}."
    )
