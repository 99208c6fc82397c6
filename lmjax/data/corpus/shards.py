"""Tokenizes a corpus in shards, which any number of cores and machines can work on, and resume after a kill.

The corpus's files form groups, and a group's text is cut into shards of about equal length, so a shard's text follows
from the corpus alone. A job reads one group and tokenizes every n-th shard of it into `GROUP-NUMBER.npz`. The empty
file `GROUP-COUNT.end` records how many shards the group has.
"""

import io
import logging
import math
import time
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from lmjax.data.corpus.documents import (
    CURRENT_RULES,
    OMISSIONS,
    CorpusOptions,
    CorpusRules,
    Passage,
    paragraphs_of,
    read_passages,
)
from lmjax.data.files import File, stored_size
from lmjax.io.buckets import Directory
from lmjax.io.workers import run_in_workers
from lmjax.tokenizers.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_GROUP_BYTES = 16 << 20
_BYTES_PER_WORKER = 2 << 20  # Fewer are not worth starting a process for.
_SHARD_CHARACTERS = 4 << 20
_BATCH_CHARACTERS = 1 << 18
_PASSAGE_OVERHEAD_CHARACTERS = 20  # Each passage has a fixed cost, which is about that of this many characters.
_SECONDS_BETWEEN_LOGS = 30
_NO_BORDERS = (-1, -2)  # These differ, so no shard continues the one before it.


class CorpusSource(NamedTuple):
    """A corpus's files, and how they are read."""

    files: Sequence[File]
    options: CorpusOptions
    paragraphs: bool = False
    """Whether each paragraph counts as a document."""
    rules: CorpusRules = CURRENT_RULES


class Shard(NamedTuple):
    """The arrays of one shard's file. The first three become those of a `TokenStream`."""

    ids: np.ndarray
    starts: np.ndarray
    """Whether each token begins a sentence or a word."""
    documents: np.ndarray
    """The index of each document's first token."""
    borders: np.ndarray
    """The numbers of the shard's first and last documents, which may continue in the neighbouring shards."""
    left_out: np.ndarray
    """The number of skipped files, records and pages, in the order of `OMISSIONS`."""


class _Job(NamedTuple):
    """The work of tokenizing a group's shards `first`, `first + stride` and so on, except the `existing` files."""

    group: int
    files: Sequence[File]
    first: int
    stride: int
    existing: frozenset[str]

    def split(self, count: int) -> list["_Job"]:
        """Divides the job's shards among `count` jobs, round-robin."""
        return [self._replace(first=self.first + n * self.stride, stride=self.stride * count) for n in range(count)]


