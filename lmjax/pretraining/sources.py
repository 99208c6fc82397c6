"""The corpora that a pretraining run trains and evaluates on, and their tokens."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import require
from lmjax.data.corpus.documents import OMISSIONS
from lmjax.data.corpus.held_out import held_out_size, overlap_percent
from lmjax.data.corpus.token_cache import UNKNOWN_TOKENS
from lmjax.data.corpus.token_stream import TokenStream
from lmjax.data.files import File, find_corpus_files, fingerprint
from lmjax.data.reading import SkipReason
from lmjax.io.cache import load_or_build
from lmjax.io.model_files import read_json
from lmjax.io.storage import write_json
from lmjax.pretraining.config import PretrainConfig
from lmjax.pretraining.text_corpus import TextCorpus
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.workdir.run_record import read_data_record

logger = logging.getLogger(__name__)

_EVAL_FILES_IN_TRAIN = SkipReason("eval_files_in_train", "files of `data.train` that `data.eval` names too")
_NOTABLE_OVERLAP_PERCENT = 5

_WIKIPEDIA_DUMP = "data/enwiki-latest-pages-articles.xml.bz2"
_WIKIPEDIA_URL = f"https://dumps.wikimedia.org/enwiki/latest/{Path(_WIKIPEDIA_DUMP).name}"

_StreamAndTokenizer = tuple[TokenStream, Tokenizer]


class Tokens(NamedTuple):
    """A run's tokens, with a stream for each corpus."""

    train: list[TokenStream]
    held_out: list[TokenStream]
    report: dict[str, Any]
    """The entries "left_out" and "eval_overlap" of the run's result."""


@dataclass(frozen=True)
class Sources:
    """The corpora of a pretraining run."""

    train: list[TextCorpus]
    """One corpus, or with `data.temperature` one for each entry of `data.train`."""
    eval: list[TextCorpus]
    holds_out: bool
    """Whether a part of the training text is set aside for evaluation."""
    rules_version: int
    """The version of the rules by which text is read and held out. A resumed run keeps the one that it began with."""
    content_hashes: dict[str, str | None]
    """A hash of all the files of `data.train`, and one of those of `data.eval`."""
    eval_files_in_train: int
    """How many files both `data.train` and `data.eval` name. They are scored, and not trained on."""

    @property
    def corpora(self) -> list[TextCorpus]:
        """The training corpora, and then the evaluation corpora."""
        return [*self.train, *self.eval]

    @property
    def uses_v1_rules(self) -> bool:
        """Whether lmjax's first release began the run, so that it goes on reading its text as that release did."""
        return self.rules_version == 1

    @property
    def data_record(self) -> dict[str, Any]:
        """The "data" entry of run.json, which says how the text was read and split."""
        return {
            "rules_version": self.rules_version,
            "encodings": {corpus.content_hash: corpus.encodings for corpus in self.corpora},
            "held_out": self._held_out_origin(),
        }

    def tokenize(self, tokenizer_for: Callable[[TextCorpus], Tokenizer]) -> Tokens:
        """Tokenizes each corpus, or finds its tokens in the cache, and splits off the held-out tokens."""
        train: list[_StreamAndTokenizer] = []
        held_out: list[_StreamAndTokenizer] = []
        left_out = Counter({_EVAL_FILES_IN_TRAIN.key: self.eval_files_in_train})
        for corpus in self.corpora:
            tokenizer = tokenizer_for(corpus)
            tokenized = corpus.tokenize(tokenizer)
            left_out.update(tokenized.left_out)
            stream = tokenized.stream
            if corpus in self.eval:
                held_out.append((stream, tokenizer))
                continue
            if self.holds_out:
                # The first release held out the corpus's own end.
                num_held_out = held_out_size(len(stream)) if self.uses_v1_rules else tokenized.held_out
                stream, end = stream.split(len(stream) - num_held_out)
                held_out.append((end, tokenizer))
            train.append((stream, tokenizer))

        for omission in (_EVAL_FILES_IN_TRAIN, *OMISSIONS, UNKNOWN_TOKENS):
            if left_out[omission.key]:
                logger.info(f"Left out: {omission.description} ({left_out[omission.key]:,}).")
        report = {
            "left_out": {key: count for key, count in left_out.items() if count},
            "eval_overlap": self._measure_overlap(train, held_out),
        }
        return Tokens([stream for stream, _ in train], [stream for stream, _ in held_out], report)

    def _held_out_origin(self) -> str | None:
        if self.eval:
            return "data.eval"
        if not self.holds_out:
            return None
        if self.uses_v1_rules:
            return "end"
        return "spread"

    def _measure_overlap(self, train: list[_StreamAndTokenizer], held_out: list[_StreamAndTokenizer]) -> float | None:
        """Returns the percentage of the held-out text that is in the training text too, and warns if it is notable."""
        if not held_out:
            return None

        def build(folder: Path) -> None:
            write_json(folder / "overlap.json", {"share": round(overlap_percent(train, held_out), 2)})

        def load(folder: Path) -> float:
            return read_json(folder / "overlap.json")["share"]

        key = [
            [corpus.key for corpus in self.train],
            [corpus.key for corpus in self.eval],
            [tokenizer.fingerprint for _, tokenizer in [*train, *held_out]],
        ]
        percent = load_or_build(self.train[0].cache.local / "overlaps", key, build, load)
        if percent >= _NOTABLE_OVERLAP_PERCENT:
            logger.warning(f"{percent:.0f}% of the held-out text stands in the training text too.")
        return percent


