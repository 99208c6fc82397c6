"""The settings of `lmjax probe`, and what each probe declares about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lmjax.common.arrays import DTypeName
from lmjax.config.settings import settings
from lmjax.data.tables.options import TableOptions
from lmjax.display.figures import PICTURE_SUFFIXES

FILE_FORMAT_FIELDS = ("data_format", "separator", "quoted", "decimal", "sheet")
"""The fields that say how a table's file is written."""
TABLE_FIELDS = ("text", "label", *FILE_FORMAT_FIELDS)
"""The fields that say how a table of texts and labels is read."""
SAMPLE_FIELDS = ("sample", "max_words", "seed")
"""The fields that choose sentences from a treebank."""


@settings
class _ProbeFields:
    """The fields of `ProbeConfig` that come before the table options, in its help too."""

    kind: Literal["cloze", "grammar", "syntax", "heads", "layers"] | None = None
    """The probe. On the command line it is the first word, as in `lmjax probe cloze`."""
    model: str = ""
    """A workdir, a checkpoint, a saved model, a Hugging Face folder or hub name, ELMo's folder, or word vectors."""
    data: str = ""
    """cloze: LAMA or a table of facts. grammar: BLiMP or a table of pairs. syntax, heads: CoNLL-U. layers: tags."""
    sentence: str | None = None
    """grammar, syntax, heads: one sentence to draw, in place of `data`."""
    output: str | None = None
    """The picture (.png, .svg or .pdf; .html for attention), or a folder for it; by default in runs/probe-KIND."""
    overwrite: bool = False
    """Replace the picture if it exists."""
    sample: int | None = None
    """The most sentences or pairs, drawn at random; by default 100 for syntax, 1,000 a split for layers, else all."""
    max_words: int | None = None
    """syntax, heads: leave out longer sentences; by default 20 for syntax."""
    seed: int = 0
    """Decides which sentences are sampled."""
    layer: int = -1
    """syntax: the layer whose vectors are compared; -1 is the last."""
    eval_data: str | None = None
    """layers: a file to score on, in place of the dev split or the held-out tenth."""
    text: str | None = None
    """cloze, layers: the column that holds the statements, or a table's words. grammar: the good sentences."""
    text_pair: str | None = None
    """grammar: the column that holds the ungrammatical sentences."""
    label: str | None = None
    """cloze, layers: the column that holds the answers, or the tags. In a CoNLL file, its number or CoNLL-U name."""
    relation: str | None = None
    """cloze, grammar: the column by which the facts or the pairs are grouped."""
    scores: str | None = None
    """grammar: a table to write, with the scores of each pair's two sentences."""
    dtype: DTypeName = "float32"
    """The type of the matrix products."""


@settings
class ProbeConfig(TableOptions, _ProbeFields):
    """Scores and draws what a model knows, as in `lmjax probe cloze --model=MODEL --data=PATH`.

    cloze: completing facts. grammar: preferring the grammatical sentence of a pair. syntax: trees from perturbed
    masking. heads: attention that follows dependency relations. layers: a linear probe of each layer.
    """


@dataclass(frozen=True)
class Probe:
    """How one probe is run. Each function takes the config and the picture to write, and returns the result."""

    run_on_data: Callable[[ProbeConfig, Path], dict[str, Any]]
    fields: tuple[str, ...]
    """The fields of `ProbeConfig` that this probe reads, among those that not every probe does."""
    data_formats: tuple[str, ...] = ()
    """The values that `data_format` may take."""
    run_on_sentence: Callable[[ProbeConfig, Path], dict[str, Any]] | None = None
    sentence_suffixes: tuple[str, ...] = PICTURE_SUFFIXES
    """The kinds of file that `run_on_sentence` writes, the default first."""
