"""A corpus tokenized once, with its shards joined into memory-mapped files."""

import logging
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lmjax.buckets import Shelf, is_remote
from lmjax.cache import CACHE_VERSION, cache_folder, cached, entry_name
from lmjax.data.shards import Shards, Source
from lmjax.model_files import read_json
from lmjax.storage import write_json
from lmjax.text.loading import load_tokenizer
from lmjax.text.tokenizer import SETTINGS_FILE, Tokenizer
from lmjax.text.training import TokenizerConfig, train_tokenizer
from lmjax.text.word_tokenizer import VocabularyConfig, learn_words

logger = logging.getLogger(__name__)

Reader = Callable[[], Iterable[tuple[int, str]]]


@dataclass(frozen=True)
class TokenStream:
    """A corpus as one run of tokens. Only a language model's has special tokens."""

    ids: np.ndarray
    starts: np.ndarray
    """What each token begins: a SENTENCE, a WORD, or nothing (0). A tokenizer that marks case adds it, times CASE."""
    documents: np.ndarray
    """The index of each document's first token."""

    def __len__(self) -> int:
        return len(self.ids)

    def document_ends(self, documents: np.ndarray) -> np.ndarray:
        following = documents + 1
        return np.where(following < len(self.documents), self.documents.take(following, mode="clip"), len(self))

    def split(self, at: int) -> tuple["TokenStream", "TokenStream"]:
        before, after = np.searchsorted(self.documents, [at, at + 1])
        return (
            TokenStream(self.ids[:at], self.starts[:at], self.documents[:before]),
            TokenStream(self.ids[at:], self.starts[at:], np.concatenate([[0], self.documents[after:] - at])),
        )


def sample_counts(ids: np.ndarray, vocab_size: int) -> np.ndarray:
    """How often each id occurs in at most 20 million tokens, from all over a corpus."""
    blocks = np.array_split(ids, -(-len(ids) // 100_000))[:: -(-len(ids) // 20_000_000)]
    return sum((np.bincount(block, minlength=vocab_size) for block in blocks), np.zeros(vocab_size, int))


class Cache(NamedTuple):
    """Vocabularies and shards are made in `shared`. If that is a bucket, each host keeps its own copy in `local`."""

    shared: str
    local: Path

    @classmethod
    def at(cls, place: str | Path | None) -> "Cache":
        if is_remote(place):
            return cls(str(place).rstrip("/"), cache_folder() / "buckets" / entry_name([str(place).rstrip("/")]))
        path = Path(place).expanduser() if place else cache_folder()
        return cls(str(path), path)


def cached_tokenizer(
    read: Reader, corpus_key: str, config: TokenizerConfig | VocabularyConfig, cache: Cache
) -> Tokenizer:
    """A tokenizer trained on what `read` gives. `corpus_key` must change whenever that does."""
    key = [corpus_key, asdict(config)]
    shelf = Shelf(f"{cache.shared}/tokenizers/{entry_name(key)}")

    def train(folder: Path) -> None:
        texts = (text for _, text in read())
        if isinstance(config, VocabularyConfig):
            logger.info("Counting words.")
            learn_words(texts, config).save(folder)
        else:
            logger.info(f"Training a {config.kind} vocabulary of up to {config.vocab_size:,} entries.")
            train_tokenizer(texts, config).save(folder)

    def fetch_or_train(folder: Path) -> None:
        if SETTINGS_FILE in (names := shelf.names()):
            folder.mkdir()
            for name in names:
                (folder / name).write_bytes(shelf.get(name))
            return
        train(folder)
        for file in sorted(folder.iterdir(), key=lambda file: file.name == SETTINGS_FILE):
            shelf.put(file.name, file.read_bytes())

    return cached(cache.local / "tokenizers", key, fetch_or_train if shelf.remote else train, load_tokenizer)


class CachedTokens:
    def __init__(self, source: Source, corpus_key: str, tokenizer: Tokenizer, cache: Cache, workers: int) -> None:
        self.key, self.parent, self.workers = [corpus_key, tokenizer.fingerprint], cache.local / "tokens", workers
        self.key += ["cases"] * tokenizer.marks_case
        self.shards = Shards(source, tokenizer, Shelf(f"{cache.shared}/shards/{entry_name(self.key)}"))

    def prepare(self, part: int, parts: int) -> bool:
        """Makes one machine's shards, and says whether all are made."""
        joined = self.parent / entry_name(self.key)
        if joined.exists() and not self.shards.shelf.remote:
            return True
        self.shards.make(self.workers, part, parts)
        return self.shards.listed() is not None or joined.exists()

    def open(self) -> TokenStream:
        stream = cached(self.parent, self.key, self._join, _open)
        if not self.shards.shelf.remote:
            shutil.rmtree(self.shards.shelf.place, ignore_errors=True)
        return stream

    def _join(self, folder: Path) -> None:
        self.shards.make(self.workers)
        folder.mkdir()
        dtypes, listed = {"ids": self.shards.id_type, "starts": "u1", "documents": "<i8"}, self.shards.listed()
        assert listed is not None
        counts, last = dict.fromkeys(dtypes, 0), None
        with ExitStack() as stack:
            files = {name: stack.enter_context((folder / f"{name}.bin").open("wb")) for name in dtypes}
            for group, name in listed:
                shard = self.shards.read(name, self.workers)
                goes_on = int(last == (group, shard.borders[0]))
                last = (group, shard.borders[1]) if len(shard.ids) else last
                shard = shard._replace(documents=shard.documents[goes_on:] + counts["ids"])
                for field, file in files.items():
                    counts[field] += len(array := getattr(shard, field))
                    file.write(array.tobytes())
        arrays = {name: {"dtype": dtype, "count": counts[name]} for name, dtype in dtypes.items()}
        write_json(folder / "index.json", {"version": CACHE_VERSION, "arrays": arrays})


def _open(folder: Path) -> TokenStream:
    def mapped(name: str, dtype: str, count: int) -> np.ndarray:
        return np.asarray(np.memmap(folder / f"{name}.bin", dtype, "r", shape=count)) if count else np.zeros(0, dtype)

    arrays = read_json(folder / "index.json", CACHE_VERSION)["arrays"]
    return TokenStream(**{name: mapped(name, **array) for name, array in arrays.items()})
