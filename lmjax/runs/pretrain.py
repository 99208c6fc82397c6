"""Pretraining: from a config and raw text to a saved encoder."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import jax

from lmjax.data.corpus import CorpusOptions, read_documents
from lmjax.data.files import find_files, fingerprint
from lmjax.data.token_cache import TokenStream, cached_tokenizer, cached_tokens
from lmjax.errors import require
from lmjax.models.transformer import TransformerConfig
from lmjax.models.weights import fingerprint_weights
from lmjax.objectives.masked_lm import Corpus, MaskedLM, MaskedLMConfig
from lmjax.pretrained.loading import find_tokenizer, load_model
from lmjax.pretrained.saved import Description
from lmjax.runs.workdir import open_workdir
from lmjax.storage import cache_folder
from lmjax.text.tokenizer import Tokenizer, digest
from lmjax.text.training import TokenizerConfig
from lmjax.training.config import TrainConfig
from lmjax.training.devices import DTypeName, check_batch_size, fastest_dtype

logger = logging.getLogger(__name__)

WIKIPEDIA = "data/enwiki-latest-pages-articles.xml.bz2"
_DOWNLOAD = f"curl -L --create-dirs -o {WIKIPEDIA} https://dumps.wikimedia.org/enwiki/latest/{Path(WIKIPEDIA).name}"
_FEWEST_TOKENS = 20
_MOST_HELD_OUT = 250_000


@dataclass(frozen=True)
class DataConfig(CorpusOptions):
    """The text to pretrain on."""

    train: tuple[str, ...] = ()
    """Files, folders or globs."""
    eval: tuple[str, ...] = ()
    """Held-out text. By default the last 2% of the training text is held out, up to 250,000 tokens."""
    length: int = 128
    """Tokens in a row."""
    final_length: int | None = None
    """Tokens in a row at the end of the run, if they differ."""
    final_share: float = 0.1
    """The share of the run that uses the final length."""
    eval_rows: int = 1024
    """The most rows of held-out text to score."""
    cache: str | None = None
    """Where tokenized text is kept; by default $LMJAX_CACHE, else ~/.cache/lmjax."""

    def __post_init__(self) -> None:
        for name in ("train", "eval"):
            given = getattr(self, name)
            object.__setattr__(self, name, tuple(map(str, [given] if isinstance(given, str | Path) else given)))
        require(min(self.length_at(0), self.length_at(2)) >= 8, "--data.length and --data.final_length start at 8.")
        require(0 <= self.final_share < 1, "--data.final_share must be from 0 to under 1.")
        require(self.eval_rows > 0, "--data.eval_rows must be positive.")

    def length_at(self, progress: float) -> int:
        return self.length if self.final_length is None or progress < 1 - self.final_share else self.final_length


@dataclass(frozen=True)
class PretrainConfig:
    """Pretrains an encoder on raw text."""

    data: DataConfig = field(default_factory=DataConfig)
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    model: TransformerConfig = field(default_factory=TransformerConfig)
    objective: MaskedLMConfig = field(default_factory=MaskedLMConfig)
    train: TrainConfig = field(default_factory=lambda: TrainConfig(epochs=1, learning_rate=1e-4))
    init: str | None = None
    """A model to go on from. It supplies the shape, the tokenizer and the weights; the config supplies the recipe."""
    dtype: DTypeName | None = None
    """The type of the matrix products; by default bfloat16 where the hardware is faster with it."""
    workdir: str | None = None
    """The run's folder; by default runs/ and the config's name."""


class _Text:
    """The files of one corpus, and what identifies them."""

    def __init__(self, patterns: Sequence[str], flag: str, data: DataConfig) -> None:
        require(patterns, f"{flag} is missing. Give a file, a folder or a glob of text.")
        require(
            WIKIPEDIA not in patterns or Path(WIKIPEDIA).exists(),
            f"This preset trains on English Wikipedia, and {WIKIPEDIA} is absent. Give your own text with {flag},"
            f" or download the dump (over 20 GB):\n  {_DOWNLOAD}",
        )
        self.name, self.files = f"{flag}={' '.join(patterns)}", find_files(patterns, flag)
        self.options = CorpusOptions(**{option.name: getattr(data, option.name) for option in fields(CorpusOptions)})
        require(next(self.read(), None), f"{self.name} is empty: it holds no text.")
        self.contents = fingerprint(self.files)
        self.key = digest([self.contents, asdict(self.options)])
        self.cache = Path(data.cache).expanduser() if data.cache else cache_folder()

    def read(self) -> Iterator[tuple[int, str]]:
        return read_documents(self.files, self.options)

    def tokens(self, tokenizer: Tokenizer) -> TokenStream:
        stream = cached_tokens(self.read, self.key, tokenizer, self.cache)
        require(len(stream) >= _FEWEST_TOKENS, f"{self.name} holds only {len(stream)} tokens. Give more text.")
        return stream


def pretrain(config: PretrainConfig) -> dict[str, Any]:
    """Starts or resumes the run, and gives its result."""
    data, train = config.data, config.train
    require(train.has_budget, "Give a budget: --train.steps, --train.epochs or --train.minutes.")
    require(train.learning_rate, "--train.learning_rate is missing.")
    check_batch_size(train)
    require(not (config.init and config.tokenizer.path), "--init brings its own tokenizer. Leave out --tokenizer.path.")
    text = _Text(data.train, "--data.train", data)
    held_out_text = _Text(data.eval, "--data.eval", data) if data.eval else None

    start = load_model(config.init, "--init") if config.init else None
    shape = config.model
    if start:
        shape = replace(start.config, dropout=shape.dropout, attention_dropout=shape.attention_dropout)
        logger.info(f"The shape and the tokenizer are those of {config.init}.")
    for name in ("length", "final_length"):
        length = getattr(data, name) or 0
        limit = f"the {shape.max_length} tokens of {'--init' if start else '--model.max_length'}"
        require(length <= shape.max_length, f"--data.{name}={length} exceeds {limit}. Lower it.")
    given = find_tokenizer(config.tokenizer.path, "--tokenizer.path") if config.tokenizer.path else None

    contents = {
        "data.train": text.contents,
        "data.eval": held_out_text.contents if held_out_text else None,
        "init": fingerprint_weights(start.weights) if start else None,
        "tokenizer.path": given.fingerprint if given else None,
    }
    with open_workdir(config.workdir or "runs/pretrain", config, contents, free=["data.cache"]) as workdir:
        if result := workdir.result:
            return result
        tokenizer = start.tokenizer if start else given or workdir.tokenizer
        tokenizer = tokenizer or cached_tokenizer(text.read, text.key, config.tokenizer, text.cache)
        stream = text.tokens(tokenizer)
        if held_out_text:
            held_out = held_out_text.tokens(tokenizer)
        else:
            stream, held_out = stream.split(len(stream) - min(max(len(stream) // 50, 10), _MOST_HELD_OUT))

        description = Description(shape, start.description.vocab_size if start else tokenizer.vocab_size)
        corpus = Corpus(tokenizer, stream, held_out, data.length_at, train.batch, data.eval_rows)
        encoder = description.encoder(config.dtype or fastest_dtype())
        objective = MaskedLM(config.objective, encoder, corpus, train.seed, start.weights if start else {})
        parameters = sum(math.prod(x.shape) for x in jax.tree.leaves(objective.shapes))
        logger.info(
            f"Pretraining {parameters:,} parameters on {len(stream):,} tokens in {len(stream.documents):,} documents"
            f" ({len(held_out):,} tokens held out), in {encoder.dtype}."
        )
        params, result = workdir.train(objective, train, description, tokenizer)
        weights = {part: value for part, value in params.items() if part not in objective.dropped_parts}
        return workdir.finish(result, description, tokenizer, weights)
