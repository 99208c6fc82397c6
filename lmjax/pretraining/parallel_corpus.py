"""The parallel text that a run trains on: its held-out pairs, and its packed rows, which are cached on disk."""

import heapq
import logging
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lmjax.common.arrays import batched
from lmjax.common.errors import require
from lmjax.common.randomness import reservoir_sample
from lmjax.data.batching.pair_rows import PairRows, pack_pairs
from lmjax.data.corpus.token_cache import CorpusCache, cached_tokenizer
from lmjax.data.files import fingerprint
from lmjax.data.formats.parallel_text import Pair, ParallelText, SettingNames, find_parallel_text
from lmjax.data.reading import ReadingContext
from lmjax.io.cache import digest, load_or_build
from lmjax.io.model_files import read_json
from lmjax.io.storage import write_json
from lmjax.pretraining.data_config import ParallelDataConfig
from lmjax.tasks.base.text_windows import tokenize_with_truncation
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.training import TokenizerConfig
from lmjax.tokenizers.word_tokenizer import VocabularyConfig

logger = logging.getLogger(__name__)

_PAIRS_PER_BLOCK = 8192  # So many are tokenized and packed at a time, which bounds the memory.
_HELD_OUT_SHARE = 0.02
_NOTABLE_OVERLAP_PERCENT = 5
_LEFT_OUT_REASONS = {
    "empty_text": "pairs in which a text is empty",
    "too_long": "pairs in which a text has more tokens than `data.length`",
    "eval_too_long": "held-out pairs that are longer than `data.length`, from `eval_loss` only",
    "repeats_held_out": "pairs whose source is held out too",
}


class PairTokenizers(NamedTuple):
    """The tokenizers of the two languages. With a joint vocabulary they are the same."""

    source: Tokenizer
    target: Tokenizer


@dataclass(frozen=True)
class TokenizedPairs:
    """A run's parallel text, ready for its objective."""

    train: PairRows
    held_out: PairRows
    held_out_pairs: list[Pair]
    """The held-out texts. `held_out` lacks those that are too long for a row."""
    num_tokens: int
    report: dict[str, Any]
    """The entries "train_examples", "left_out" and "eval_overlap" of the run's result."""


