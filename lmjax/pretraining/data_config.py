"""The `data` section of a pretraining config."""

from pathlib import Path

from lmjax.common.arrays import MIN_ROW_LENGTH
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.corpus.documents import CorpusOptions


@settings
class CorpusConfig(CorpusOptions):
    """The text to pretrain on."""

    train: tuple[str, ...] = ()
    """Files, folders or globs, also under gs://; or tfds:NAME."""
    eval: tuple[str, ...] = ()
    """Held-out text. By default 2% from all over the corpus, up to 250,000 tokens; for word vectors, none."""
    cache: str | None = None
    """Where tokenized text is kept, on a disk or under gs://; by default $LMJAX_CACHE, else ~/.cache/lmjax."""

    def __post_init__(self) -> None:
        for name in ("train", "eval"):
            given = getattr(self, name)
            object.__setattr__(self, name, tuple(map(str, [given] if isinstance(given, str | Path) else given)))


@settings
class DataConfig(CorpusConfig):
    """The text to pretrain on, and the rows that it is cut into."""

    length: int = 128
    """Tokens in a row."""
    final_length: int | None = None
    """Tokens in a row at the end of the run, if they differ."""
    final_share: float = 0.1
    """The share of the run that uses the final length."""
    eval_rows: int = 1024
    """The most rows of held-out text to score."""
    temperature: float | None = None
    """Take each entry of `train` as a corpus, and draw from it by its size to the power of one over this."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            min(self.length_at(0), self.length_at(2)) >= MIN_ROW_LENGTH,
            f"`data.length` and `data.final_length` start at {MIN_ROW_LENGTH}.",
        )
        require(0 <= self.final_share < 1, "`data.final_share` must be from 0 to under 1.")
        require(self.temperature is None or self.temperature > 0, "`data.temperature` must be positive.")
        require(self.eval_rows > 0, "`data.eval_rows` must be positive.")

    def length_at(self, progress: float) -> int:
        return self.length if self.final_length is None or progress < 1 - self.final_share else self.final_length
