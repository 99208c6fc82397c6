"""A corpus tokenized in shards, which any number of cores and machines can make, and go on making after a kill.

The files form groups, and a group's text is cut into shards of about equal length. So a shard's text follows from the
corpus alone. A job reads one group and tokenizes every so-manyth shard of it; `GROUP-COUNT.end` says how many it has.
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
_WORKER_BYTES = 2 << 20  # of files, for which a process is worth starting
_SHARD_CHARACTERS = 4 << 20
_BATCH_CHARACTERS = 1 << 18


class CorpusSource(NamedTuple):
    files: Sequence[File]
    options: CorpusOptions
    paragraphs: bool = False
    """Whether each paragraph counts as a document."""
    rules: CorpusRules = CURRENT_RULES


class Shard(NamedTuple):
    ids: np.ndarray
    starts: np.ndarray
    documents: np.ndarray
    borders: np.ndarray
    """The numbers of its first and its last document, which may go on in the shards beside it."""
    left_out: np.ndarray
    """How often the reader met each of the `OMISSIONS`."""


class _Job(NamedTuple):
    group: int
    files: Sequence[File]
    first: int
    stride: int
    done: frozenset[str]


@dataclass(frozen=True)
class Shards:
    source: CorpusSource
    tokenizer: Tokenizer
    shelf: Directory

    @property
    def id_type(self) -> str:
        return "<u2" if self.tokenizer.vocab_size <= 2**16 else "<i4"

    def make(self, workers: int, part: int = 0, parts: int = 1) -> None:
        """Those of this machine's part that are not there yet."""
        groups, names = self._groups(), self.shelf.names()
        counts, machines = _counts(names), math.ceil(parts / len(groups))
        jobs = [
            _Job(group, files, first, machines, frozenset(name for name in names if name.startswith(f"{group}-")))
            for group, files in enumerate(groups)
            for first in range(machines)
            if (group * machines + first) % parts == part
            and not (group in counts and all(_name(group, n) in names for n in range(first, counts[group], machines)))
        ]
        if not jobs:
            return
        logger.info(
            f"Tokenizing into {self.shelf.location}{f', beside {len(names):,} files that are there' * bool(names)}."
        )
        size = sum(stored_size(file) for job in jobs for file in job.files)
        workers = min(workers, 1 + size // _WORKER_BYTES)
        cores = math.ceil(workers / len(jobs))
        jobs = [x._replace(first=x.first + n * x.stride, stride=x.stride * cores) for x in jobs for n in range(cores)]
        tokens, logged = 0, time.monotonic()
        for count in run_in_workers(self._work, jobs, workers) if workers > 1 else chain(*map(self._work, jobs)):
            tokens += count
            if time.monotonic() - logged > 30:
                logger.info(f"{tokens:,} tokens so far.")
                logged = time.monotonic()

    def listed(self) -> list[tuple[int, str]] | None:
        """Each shard's group and name, in order; None while any is missing."""
        counts, groups = _counts(names := self.shelf.names()), range(len(self._groups()))
        wanted = [(group, _name(group, n)) for group in groups for n in range(counts.get(group, 0))]
        return wanted if len(counts) == len(groups) and all(name in names for _, name in wanted) else None

    def read(self, name: str, workers: int) -> Shard:
        """One that is damaged is made again."""
        try:
            return self._load(name)
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
            logger.warning(f"{self.shelf.location}/{name} is damaged, and is made again.")
            self.shelf.delete(name)
            self.make(workers)
            return self._load(name)

    def _load(self, name: str) -> Shard:
        with np.load(io.BytesIO(self.shelf.read_bytes(name))) as arrays:
            return Shard(*(arrays[field] for field in Shard._fields))

    def _groups(self) -> list[list[File]]:
        groups: list[list[File]] = []
        size = _GROUP_BYTES
        for file in self.source.files:
            if size >= _GROUP_BYTES:
                groups.append([])
                size = 0
            groups[-1].append(file)
            size += stored_size(file)
        return groups

    def _work(self, job: _Job) -> Iterator[int]:
        """Yields each shard's tokens, or 0 for one that is passed over."""
        count = 0
        all_passages = read_passages(job.files, self.source.options, self.source.rules)
        for count, passages in enumerate(_runs(all_passages, _SHARD_CHARACTERS), 1):
            if (count - 1) % job.stride != job.first or (name := _name(job.group, count - 1)) in job.done:
                yield 0
                continue
            shard, data = self._tokenize(passages), io.BytesIO()
            np.savez(data, **shard._asdict())
            self.shelf.write_bytes(name, data.getvalue())
            yield len(shard.ids)
        self.shelf.write_bytes(f"{job.group}-{count}.end", b"")

    def _tokenize(self, passages: list[Passage]) -> Shard:
        ids, starts, keys = [np.zeros(0, self.id_type)], [np.zeros(0, np.uint8)], []
        for batch in _runs(paragraphs_of(passages), _BATCH_CHARACTERS):
            for (key, _), tokens in zip(
                batch, self.tokenizer.encode_for_corpus([text for _, text in batch]), strict=True
            ):
                if len(tokens[0]):
                    ids.append(tokens[0].astype(self.id_type))
                    starts.append(tokens[1])
                    keys.append(key)
        opens = (np.diff(keys, prepend=-1) != 0) | self.source.paragraphs
        documents = np.cumsum(list(map(len, ids)), dtype="<i8")[:-1][opens]
        borders = [-1, -2] if self.source.paragraphs or not keys else [keys[0], keys[-1]]
        left_out = [sum(passage == omission for _, passage in passages) for omission in OMISSIONS]
        return Shard(np.concatenate(ids), np.concatenate(starts), documents, np.array(borders), np.array(left_out))


def _name(group: int, number: int) -> str:
    return f"{group}-{number}.npz"


def _counts(names: set[str]) -> dict[int, int]:
    ends = (name.removesuffix(".end").split("-") for name in names if name.endswith(".end"))
    return {int(group): int(count) for group, count in ends}


def _runs(passages: Iterator[tuple[int, Any]], characters: int) -> Iterator[list]:
    run, size = [], 0
    for passage in passages:
        run.append(passage)
        size += len(passage[1]) + 20  # what a paragraph costs however short it is
        if size >= characters:
            yield run
            run, size = [], 0
    if run:
        yield run
