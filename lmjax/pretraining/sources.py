"""What every kind of pretraining starts from: its texts, and perhaps a model."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from lmjax.common.errors import require
from lmjax.data.corpus.documents import OMISSIONS
from lmjax.data.corpus.held_out import held_out_size, overlap_percent
from lmjax.data.corpus.token_cache import UNKNOWN_TOKENS
from lmjax.data.corpus.token_stream import TokenStream
from lmjax.data.files import File, fingerprint
from lmjax.data.reading import SkipReason
from lmjax.inference.loading import load_model
from lmjax.inference.model import Model
from lmjax.io.cache import load_or_build
from lmjax.io.model_files import read_json
from lmjax.io.storage import write_json
from lmjax.models.encoders import NOUNS, EncoderConfig
from lmjax.models.static_encoder import VectorsConfig
from lmjax.models.weights import fingerprint_weights
from lmjax.pretraining.config import PretrainConfig
from lmjax.pretraining.text_corpus import TextCorpus, find_text_files
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.workdir.run_folder import Workdir, open_workdir
from lmjax.workdir.run_record import read_data_record

logger = logging.getLogger(__name__)

EVAL_FILES = SkipReason("eval_files_in_train", "files of `data.train` that `data.eval` names too")

_DEFAULT_WORKDIR = "runs/pretrain"
_NOTABLE_OVERLAP_PERCENT = 5


def initial_model(config: PretrainConfig, kind: type[EncoderConfig]) -> Model | None:
    start = load_model(config.init, "`init`") if config.init else None
    found = type(start.config) if start else kind
    require(found is kind, f"`init={config.init}` holds {NOUNS[found]}. This config takes {NOUNS[kind]}.")
    return start


class Tokens(NamedTuple):
    """A run's tokens, with a stream for each corpus."""

    train: list[TokenStream]
    held_out: list[TokenStream]
    report: dict[str, Any]
    """`left_out` and `eval_overlap`, for the run's result."""


