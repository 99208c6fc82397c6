"""A corpus tokenized once, streaming, into memory-mapped files."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from filelock import FileLock

from lmjax.storage import read_json, remove, staged, write_json
from lmjax.text.loading import load_tokenizer
from lmjax.text.tokenizer import Tokenizer, digest
from lmjax.text.training import TokenizerConfig, train_tokenizer
from lmjax.text.word_tokenizer import VocabularyConfig, learn_words

logger = logging.getLogger(__name__)

VERSION = 1
"""Part of every key. Raise it when a reader or the layout changes what a corpus becomes."""

_CHUNK_CHARACTERS = 1 << 20

Paragraphs = Iterable[tuple[int, str]]
Reader = Callable[[], Paragraphs]
T = TypeVar("T")


@dataclass(frozen=True)
class TokenStream:
    """A corpus as one run of tokens. Only a language model's has special tokens."""

    ids: np.ndarray
    starts: np.ndarray
    """What each token begins: a SENTENCE, a WORD, or nothing (0)."""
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


def cached_tokenizer(
    read: Reader, corpus_key: str, config: TokenizerConfig | VocabularyConfig, cache: Path
) -> Tokenizer:
    """A tokenizer trained on what `read` gives. `corpus_key` must change whenever that does."""

    def train(folder: Path) -> None:
        texts = (text for _, text in read())
        if isinstance(config, VocabularyConfig):
            logger.info("Counting words.")
            learn_words(texts, config).save(folder)
        else:
            logger.info(f"Training a {config.kind} vocabulary of up to {config.vocab_size:,} entries.")
            train_tokenizer(texts, config).save(folder)

    return cached(cache / "tokenizers", [corpus_key, asdict(config)], train, load_tokenizer)


def cached_tokens(read: Reader, corpus_key: str, tokenizer: Tokenizer, cache: Path) -> TokenStream:
    key = [corpus_key, tokenizer.fingerprint]
    return cached(cache / "tokens", key, lambda folder: _write(read(), tokenizer, folder), _open)


def cached(parent: Path, key: list, build: Callable[[Path], None], open_: Callable[[Path], T]) -> T:
    """Opens an entry, after building it if it is absent or damaged. Of several processes, one builds."""
    folder = parent / digest([VERSION, key])[:32]
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        with suppress(OSError, ValueError):
            return open_(folder)
        remove(folder)
        with staged(folder) as draft:
            build(draft)
        return open_(folder)


def _open(folder: Path) -> TokenStream:
    def mapped(name: str, dtype: str, count: int) -> np.ndarray:
        return np.asarray(np.memmap(folder / f"{name}.bin", dtype, "r", shape=count)) if count else np.zeros(0, dtype)

    arrays = read_json(folder / "index.json", VERSION)["arrays"]
    return TokenStream(**{name: mapped(name, **array) for name, array in arrays.items()})


def _write(paragraphs: Paragraphs, tokenizer: Tokenizer, folder: Path) -> None:
    logger.info(f"Tokenizing into {folder.parent}.")
    folder.mkdir()
    dtypes = {"ids": "<u2" if tokenizer.vocab_size <= 2**16 else "<i4", "starts": "u1", "documents": "<i8"}

    def append(name: str, parts: list) -> None:
        with (folder / f"{name}.bin").open("ab") as file:
            file.write(np.concatenate([np.zeros(0, int), *parts]).astype(dtypes[name]).tobytes())

    tokens, current = 0, None
    for chunk in _chunks(paragraphs):
        columns: dict[str, list] = {name: [] for name in dtypes}
        for (document, _), (ids, starts) in zip(chunk, tokenizer.stream([text for _, text in chunk]), strict=True):
            if not len(ids):
                continue
            if document != current:
                columns["documents"].append([tokens])
            columns["ids"].append(ids)
            columns["starts"].append(starts)
            tokens, current = tokens + len(ids), document
        for name, parts in columns.items():
            append(name, parts)
    counts = {name: (folder / f"{name}.bin").stat().st_size // np.dtype(dtypes[name]).itemsize for name in dtypes}
    arrays = {name: {"dtype": dtype, "count": counts[name]} for name, dtype in dtypes.items()}
    write_json(folder / "index.json", {"version": VERSION, "arrays": arrays})


def _chunks(paragraphs: Paragraphs) -> Iterator[list[tuple[int, str]]]:
    chunk, size = [], 0
    for paragraph in paragraphs:
        chunk.append(paragraph)
        size += len(paragraph[1])
        if size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    yield chunk
