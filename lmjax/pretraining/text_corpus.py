"""One corpus of text files: reading it, sampling it to train a tokenizer, and tokenizing it through the cache."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields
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
from lmjax.data.files import File, fingerprint, stored_size
from lmjax.io.cache import digest
from lmjax.io.workers import core_count
from lmjax.pretraining.data_config import CorpusConfig
from lmjax.tokenizers.sampling import sample_stream, utf8_size
from lmjax.tokenizers.tokenizer import Tokenizer

_MIN_TOKENS = 20
# A sample skips files only while it still reads this many of them, and this many bytes for each byte that it keeps.
_MIN_SAMPLED_FILES = 256
_BYTES_READ_PER_SAMPLED_BYTE = 20


class TextCorpus:
    """The files of one corpus, and the hashes that identify them.

    Args:
        name: How messages name the corpus.
        files: The corpus's files.
        data: The config's `data` section.
        data_record: The "data" entry of the run's run.json, so that a resumed run reads its text as it did before.
        split_paragraphs: Whether each paragraph is a document of its own.
        hold_out: Whether passages from all over the text are moved to the end of its tokens, to be split off.
        workers: How many processes tokenize; by default one for each core.
    """

    def __init__(
        self,
        name: str,
        files: Sequence[File],
        data: CorpusConfig,
        data_record: Mapping[str, Any],
        *,
        split_paragraphs: bool,
        hold_out: bool,
        workers: int | None,
    ) -> None:
        self.name = name
        self.files = files
        self.cache = CorpusCache.at(data.cache)
        self.content_hash = fingerprint(files)
        self._hold_out = hold_out
        self._workers = workers or core_count()

        # A run that has begun keeps its encodings, which another release of the detector may judge otherwise.
        recorded_encodings = data_record.get("encodings", {}).get(self.content_hash)
        self.encodings: dict[str, str] = recorded_encodings or {}
        """The encoding of each file that is not UTF-8, by its index among the files."""
        rules_version = data_record["rules_version"]
        has_first_rules = rules_version == 1
        encodings_by_file = {files[int(index)]: encoding for index, encoding in self.encodings.items()}
        rules = CorpusRules(has_first_rules, encodings_by_file)
        options = CorpusOptions(**{option.name: getattr(data, option.name) for option in fields(CorpusOptions)})
        self._source = CorpusSource(files, options, split_paragraphs, rules)
        require(next(self.read(), None), f"{name} is empty: it holds no text.")

        if recorded_encodings is None and not has_first_rules and not data.encoding:
            self.encodings = {str(index): encoding for index, encoding in detect_encodings(files).items()}
        self.key = digest([self.content_hash, asdict(options), split_paragraphs, rules_version, self.encodings])
        """A hash of the files and of how they are read, under which vocabularies and tokens are cached."""

    def read(self) -> Iterator[str]:
        """Yields every paragraph."""
        return (paragraph for _, paragraph in paragraphs_of(self._read_passages(self.files)))

    def sample(self, num_bytes: int) -> Iterator[str]:
        """Yields paragraphs of about `num_bytes` in all, from all over the corpus.

        Of a corpus that is far larger and has many files, only evenly spaced files are read.
        """
        stride_by_size = sum(map(stored_size, self.files)) // (_BYTES_READ_PER_SAMPLED_BYTE * num_bytes)
        stride_by_count = len(self.files) // _MIN_SAMPLED_FILES
        stride = max(min(stride_by_size, stride_by_count), 1)
        # Sampling comes before a Wikipedia dump's pages are rendered, which is most of the work of reading one.
        passages = sample_stream(self._read_passages(self.files[::stride]), _passage_bytes, num_bytes)
        return (paragraph for _, paragraph in paragraphs_of(passages))

    def tokenize(self, tokenizer: Tokenizer) -> TokenizedText:
        """Returns the corpus's tokens, from the cache if they are there."""
        tokenized = self._cached_tokens(tokenizer).open()
        num_tokens = len(tokenized.stream)
        require(num_tokens >= _MIN_TOKENS, f"{self.name} holds only {num_tokens} tokens. Give more text.")
        return tokenized

    def tokenize_part(self, tokenizer: Tokenizer, part: int, parts: int) -> bool:
        """Tokenizes one machine's part of the corpus into the cache, and returns whether all the parts are done."""
        return self._cached_tokens(tokenizer).prepare(part, parts)

    def _read_passages(self, files: Sequence[File]) -> Iterator[Passage]:
        return read_passages(files, self._source.options, self._source.rules)

    def _cached_tokens(self, tokenizer: Tokenizer) -> CachedTokens:
        return CachedTokens(self._source, self.key, tokenizer, self.cache, self._workers, self._hold_out)


def sample_mixture(corpora: Sequence[TextCorpus], temperature: float, num_bytes: int) -> Iterator[str]:
    """Yields paragraphs from several corpora, in the proportions in which training at this temperature draws on them.

    A corpus that is smaller than its share is repeated.
    """
    corpus_sizes = [sum(map(utf8_size, corpus.read())) for corpus in corpora]
    total_bytes = min(sum(corpus_sizes), num_bytes)
    for corpus, share in zip(corpora, sampling_probabilities(corpus_sizes, temperature), strict=True):
        wanted_bytes = math.ceil(share * total_bytes)
        sample = list(corpus.sample(wanted_bytes))
        sampled_bytes = sum(map(utf8_size, sample))
        if sampled_bytes == 0:
            continue
        for _ in range(max(round(wanted_bytes / sampled_bytes), 1)):
            yield from sample


def _passage_bytes(passage: Passage) -> int:
    _, text = passage
    if isinstance(text, str):
        return utf8_size(text)
    return len(text)