class ParallelCorpus:
    """The files that a config's `data` section names. They are read only when the cache lacks what is asked for."""

    def __init__(self, data: ParallelDataConfig) -> None:
        self.cache = CorpusCache.at(data.cache)
        self._data = data
        self._train = _find_text(data, "train")
        self._eval = _find_text(data, "eval") if data.eval else None

    @cached_property
    def content_hashes(self) -> dict[str, str | None]:
        """A hash of the files of each setting that names some."""
        hashes: dict[str, str | None] = {}
        for split, text in (("train", self._train), ("eval", self._eval)):
            hashes[f"data.{split}"] = fingerprint(text.source_files) if text else None
            hashes[f"data.{split}_target"] = fingerprint(text.target_files) if text and text.target_files else None
        return hashes

    @property
    def has_eval_files(self) -> bool:
        return self._eval is not None

    def train_tokenizer(self, config: TokenizerConfig | VocabularyConfig, sides: Sequence[str]) -> Tokenizer:
        """Learns a vocabulary from the "source" texts, the "target" texts or both, or finds it in the cache."""

        def read_texts() -> Iterator[str]:
            for pair in _without_empty(self._train, Counter()):
                yield from (getattr(pair, side) for side in sides)

        files = [self.content_hashes["data.train"], self.content_hashes["data.train_target"]]
        return cached_tokenizer(read_texts, digest([files, self._reading_settings, list(sides)]), config, self.cache)

    def tokenize(self, tokenizers: PairTokenizers) -> TokenizedPairs:
        """Returns the pairs as packed rows. Those to train on are mapped from the cache, and so take no memory."""
        data = self._data
        tokenizer_keys = [[tokenizer.fingerprint, tokenizer.template] for tokenizer in tokenizers]
        key = [self.content_hashes, self._reading_settings, tokenizer_keys, data.length, data.eval_rows]
        build = partial(self._build, tokenizers)
        pairs = load_or_build(self.cache.local / "pairs", key, build, partial(self._open, tokenizers))

        for reason, count in pairs.report["left_out"].items():
            description = _LEFT_OUT_REASONS.get(reason, reason.replace("_", " "))
            logger.warning(f"Left out: {description} ({count:,}).")
        if pairs.report["eval_overlap"] >= _NOTABLE_OVERLAP_PERCENT:
            logger.warning(f"{pairs.report['eval_overlap']:.0f}% of the held-out sources are trained on too.")
        return pairs

    @property
    def _reading_settings(self) -> list[Any]:
        return [self._data.text_field, self._data.target_field, asdict(self._data.table_options)]

    def _build(self, tokenizers: PairTokenizers, folder: Path) -> None:
        """Writes the training rows into the folder, block by block, and index.json with all else."""
        left_out: Counter[str] = Counter()
        held_out = self._choose_held_out(left_out)
        held_out_sources = {_caseless(pair.source) for pair in held_out}
        trained_held_out_sources = set()

        def training_pairs() -> Iterator[Pair]:
            for pair in _without_empty(self._train, left_out):
                source = _caseless(pair.source)
                if source not in held_out_sources:
                    yield pair
                elif self._eval:
                    trained_held_out_sources.add(source)
                    yield pair
                else:
                    left_out["repeats_held_out"] += 1

        logger.info("Tokenizing the pairs.")
        folder.mkdir()
        num_pairs = 0
        num_tokens = 0
        with (folder / "ids.bin").open("wb") as ids_file, (folder / "segments.bin").open("wb") as segments_file:
            for block in batched(training_pairs(), _PAIRS_PER_BLOCK):
                rows, num_too_long = _tokenize_and_pack(block, tokenizers, self._data.length)
                ids_file.write(rows.ids.astype("<i4").tobytes())
                segments_file.write(rows.segments.tobytes())
                left_out["too_long"] += num_too_long
                num_pairs += len(block) - num_too_long
                num_tokens += int(np.count_nonzero(rows.segments))
        require(not left_out["too_long"] or num_pairs, "Every pair of `data.train` is too long. Raise `data.length`.")
        require(num_pairs, "`data.train` holds too few different pairs to hold any out. Give more.")

        _, left_out["eval_too_long"] = _tokenize_and_pack(held_out, tokenizers, self._data.length)
        if not self._eval:
            left_out["repeats_held_out"] -= len(held_out)  # The held-out pairs themselves are not left out.
        report = {
            "train_examples": num_pairs,
            "left_out": {reason: count for reason, count in left_out.items() if count},
            "eval_overlap": round(100 * len(trained_held_out_sources) / len(held_out_sources), 2),
        }
        held_out_texts = [[pair.source, pair.target] for pair in held_out]
        write_json(folder / "index.json", {"tokens": num_tokens, "report": report, "held_out": held_out_texts})

    def _open(self, tokenizers: PairTokenizers, folder: Path) -> TokenizedPairs:
        length = self._data.length
        index = read_json(folder / "index.json")
        ids = np.memmap(folder / "ids.bin", "<i4", "r").reshape(-1, 2, length)
        segments = np.memmap(folder / "segments.bin", "u1", "r").reshape(-1, 2, length)
        held_out_pairs = [Pair(source, target) for source, target in index["held_out"]]
        held_out, _ = _tokenize_and_pack(held_out_pairs, tokenizers, length)
        return TokenizedPairs(PairRows(ids, segments), held_out, held_out_pairs, index["tokens"], index["report"])

    def _choose_held_out(self, left_out: Counter[str]) -> list[Pair]:
        """Returns a sample of the evaluation files or, without any, a small share from all over the training pairs."""
        most_pairs = self._data.eval_rows
        if self._eval:
            return reservoir_sample(_without_empty(self._eval, left_out), most_pairs)
        num_pairs = 0

        def source_hash(pair: Pair) -> int:
            nonlocal num_pairs
            num_pairs += 1
            return zlib.crc32(_caseless(pair.source).encode(errors="replace"))

        lowest = heapq.nsmallest(most_pairs, _without_empty(self._train, Counter()), key=source_hash)
        return lowest[: max(int(_HELD_OUT_SHARE * num_pairs), 1)]


def _find_text(data: ParallelDataConfig, split: str) -> ParallelText:
    names = SettingNames(f"data.{split}", f"data.{split}_target", "data.text_field", "data.target_field")
    sources = getattr(data, split)
    targets = getattr(data, f"{split}_target")
    target_column = None if targets else data.target_field  # Only the other split may be a table.
    return find_parallel_text(sources, targets, data.text_field, target_column, data.table_options, names)


def _without_empty(text: ParallelText, left_out: Counter[str]) -> Iterator[Pair]:
    """Streams the pairs that have both texts, of which there must be one, and counts the others."""
    has_pairs = False
    reading = ReadingContext()  # It notes the rows that a table's reader passes over, such as a repeated header.
    for pair in text.read(reading):
        if pair.is_complete:
            has_pairs = True
            yield pair
        else:
            left_out["empty_text"] += 1
    left_out.update(reading.counts())
    require(has_pairs, f"`{text.names.source_files}` holds no pair with both of its texts.")


def _tokenize_and_pack(pairs: Sequence[Pair], tokenizers: PairTokenizers, length: int) -> tuple[PairRows, int]:
    """Returns the rows of the pairs that fit, and the number of those that are too long."""
    sources = tokenize_with_truncation([(pair.source,) for pair in pairs], tokenizers.source, length)
    targets = tokenize_with_truncation([(pair.target,) for pair in pairs], tokenizers.target, length)
    fitting = [index for index in range(len(pairs)) if not (sources[index].truncated or targets[index].truncated)]
    rows = pack_pairs([sources[index] for index in fitting], [targets[index] for index in fitting], length)
    return rows, len(pairs) - len(fitting)


def _caseless(text: str) -> str:
    return " ".join(text.casefold().split())
