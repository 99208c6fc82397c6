"""The corpus of a pretraining run: its settings, its files and its cached tokens."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from lmjax.common.errors import require
from lmjax.data.batching.mixture import sampling_probabilities
from lmjax.data.corpus.documents import (
    CorpusOptions,
    CorpusRules,
    Passage,
    detect_encodings,
    paragraphs_of,
    read_passages,
)
from lmjax.data.corpus.shards import CorpusSource
from lmjax.data.corpus.token_cache import CachedTokens, CorpusCache, TokenizedText
from lmjax.data.files import File, find_corpus_files, fingerprint, stored_size
from lmjax.io.cache import digest
from lmjax.io.workers import core_count
from lmjax.pretraining.data_config import CorpusConfig
from lmjax.tokenizers.sampling import sample_stream, utf8_size
from lmjax.tokenizers.tokenizer import Tokenizer

WIKIPEDIA = "data/enwiki-latest-pages-articles.xml.bz2"
_DOWNLOAD = f"curl -L --create-dirs -o {WIKIPEDIA} https://dumps.wikimedia.org/enwiki/latest/{Path(WIKIPEDIA).name}"
_FEWEST_TOKENS = 20
# A sample skips files only while it still reads this many of them, and this many bytes for each byte that it keeps.
_FEWEST_SAMPLED_FILES = 256
_READ_PER_SAMPLED_BYTE = 20


def find_text_files(patterns: Sequence[str], flag: str) -> list[File]:
    require(patterns, f"{flag} is missing. Give a file, a folder or a glob of text.")
    require(
        WIKIPEDIA not in patterns or Path(WIKIPEDIA).exists(),
        f"This preset trains on English Wikipedia, and {WIKIPEDIA} is absent. Give your own text with {flag},"
        f" or download the dump (over 20 GB):\n  {_DOWNLOAD}",
    )
    return find_corpus_files(patterns, flag)


class TextCorpus:
    """The files of one corpus, and what identifies them."""

    def __init__(
        self,
        name: str,
        files: Sequence[File],
        data: CorpusConfig,
        recorded: Mapping[str, Any],
        *,
        paragraphs: bool,
        holds_out: bool,
        workers: int | None,
    ) -> None:
        """`recorded` is what `run.json` says of the data. With `paragraphs`, each of those counts as a document.

        With `holds_out`, passages from all over the text are moved to the end of its tokens.
        """
        self.name = name
        self.files = files
        self.cache = CorpusCache.at(data.cache)
        self.contents = fingerprint(files)
        self._holds_out = holds_out
        self._workers = workers or core_count()

        # A run that lmjax's first release began goes on reading its text by that release's rules.
        has_first_rules = recorded["rules_version"] == 1
        # A run that has begun keeps its encodings, which another release of the detector may judge otherwise.
        kept = recorded.get("encodings", {}).get(self.contents, {})
        rules = CorpusRules(has_first_rules, {files[int(index)]: encoding for index, encoding in kept.items()})
        options = CorpusOptions(**{option.name: getattr(data, option.name) for option in fields(CorpusOptions)})
        self._source = CorpusSource(files, options, paragraphs, rules)
        require(next(self.read(), None), f"{name} is empty: it holds no text.")

        self.encodings: dict[str, str] = kept
        """The encoding of each file that is not UTF-8, by its index among the files."""
        if not (has_first_rules or data.encoding or self.contents in recorded.get("encodings", {})):
            self.encodings = {str(index): encoding for index, encoding in detect_encodings(files).items()}
        self.key = digest([self.contents, asdict(options), paragraphs, recorded["rules_version"], self.encodings])

    def read(self) -> Iterator[str]:
        """Streams the paragraphs."""
        return (paragraph for _, paragraph in paragraphs_of(self._passages(self.files)))

    def sample(self, size: int) -> Iterator[str]:
        """Yields paragraphs of about this many bytes in all, from all over the corpus.

        Of a corpus that is far larger and has many files, only evenly spaced files are read.
        """
        files = self.files
        surplus = sum(map(stored_size, files)) // (_READ_PER_SAMPLED_BYTE * size)
        stride = max(min(surplus, len(files) // _FEWEST_SAMPLED_FILES), 1)
        # Sampling comes before a dump's pages are rendered, which is most of the work of reading one.
        passages = sample_stream(self._passages(files[::stride]), _size_of, size)
        return (paragraph for _, paragraph in paragraphs_of(passages))

    def tokens(self, tokenizer: Tokenizer) -> TokenizedText:
        text = self._cached(tokenizer).open()
        count = len(text.stream)
        require(count >= _FEWEST_TOKENS, f"{self.name} holds only {count} tokens. Give more text.")
        return text

    def prepare(self, tokenizer: Tokenizer, part: int, parts: int) -> bool:
        return self._cached(tokenizer).prepare(part, parts)

    def _passages(self, files: Sequence[File]) -> Iterator[Passage]:
        return read_passages(files, self._source.options, self._source.rules)

    def _cached(self, tokenizer: Tokenizer) -> CachedTokens:
        return CachedTokens(self._source, self.key, tokenizer, self.cache, self._workers, self._holds_out)


def _size_of(passage: Passage) -> int:
    _, text = passage
    return utf8_size(text) if isinstance(text, str) else len(text)


def mixed_sample(texts: Sequence[TextCorpus], temperature: float, size: int) -> Iterator[str]:
    """Yields the text to learn one vocabulary from: a sample of each corpus, repeated if short of its share."""
    sizes = [sum(map(utf8_size, text.read())) for text in texts]
    for text, share in zip(texts, sampling_probabilities(sizes, temperature), strict=True):
        wanted = math.ceil(share * min(sum(sizes), size))
        sample = list(text.sample(wanted))
        sampled = sum(map(utf8_size, sample))
        copies = round(wanted / sampled) if sampled else 0
        yield from chain.from_iterable(repeat(sample, max(copies, 1)))
