"""Caches the tokenizer that is trained on a corpus, and the corpus's tokens as memory-mapped files."""

import logging
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lmjax.data.corpus.documents import OMISSIONS
from lmjax.data.corpus.held_out import held_out_spans, move_to_end, spans_between
from lmjax.data.corpus.shards import CorpusSource, Shards
from lmjax.data.corpus.token_stream import TokenStream
from lmjax.data.reading import SkipReason
from lmjax.io.buckets import Directory, is_remote
from lmjax.io.cache import CACHE_VERSION, cache_folder, entry_name, load_or_build
from lmjax.io.model_files import read_json
from lmjax.io.storage import write_json
from lmjax.tokenizers.loading import load_tokenizer
from lmjax.tokenizers.tokenizer import SETTINGS_FILE, Tokenizer
from lmjax.tokenizers.training import TokenizerConfig, train_tokenizer
from lmjax.tokenizers.word_tokenizer import VocabularyConfig, train_word_tokenizer

logger = logging.getLogger(__name__)

UNKNOWN_TOKENS = SkipReason("unknown_tokens", "tokens that the vocabulary lacks")


class CorpusCache(NamedTuple):
    """The folders that hold trained tokenizers and tokenized corpora."""

    shared: str
    """Where tokenizers and the tokenized shards of corpora are written. It may be in a bucket."""
    local: Path
    """Where this host keeps its own copies of what is in a bucket. Otherwise it is the same folder."""

    @classmethod
    def at(cls, location: str | Path | None) -> "CorpusCache":
        """Returns the cache in a folder or a bucket, or by default the one in lmjax's cache folder."""
        if is_remote(location):
            url = str(location).rstrip("/")
            return cls(url, cache_folder() / "buckets" / entry_name([url]))
        path = Path(location or cache_folder()).expanduser()
        return cls(str(path), path)


def cached_tokenizer(
    read_texts: Callable[[], Iterable[str]],
    corpus_key: str,
    config: TokenizerConfig | VocabularyConfig,
    cache: CorpusCache,
    any_script: bool = True,
) -> Tokenizer:
    """Trains a tokenizer on a corpus, or loads the one that was trained before.

    `corpus_key` must change whenever the texts do. With `any_script`, a word vocabulary also splits the scripts that
    are written without spaces, which lmjax's first release did not.
    """
    key = [corpus_key, asdict(config), any_script]
    shared = Directory(f"{cache.shared}/tokenizers/{entry_name(key)}")

    def train(folder: Path) -> None:
        if isinstance(config, VocabularyConfig):
            logger.info("Counting words.")
            train_word_tokenizer(read_texts(), config, any_script).save(folder)
        else:
            logger.info(f"Training a {config.kind} vocabulary of up to {config.vocab_size:,} entries.")
            train_tokenizer(read_texts(), config).save(folder)

    def download_or_train(folder: Path) -> None:
        names = shared.names()
        if SETTINGS_FILE in names:
            folder.mkdir()
            for name in names:
                (folder / name).write_bytes(shared.read_bytes(name))
            return
        train(folder)
        # The settings file goes last, since it tells other hosts that the upload is complete.
        for file in sorted(folder.iterdir(), key=lambda file: file.name == SETTINGS_FILE):
            shared.write_bytes(file.name, file.read_bytes())

    build = download_or_train if shared.is_remote else train
    return load_or_build(cache.local / "tokenizers", key, build, load_tokenizer)


class TokenizedText(NamedTuple):
    """A corpus as the cache holds it."""

    stream: TokenStream
    held_out: int
    """How many tokens were moved to the stream's end, to be held out."""
    left_out: dict[str, int]
    """The counts of skipped files, records and pages, and of unknown tokens, under their keys in a run's result."""


