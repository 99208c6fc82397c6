"""A corpus tokenized once, with its shards joined into memory-mapped files."""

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

Reader = Callable[[], Iterable[str]]


def sample_counts(ids: np.ndarray, vocab_size: int) -> np.ndarray:
    """How often each id occurs in at most 20 million tokens, from all over a corpus."""
    blocks = np.array_split(ids, -(-len(ids) // 100_000))[:: -(-len(ids) // 20_000_000)]
    return sum((np.bincount(block, minlength=vocab_size) for block in blocks), np.zeros(vocab_size, int))


class CorpusCache(NamedTuple):
    """Vocabularies and shards are made in `shared`. If that is a bucket, each host keeps its own copy in `local`."""

    shared: str
    local: Path

    @classmethod
    def at(cls, place: str | Path | None) -> "CorpusCache":
        if is_remote(place):
            return cls(str(place).rstrip("/"), cache_folder() / "buckets" / entry_name([str(place).rstrip("/")]))
        path = Path(place).expanduser() if place else cache_folder()
        return cls(str(path), path)


def cached_tokenizer(
    read: Reader,
    corpus_key: str,
    config: TokenizerConfig | VocabularyConfig,
    cache: CorpusCache,
    any_script: bool = True,
) -> Tokenizer:
    """A tokenizer trained on what `read` gives. `corpus_key` must change whenever that does.

    `any_script` is a word vocabulary's setting of that name.
    """
    key = [corpus_key, asdict(config), any_script]
    shelf = Directory(f"{cache.shared}/tokenizers/{entry_name(key)}")

    def train(folder: Path) -> None:
        if isinstance(config, VocabularyConfig):
            logger.info("Counting words.")
            train_word_tokenizer(read(), config, any_script).save(folder)
        else:
            logger.info(f"Training a {config.kind} vocabulary of up to {config.vocab_size:,} entries.")
            train_tokenizer(read(), config).save(folder)

    def fetch_or_train(folder: Path) -> None:
        if SETTINGS_FILE in (names := shelf.names()):
            folder.mkdir()
            for name in names:
                (folder / name).write_bytes(shelf.read_bytes(name))
            return
        train(folder)
        for file in sorted(folder.iterdir(), key=lambda file: file.name == SETTINGS_FILE):
            shelf.write_bytes(file.name, file.read_bytes())

    return load_or_build(cache.local / "tokenizers", key, fetch_or_train if shelf.is_remote else train, load_tokenizer)


class TokenizedText(NamedTuple):
    stream: TokenStream
    held_out: int
    """How many tokens were moved to the stream's end, to be held out."""
    left_out: dict[str, int]
    """What the reader passed over, and the unknown tokens, under their keys in a result."""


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
        """Makes one machine's shards, and says whether all are made."""
        joined = self.parent / entry_name(self.key)
        if joined.exists() and not self.shards.shelf.is_remote:
            return True
        self.shards.make(self.workers, part, parts)
        return self.shards.listed() is not None or joined.exists()

    def open(self) -> TokenizedText:
        text = load_or_build(self.parent, self.key, self._build, _open)
        if not self.shards.shelf.is_remote:
            shutil.rmtree(self.shards.shelf.location, ignore_errors=True)
        return text

    def _build(self, folder: Path) -> None:
        self.shards.make(self.workers)
        folder.mkdir()
        dtypes = {"ids": self.shards.id_type, "starts": "u1", "documents": "<i8"}
        left_out = self._join(folder, dtypes)
        stream = _mapped_stream(folder, dtypes, "r+")
        held_out = _move_held_out_to_end(stream, folder) if self.holds_out and len(stream) else 0
        index = {"version": CACHE_VERSION, "dtypes": dtypes, "held_out": held_out, "left_out": left_out}
        write_json(folder / "index.json", index)

    def _join(self, folder: Path, fields: Iterable[str]) -> dict[str, int]:
        """Writes each field of the shards into one file, and gives the counts of what was left out."""
        listed = self.shards.listed()
        assert listed is not None
        omitted = np.zeros(len(OMISSIONS), int)
        tokens = 0
        unknown = 0
        last_document = None
        with ExitStack() as stack:
            files = {field: stack.enter_context((folder / f"{field}.bin").open("wb")) for field in fields}
            for group, name in listed:
                shard = self.shards.read(name, self.workers)
                continues_document = int(last_document == (group, shard.borders[0]))
                if len(shard.ids):
                    last_document = (group, shard.borders[1])
                shard = shard._replace(documents=shard.documents[continues_document:] + tokens)
                for field, file in files.items():
                    file.write(getattr(shard, field).tobytes())
                tokens += len(shard.ids)
                omitted += shard.left_out
                unknown += int(np.count_nonzero(shard.ids == self.shards.tokenizer.specials.unk))
        counts = {omission.key: int(count) for omission, count in zip(OMISSIONS, omitted, strict=True)}
        counts[UNKNOWN_TOKENS.key] = unknown
        return {key: count for key, count in counts.items() if count}


def _move_held_out_to_end(stream: TokenStream, folder: Path) -> int:
    """Rearranges the files under a mapped stream, and gives the number of tokens that were moved."""
    spans = held_out_spans(stream)
    documents = stream.document_starts_in([*spans_between(spans, len(stream)), *spans])
    move_to_end(stream.ids, spans)
    move_to_end(stream.starts, spans)
    with (folder / "documents.bin").open("r+b") as file:  # There are never fewer documents than before.
        file.write(documents.astype("<i8").tobytes())
    return sum(end - start for start, end in spans)


def _mapped_stream(folder: Path, dtypes: dict[str, str], mode: Any) -> TokenStream:
    def mapped(path: Path, dtype: str) -> np.ndarray:
        return np.asarray(np.memmap(path, dtype, mode)) if path.stat().st_size else np.zeros(0, dtype)

    return TokenStream(**{field: mapped(folder / f"{field}.bin", dtype) for field, dtype in dtypes.items()})


def _open(folder: Path) -> TokenizedText:
    index = read_json(folder / "index.json", CACHE_VERSION)
    return TokenizedText(_mapped_stream(folder, index["dtypes"], "r"), index["held_out"], index["left_out"])