def find_sources(config: PretrainConfig, *, split_paragraphs: bool = False, hold_out: bool = True) -> Sources:
    """Finds a run's corpora. If the run has begun, they are read by the rules that its workdir records.

    With `split_paragraphs`, each paragraph is a document of its own. With `hold_out`, a part of the training text is
    set aside for evaluation, unless `data.eval` is given.
    """
    data = config.data
    data_record = read_data_record(config.run_folder)
    has_first_rules = data_record["rules_version"] == 1
    hold_out = hold_out and not data.eval

    train_files = _find_files(data.train, "data.train")
    eval_files = _find_files(data.eval, "data.eval") if data.eval else []
    train_groups = _group_files(data.train, train_files, "data.train", data.mixes_corpora)
    eval_groups = _group_files(data.eval, eval_files, "data.eval", data.mixes_corpora)

    excluded_files = []
    if not has_first_rules and _without(train_files, eval_files):  # Scoring all of the training text is allowed.
        excluded_files = eval_files
    train_groups = [_exclude_files(group, excluded_files) for group in train_groups]
    num_excluded = len(set(train_files) - set(_without(train_files, excluded_files)))

    def open_corpus(group: _FileGroup) -> TextCorpus:
        return TextCorpus(
            f"`{group.field}={group.patterns}`",
            group.files,
            data,
            data_record,
            split_paragraphs=split_paragraphs,
            hold_out=hold_out and not has_first_rules,
            workers=config.train.threads,
        )

    train_corpora = list(map(open_corpus, train_groups))
    eval_corpora = list(map(open_corpus, eval_groups))
    return Sources(
        train=train_corpora,
        eval=eval_corpora,
        holds_out=hold_out,
        rules_version=data_record["rules_version"],
        content_hashes={
            "data.train": _hash_files(train_files, train_corpora),
            "data.eval": _hash_files(eval_files, eval_corpora),
        },
        eval_files_in_train=num_excluded,
    )


class _FileGroup(NamedTuple):
    """The files of one corpus, with the config field and the patterns that named them."""

    field: str
    patterns: str
    files: list[File]


def _find_files(patterns: Sequence[str], field: str) -> list[File]:
    require(patterns, f"`{field}` is missing. Give a file, a folder or a glob of text.")
    require(
        _WIKIPEDIA_DUMP not in patterns or Path(_WIKIPEDIA_DUMP).exists(),
        f"This preset trains on English Wikipedia, and {_WIKIPEDIA_DUMP} is absent. Give your own text with `{field}`,"
        f" or download the dump (over 20 GB):\n  curl -L --create-dirs -o {_WIKIPEDIA_DUMP} {_WIKIPEDIA_URL}",
    )
    return find_corpus_files(patterns, field)


def _group_files(patterns: Sequence[str], files: list[File], field: str, one_per_pattern: bool) -> list[_FileGroup]:
    if patterns and not one_per_pattern:
        return [_FileGroup(field, " ".join(patterns), files)]
    return [_FileGroup(field, pattern, _find_files([pattern], field)) for pattern in patterns]


def _exclude_files(group: _FileGroup, eval_files: Sequence[File]) -> _FileGroup:
    remaining = _without(group.files, eval_files)
    require(
        remaining,
        f"`data.eval` names all of {group.patterns}, so none of it is left to train on."
        " Take it out of `data.train` or `data.eval`.",
    )
    return group._replace(files=remaining)


def _without(files: Sequence[File], others: Sequence[File]) -> list[File]:
    if not others:
        return list(files)
    excluded = set(map(_real_location, others))
    return [file for file in files if _real_location(file) not in excluded]


def _real_location(file: File) -> str:
    if isinstance(file, Path):
        return os.path.realpath(file)
    return file.url


def _hash_files(files: Sequence[File], corpora: Sequence[TextCorpus]) -> str | None:
    """Returns the hash of the files' contents, without reading them again if one of the corpora has just those."""
    if not files:
        return None
    for corpus in corpora:
        if corpus.files == files:
            return corpus.content_hash
    return fingerprint(files)
