"""The `data` section of a pretraining config."""

from pathlib import Path

from lmjax.common.arrays import MIN_ROW_LENGTH
from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.data.corpus.documents import CorpusOptions
from lmjax.data.tables.options import TableOptions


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
        self._list_patterns("train", "eval")

    def _list_patterns(self, *names: str) -> None:
        """Makes each of these fields a tuple of strings, also where one path was given."""
        for name in names:
            patterns = getattr(self, name)
            if isinstance(patterns, str | Path):
                patterns = [patterns]
            object.__setattr__(self, name, tuple(map(str, patterns)))

    @property
    def mixes_corpora(self) -> bool:
        """Whether each entry of `train` and of `eval` is a corpus of its own. Otherwise the entries are joined."""
        return False

    def phase_shares(self) -> dict[float, float]:
        """Returns the share of the steps that each row length has, by a point of the run's progress that has it."""
        return {0.0: 1.0}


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
        for length in (self.length, self.final_length):
            is_long_enough = length is None or length >= MIN_ROW_LENGTH
            require(is_long_enough, f"`data.length` and `data.final_length` start at {MIN_ROW_LENGTH}.")
        require(0 <= self.final_share < 1, "`data.final_share` must be from 0 to under 1.")
        require(self.temperature is None or self.temperature > 0, "`data.temperature` must be positive.")
        require(self.eval_rows > 0, "`data.eval_rows` must be positive.")

    @property
    def mixes_corpora(self) -> bool:
        return self.temperature is not None

    def phase_shares(self) -> dict[float, float]:
        if self.final_length and self.final_share:
            return {0.0: 1 - self.final_share, 1.0: self.final_share}
        return super().phase_shares()

    def length_at(self, progress: float) -> int:
        """Returns the tokens in a row when the share `progress` of the run is done."""
        if self.final_length is not None and progress >= 1 - self.final_share:
            return self.final_length
        return self.length


@settings
class ParallelDataConfig(DataConfig):
    """The pairs to train on: files with a sentence on each line beside files of their translations, or tables."""

    text_field: str = "text"
    """In a table, the column of the sources."""
    train: tuple[str, ...] = ()
    """Files or globs with a source on each line; or tables with both languages."""
    eval: tuple[str, ...] = ()
    """Held-out sources, or tables. By default 2% of the pairs, from all over the corpus, up to `data.eval_rows`."""
    length: int = 128
    """Tokens in a row. A pair with a longer text is left out, and counted."""
    eval_rows: int = 1024
    """The most held-out pairs to score."""
    train_target: tuple[str, ...] = ()
    """For each file of `data.train`, the file with the translation of each of its lines."""
    eval_target: tuple[str, ...] = ()
    """For each file of `data.eval`, the file with the translation of each of its lines."""
    target_field: str | None = None
    """In a table, the column of the translations; by default "target"."""
    separator: str | None = None
    """In a table, the character between cells, or 'tab'; detected by default."""
    quoted: bool | None = None
    """In a table, whether double quotes wrap cells (True) or are ordinary characters (False); detected by default."""
    sheet: str | None = None
    """In a workbook, the sheet to read."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._list_patterns("train_target", "eval_target")
        require(self.eval or not self.eval_target, "`data.eval_target` needs its sources. Give `data.eval` too.")
        require(self.format in ("auto", "lines", "jsonl"), "For parallel text, `data.format` is auto, lines or jsonl.")
        for name in ("final_length", "temperature"):
            require(getattr(self, name) is None, f"`data.{name}` has no meaning for parallel text. Leave it out.")
        has_table = not self.train_target or (self.eval and not self.eval_target)
        require(has_table or not self.target_field, "`data.target_field` is for a table, and not for two files.")

    @property
    def table_options(self) -> TableOptions:
        """How the files are read."""
        return TableOptions(
            data_format=None if self.format == "auto" else self.format,
            separator=self.separator,
            encoding=self.encoding,
            quoted=self.quoted,
            sheet=self.sheet,
        )
