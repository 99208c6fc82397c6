"""The corpus of a pretraining run: its settings, its files and its cached tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from itertools import chain, repeat
from pathlib import Path

from lmjax.arrays import SHORTEST_ROW
from lmjax.cache import digest
from lmjax.data.corpus import CorpusOptions, read_documents
from lmjax.data.files import find_corpus, fingerprint
from lmjax.data.mixture import shares
from lmjax.data.shards import Source
from lmjax.data.token_cache import Cache, CachedTokens, TokenStream
from lmjax.errors import require
from lmjax.settings import settings
from lmjax.text.tokenizer import Tokenizer
from lmjax.workers import core_count

WIKIPEDIA = "data/enwiki-latest-pages-articles.xml.bz2"
_DOWNLOAD = f"curl -L --create-dirs -o {WIKIPEDIA} https://dumps.wikimedia.org/enwiki/latest/{Path(WIKIPEDIA).name}"
_FEWEST_TOKENS = 20


@settings
class CorpusConfig(CorpusOptions):
    """The text to pretrain on."""

    train: tuple[str, ...] = ()
    """Files, folders or globs, also under gs://; or tfds:NAME."""
    eval: tuple[str, ...] = ()
    """Held-out text. Without it the last 2% are held out, up to 250,000 tokens; for word vectors, nothing."""
    cache: str | None = None
    """Where tokenized text is kept, on a disk or under gs://; by default $LMJAX_CACHE, else ~/.cache/lmjax."""

    def __post_init__(self) -> None:
        for name in ("train", "eval"):
            given = getattr(self, name)
            object.__setattr__(self, name, tuple(map(str, [given] if isinstance(given, str | Path) else given)))


@settings
class DataConfig(CorpusConfig):
    """The text to pretrain on, and the rows that it is cut into."""

    length: int = 128
    """Tokens in a row."""
    final_length: int | None = None
    """Tokens in a row at the end of the run, if they differ."""
    final_share: float = 0.1
    """The share of the run that uses the final length."""
    eval_rows: int = 1024
    """The most rows of held-out text to score."""
    temperature: float | None = None
    """Take each entry of `train` as a corpus, and draw from it by its size to the power of one over this."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            min(self.length_at(0), self.length_at(2)) >= SHORTEST_ROW,
            f"--data.length and --data.final_length start at {SHORTEST_ROW}.",
        )
        require(0 <= self.final_share < 1, "--data.final_share must be from 0 to under 1.")
        require(self.temperature is None or self.temperature > 0, "--data.temperature must be positive.")
        require(self.eval_rows > 0, "--data.eval_rows must be positive.")

    def length_at(self, progress: float) -> int:
        return self.length if self.final_length is None or progress < 1 - self.final_share else self.final_length


def held_out_size(tokens: int) -> int:
    """How much of a corpus's end is held out where no other text is."""
    return min(max(tokens // 50, 10), 250_000)


class Text:
    """The files of one corpus, and what identifies them. With `paragraphs`, each of those counts as a document."""

    def __init__(
        self,
        patterns: Sequence[str],
        flag: str,
        data: CorpusConfig,
        paragraphs: bool = False,
        workers: int | None = None,
    ) -> None:
        require(patterns, f"{flag} is missing. Give a file, a folder or a glob of text.")
        require(
            WIKIPEDIA not in patterns or Path(WIKIPEDIA).exists(),
            f"This preset trains on English Wikipedia, and {WIKIPEDIA} is absent. Give your own text with {flag},"
            f" or download the dump (over 20 GB):\n  {_DOWNLOAD}",
        )
        self.name, self.files, self.paragraphs = f"{flag}={' '.join(patterns)}", find_corpus(patterns, flag), paragraphs
        self.options = CorpusOptions(**{option.name: getattr(data, option.name) for option in fields(CorpusOptions)})
        require(next(self.read(), None), f"{self.name} is empty: it holds no text.")
        self.contents = fingerprint(self.files)
        self.key = digest([self.contents, asdict(self.options), paragraphs])
        self.cache = Cache.at(data.cache)
        self.workers = workers or core_count()

    def read(self) -> Iterator[tuple[int, str]]:
        documents = read_documents(self.files, self.options)
        return enumerate(text for _, text in documents) if self.paragraphs else documents

    def tokens(self, tokenizer: Tokenizer) -> TokenStream:
        stream = self._cached(tokenizer).open()
        require(len(stream) >= _FEWEST_TOKENS, f"{self.name} holds only {len(stream)} tokens. Give more text.")
        return stream

    def prepare(self, tokenizer: Tokenizer, part: int, parts: int) -> bool:
        return self._cached(tokenizer).prepare(part, parts)

    def _cached(self, tokenizer: Tokenizer) -> CachedTokens:
        source = Source(self.files, self.options, self.paragraphs)
        return CachedTokens(source, self.key, tokenizer, self.cache, self.workers)


def mixed_sample(texts: Sequence[Text], temperature: float, megabytes: int) -> Iterator[tuple[int, str]]:
    """What one vocabulary is learned from: each corpus's start, repeated if it is short of its share."""
    sizes = [sum(len(paragraph.encode(errors="replace")) for _, paragraph in text.read()) for text in texts]
    for text, room in zip(texts, shares(sizes, temperature) * min(sum(sizes), megabytes * 10**6), strict=True):
        for document, paragraph in chain.from_iterable(read() for read in repeat(text.read)):
            yield document, paragraph
            if (room := room - len(paragraph.encode(errors="replace"))) <= 0:
                break