@dataclass(frozen=True)
class Sources:
    """A pretraining run's corpora, and the model that it starts from, if any."""

    train: list[TextCorpus]
    """One corpus, or with a temperature one for each entry of `data.train`."""
    eval: list[TextCorpus]
    start: Model | None
    holds_out: bool
    """Whether a part of the training text is set aside to be scored."""
    rules_version: int
    """The version of the rules by which text is read and held out. A resumed run keeps those that it began with."""
    contents: dict[str, str | None]
    """The hashes of all the files that `data.train` and `data.eval` name."""
    shared_files: int
    """How many files both flags name. They are scored, and not trained on."""

    @classmethod
    def of(cls, config: PretrainConfig, kind: type[EncoderConfig], paragraphs: bool = False) -> Self:
        """Finds the run's texts. They are read as they were when the run in its workdir began."""
        data = config.data
        recorded = read_data_record(config.workdir or _DEFAULT_WORKDIR)
        has_first_rules = recorded["rules_version"] == 1
        holds_out = not data.eval and kind is not VectorsConfig
        train_files = find_text_files(data.train, "`data.train`")
        eval_files = find_text_files(data.eval, "`data.eval`") if data.eval else []
        dropped: set[File] = set()

        def corpus(patterns: Sequence[str], flag: str, files: list[File]) -> TextCorpus:
            if flag == "`data.train`" and not has_first_rules:
                kept = _without(files, eval_files)
                has_other_corpora = bool(_without(train_files, eval_files))
                require(
                    kept or not has_other_corpora,
                    f"`data.eval` names all of {' '.join(patterns)}, so none of it is left to train on."
                    " Take it out of one of the two flags.",
                )
                kept = kept or files
                dropped.update(set(files) - set(kept))
                files = kept
            return TextCorpus(
                f"{flag}={' '.join(patterns)}",
                files,
                data,
                recorded,
                paragraphs=paragraphs,
                holds_out=holds_out and not has_first_rules,
                workers=config.train.threads,
            )

        def corpora(patterns: Sequence[str], flag: str, files: list[File]) -> list[TextCorpus]:
            if getattr(data, "temperature", None) is None and patterns:
                return [corpus(patterns, flag, files)]
            return [corpus([pattern], flag, find_text_files([pattern], flag)) for pattern in patterns]

        train = corpora(data.train, "`data.train`", train_files)
        held_out = corpora(data.eval, "`data.eval`", eval_files)
        contents = {"data.train": _hash_of_files(train_files, train), "data.eval": _hash_of_files(eval_files, held_out)}
        start = initial_model(config, kind)
        return cls(train, held_out, start, holds_out, recorded["rules_version"], contents, len(dropped))

    @property
    def texts(self) -> list[TextCorpus]:
        return [*self.train, *self.eval]

    @property
    def uses_v1_rules(self) -> bool:
        """Whether lmjax's first release began the run, so that it goes on reading its text as that release did."""
        return self.rules_version == 1

    def open(self, config: PretrainConfig, **more: str | None) -> AbstractContextManager[Workdir]:
        """Opens the run's folder. `more` are the hashes of other files that the run reads."""
        contents = self.contents | {
            "init": fingerprint_weights(self.start.weights) if self.start else None,
            "objective": type(config.objective).__name__,
        }
        data = {
            "rules_version": self.rules_version,
            "encodings": {text.contents: text.encodings for text in self.texts},
            "held_out": self._held_out_name(),
        }
        return open_workdir(config.workdir or _DEFAULT_WORKDIR, config, contents | more, ["data.cache"], data)

    def tokens(self, tokenizer_of: Callable[[TextCorpus], Tokenizer]) -> Tokens:
        """Tokenizes each text, or finds it in the cache, and sets the held-out tokens apart."""
        train = []
        held_out = []
        left_out = Counter({EVAL_FILES.key: self.shared_files})
        for text in self.texts:
            tokenizer = tokenizer_of(text)
            stream, moved, counts = text.tokens(tokenizer)
            left_out.update(counts)
            if text in self.eval:
                held_out.append((stream, tokenizer))
                continue
            if self.holds_out:
                # The first release held out the corpus's own end.
                size = held_out_size(len(stream)) if self.uses_v1_rules else moved
                stream, end = stream.split(len(stream) - size)
                held_out.append((end, tokenizer))
            train.append((stream, tokenizer))
        for omission in (EVAL_FILES, *OMISSIONS, UNKNOWN_TOKENS):
            if left_out[omission.key]:
                logger.info(f"Left out: {omission.description} ({left_out[omission.key]:,}).")
        report = {"left_out": dict(+left_out), "eval_overlap": self._overlap(train, held_out)}
        return Tokens([stream for stream, _ in train], [stream for stream, _ in held_out], report)

    def _held_out_name(self) -> str | None:
        """Says, for run.json, where the held-out text comes from."""
        if self.holds_out:
            return "end" if self.uses_v1_rules else "spread"
        return "data.eval" if self.eval else None

    def _overlap(
        self, train: Sequence[tuple[TokenStream, Tokenizer]], held_out: Sequence[tuple[TokenStream, Tokenizer]]
    ) -> float | None:
        """Gives the percentage of the held-out text that is in the training text too, and warns if it is notable."""
        if not held_out:
            return None

        def measure(folder: Path) -> None:
            write_json(folder / "overlap.json", {"share": round(overlap_percent(train, held_out), 2)})

        key = [
            [text.key for text in self.train],
            [text.key for text in self.eval],
            [tokenizer.fingerprint for _, tokenizer in [*train, *held_out]],
        ]
        parent = self.train[0].cache.local / "overlaps"
        share = load_or_build(parent, key, measure, lambda folder: read_json(folder / "overlap.json")["share"])
        if share >= _NOTABLE_OVERLAP_PERCENT:
            logger.warning(f"{share:.0f}% of the held-out text stands in the training text too.")
        return share


def _without(files: Sequence[File], others: Sequence[File]) -> list[File]:
    def identity(file: File) -> str:
        return os.path.realpath(file) if isinstance(file, Path) else file.url

    excluded = set(map(identity, others))
    return [file for file in files if identity(file) not in excluded]


def _hash_of_files(files: Sequence[File], texts: Sequence[TextCorpus]) -> str | None:
    """Gives the hash of all of a flag's files. A corpus of the same files has computed it already."""
    if not files:
        return None
    return next((text.contents for text in texts if text.files == files), None) or fingerprint(files)