class CachedTokens:
    """A corpus's tokens, which are computed once and then read from the cache.

    With `holds_out`, passages from all over the corpus are moved to its end, where they can be split off.
    """

    def __init__(
        self,
        source: CorpusSource,
        corpus_key: str,
        tokenizer: Tokenizer,
        cache: CorpusCache,
        workers: int,
        holds_out: bool = False,
    ) -> None:
        self.key = [corpus_key, tokenizer.fingerprint, tokenizer.has_case_feature, holds_out]
        self.parent = cache.local / "tokens"
        self.workers = workers
        self.holds_out = holds_out
        self.shards = Shards(source, tokenizer, Directory(f"{cache.shared}/shards/{entry_name(self.key)}"))

    def prepare(self, part: int, parts: int) -> bool:
        """Makes the shards of one of `parts` machines, and returns whether all shards now exist."""
        joined = self.parent / entry_name(self.key)
        if joined.exists() and not self.shards.directory.is_remote:
            return True
        self.shards.make(self.workers, part, parts)
        return self.shards.list_all() is not None or joined.exists()

    def open(self) -> TokenizedText:
        """Maps the tokens into memory, after tokenizing what is missing and joining the shards."""
        text = load_or_build(self.parent, self.key, self._build, _open)
        if not self.shards.directory.is_remote:
            shutil.rmtree(self.shards.directory.location, ignore_errors=True)
        return text

    def _build(self, folder: Path) -> None:
        self.shards.make(self.workers)
        folder.mkdir()
        dtypes = {"ids": self.shards.id_dtype, "starts": "u1", "documents": "<i8"}
        left_out = self._join(folder, dtypes)
        stream = _map_stream(folder, dtypes, "r+")
        held_out = 0
        if self.holds_out and len(stream):
            held_out = _move_held_out_to_end(stream, folder)
        index = {"version": CACHE_VERSION, "dtypes": dtypes, "held_out": held_out, "left_out": left_out}
        write_json(folder / "index.json", index)

    def _join(self, folder: Path, fields: Iterable[str]) -> dict[str, int]:
        """Writes each field of the shards into one file, and returns the counts of what was left out."""
        shard_names = self.shards.list_all()
        assert shard_names is not None
        omitted = np.zeros(len(OMISSIONS), int)
        tokens = 0
        unknown = 0
        last_document = None
        with ExitStack() as stack:
            files = {field: stack.enter_context((folder / f"{field}.bin").open("wb")) for field in fields}
            for group, name in shard_names:
                shard = self.shards.read(name, self.workers)
                document_starts = shard.documents + tokens
                if last_document == (group, shard.borders[0]):  # The shard continues the previous one's document.
                    document_starts = document_starts[1:]
                if len(shard.ids):
                    last_document = (group, shard.borders[1])
                shard = shard._replace(documents=document_starts)
                for field, file in files.items():
                    file.write(getattr(shard, field).tobytes())
                tokens += len(shard.ids)
                omitted += shard.left_out
                unknown += int(np.count_nonzero(shard.ids == self.shards.tokenizer.specials.unk))
        counts = {omission.key: int(count) for omission, count in zip(OMISSIONS, omitted, strict=True)}
        counts[UNKNOWN_TOKENS.key] = unknown
        return {key: count for key, count in counts.items() if count}


def _move_held_out_to_end(stream: TokenStream, folder: Path) -> int:
    """Rearranges the files under a mapped stream, and returns the number of tokens that were moved."""
    spans = held_out_spans(stream)
    documents = stream.document_starts_in([*spans_between(spans, len(stream)), *spans])
    move_to_end(stream.ids, spans)
    move_to_end(stream.starts, spans)
    with (folder / "documents.bin").open("r+b") as file:  # There are never fewer documents than before.
        file.write(documents.astype("<i8").tobytes())
    return sum(end - start for start, end in spans)


def _map_stream(folder: Path, dtypes: dict[str, str], mode: Any) -> TokenStream:
    def map_file(path: Path, dtype: str) -> np.ndarray:
        if path.stat().st_size == 0:  # An empty file cannot be mapped.
            return np.zeros(0, dtype)
        return np.asarray(np.memmap(path, dtype, mode))

    return TokenStream(**{field: map_file(folder / f"{field}.bin", dtype) for field, dtype in dtypes.items()})


def _open(folder: Path) -> TokenizedText:
    index = read_json(folder / "index.json", CACHE_VERSION)
    return TokenizedText(_map_stream(folder, index["dtypes"], "r"), index["held_out"], index["left_out"])