@dataclass(frozen=True)
class Shards:
    """A corpus's shards, in a folder on a disk or in a bucket."""

    source: CorpusSource
    tokenizer: Tokenizer
    directory: Directory

    @property
    def id_dtype(self) -> str:
        """The smallest of two NumPy types that holds every token id."""
        return "<u2" if self.tokenizer.vocab_size <= 2**16 else "<i4"

    def make(self, workers: int, part: int = 0, parts: int = 1) -> None:
        """Tokenizes the missing shards. With `parts` machines, this one makes only those of its `part`."""
        existing = self.directory.names()
        jobs = self._unfinished_jobs(existing, part, parts)
        if not jobs:
            return
        if existing:
            logger.info(f"Tokenizing into {self.directory.location}, beside {len(existing):,} files that are there.")
        else:
            logger.info(f"Tokenizing into {self.directory.location}.")
        num_tokens = 0
        logged_at = time.monotonic()
        for shard_tokens in self._run_jobs(jobs, workers):
            num_tokens += shard_tokens
            if time.monotonic() - logged_at > _SECONDS_BETWEEN_LOGS:
                logger.info(f"{num_tokens:,} tokens so far.")
                logged_at = time.monotonic()

    def list_all(self) -> list[tuple[int, str]] | None:
        """Returns each shard's group and file name, in order, or None while any shard is missing."""
        existing = self.directory.names()
        counts = _shard_counts(existing)
        num_groups = len(self._group_files())
        if len(counts) != num_groups:
            return None
        shards = []
        for group in range(num_groups):
            shards += [(group, _shard_name(group, number)) for number in range(counts.get(group, 0))]
        if any(name not in existing for _, name in shards):
            return None
        return shards

    def read(self, name: str, workers: int) -> Shard:
        """Returns a shard. A damaged one is first made again."""
        try:
            return self._load(name)
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
            logger.warning(f"{self.directory.location}/{name} is damaged, and is made again.")
            self.directory.delete(name)
            self.make(workers)
            return self._load(name)

    def _load(self, name: str) -> Shard:
        with np.load(io.BytesIO(self.directory.read_bytes(name))) as arrays:
            return Shard(*(arrays[field] for field in Shard._fields))

    def _group_files(self) -> list[list[File]]:
        groups: list[list[File]] = []
        group_bytes = _GROUP_BYTES
        for file in self.source.files:
            if group_bytes >= _GROUP_BYTES:
                groups.append([])
                group_bytes = 0
            groups[-1].append(file)
            group_bytes += stored_size(file)
        return groups

    def _unfinished_jobs(self, existing: set[str], part: int, parts: int) -> list[_Job]:
        """Returns this machine's jobs. Where there are more machines than groups, several share a group."""
        groups = self._group_files()
        counts = _shard_counts(existing)
        machines_per_group = math.ceil(parts / len(groups))

        def is_finished(group: int, first: int) -> bool:
            if group not in counts:
                return False
            numbers = range(first, counts[group], machines_per_group)
            return all(_shard_name(group, number) in existing for number in numbers)

        jobs = []
        for group, files in enumerate(groups):
            for first in range(machines_per_group):
                machine = (group * machines_per_group + first) % parts
                if machine == part and not is_finished(group, first):
                    existing_in_group = frozenset(name for name in existing if name.startswith(f"{group}-"))
                    jobs.append(_Job(group, files, first, machines_per_group, existing_in_group))
        return jobs

    def _run_jobs(self, jobs: list[_Job], workers: int) -> Iterator[int]:
        """Yields the number of tokens in each shard as it is made. Spare workers share a job."""
        num_bytes = sum(stored_size(file) for job in jobs for file in job.files)
        workers = min(workers, 1 + num_bytes // _BYTES_PER_WORKER)
        if workers == 1:
            return chain.from_iterable(map(self._run_job, jobs))
        workers_per_job = math.ceil(workers / len(jobs))
        split_jobs = list(chain.from_iterable(job.split(workers_per_job) for job in jobs))
        return run_in_workers(self._run_job, split_jobs, workers)

    def _run_job(self, job: _Job) -> Iterator[int]:
        """Yields the number of tokens in each of the group's shards, or 0 for a shard that this job skips."""
        num_shards = 0
        all_passages = read_passages(job.files, self.source.options, self.source.rules)
        for number, passages in enumerate(_chunks_of_length(all_passages, _SHARD_CHARACTERS)):
            num_shards += 1
            name = _shard_name(job.group, number)
            if number % job.stride != job.first or name in job.existing:
                yield 0
                continue
            shard = self._tokenize(passages)
            buffer = io.BytesIO()
            np.savez(buffer, **shard._asdict())
            self.directory.write_bytes(name, buffer.getvalue())
            yield len(shard.ids)
        self.directory.write_bytes(f"{job.group}-{num_shards}.end", b"")

    def _tokenize(self, passages: list[Passage]) -> Shard:
        # The empty first arrays serve a shard without text, and make the summed lengths start at 0.
        ids = [np.zeros(0, self.id_dtype)]
        starts = [np.zeros(0, np.uint8)]
        paragraph_documents = []
        for batch in _chunks_of_length(paragraphs_of(passages), _BATCH_CHARACTERS):
            tokenized = self.tokenizer.encode_for_corpus([text for _, text in batch])
            for (document, _), (paragraph_ids, paragraph_starts) in zip(batch, tokenized, strict=True):
                if len(paragraph_ids):
                    ids.append(paragraph_ids.astype(self.id_dtype))
                    starts.append(paragraph_starts)
                    paragraph_documents.append(document)

        document_starts = np.cumsum(list(map(len, ids)), dtype="<i8")[:-1]
        borders = _NO_BORDERS
        if paragraph_documents and not self.source.paragraphs:
            document_starts = document_starts[np.diff(paragraph_documents, prepend=-1) != 0]
            borders = (paragraph_documents[0], paragraph_documents[-1])
        contents = [content for _, content in passages]
        left_out = [contents.count(omission) for omission in OMISSIONS]
        return Shard(
            np.concatenate(ids), np.concatenate(starts), document_starts, np.array(borders), np.array(left_out)
        )


def _shard_name(group: int, number: int) -> str:
    return f"{group}-{number}.npz"


def _shard_counts(names: set[str]) -> dict[int, int]:
    """Returns the number of shards in each group that some job has read to its end."""
    ends = (name.removesuffix(".end").split("-") for name in names if name.endswith(".end"))
    return {int(group): int(count) for group, count in ends}


def _chunks_of_length(passages: Iterator[tuple[int, Any]], characters: int) -> Iterator[list]:
    """Yields runs of passages that have at least that many characters, and then the rest."""
    chunk = []
    chunk_characters = 0
    for passage in passages:
        chunk.append(passage)
        chunk_characters += len(passage[1]) + _PASSAGE_OVERHEAD_CHARACTERS
        if chunk_characters >= characters:
            yield chunk
            chunk = []
            chunk_characters = 0
    if chunk:
        yield chunk
