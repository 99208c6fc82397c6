"""Whole words as tokens, for word vectors and the models that stand on them."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import repeat

import numpy as np

from lmjax.errors import require
from lmjax.text.offsets import as_offsets
from lmjax.text.tokenizer import SENTENCE, SPECIAL_NAMES, WORD, Encoding, Specials, Tokenizer, digest

VERSION = 1
FILE = "words.json"
FIRST_WORD = len(SPECIAL_NAMES)
"""The id of the first word. Those before it are the special tokens."""
UNKNOWN = list(SPECIAL_NAMES).index("unk")

_SPELLING_BYTES = 20
_MOST_COUNTED = 10_000_000  # different words, about a gigabyte
_ASCII = re.compile(r"\w+|\S", re.ASCII)


@dataclass(frozen=True)
class VocabularyConfig:
    """Which words get a vector."""

    min_count: int = 5
    """Leave out words that occur fewer times."""
    vocab_size: int | None = None
    """Keep only this many of the commonest words."""
    lowercase: bool = True
    """Fold case."""

    def __post_init__(self) -> None:
        require(self.min_count > 0, f"--tokenizer.min_count must be positive, not {self.min_count}.")
        require(self.vocab_size is None or self.vocab_size > 1, "--tokenizer.vocab_size must be 2 or more.")


class WordTokenizer(Tokenizer):
    """A token is a run of letters, digits and underscores, or any other one character but a space.

    It is looked up as written, then in lower case. With `spelled`, encodings also give each token's bytes.
    """

    def __init__(self, words: Sequence[str], lowercase: bool, spelled: bool = False) -> None:
        self.words, self.lowercase, self.spelled = list(words), lowercase, spelled
        self.vocab_size = FIRST_WORD + len(self.words)
        self.specials, self.special_ids = Specials(*range(FIRST_WORD)), frozenset(range(FIRST_WORD))
        self.fingerprint = digest([self.words, lowercase])

    @classmethod
    def from_json(cls, text: bytes) -> "WordTokenizer":
        content = json.loads(text)
        require(content["version"] <= VERSION, f"it has format version {content['version']}. Upgrade lmjax")
        require(all(isinstance(word, str) for word in content["words"]), "its words are not all text")
        return cls(content["words"], bool(content["lowercase"]), bool(content["spelled"]))

    def encode(self, texts: Sequence[str]) -> list[Encoding]:
        return list(map(self._encode, texts))

    def stream(self, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Several times faster than `encode`. Each text is one sentence."""
        for text in texts:
            ids = self.look_up(_split(text, self.lowercase))
            starts = np.full(len(ids), WORD, np.uint8)
            starts[:1] = SENTENCE
            yield ids, starts

    def look_up(self, tokens: Sequence[str]) -> np.ndarray:
        index, unknown = self._index, self.specials.unk
        ids = np.fromiter(map(index.get, tokens, repeat(unknown)), np.int32, len(tokens))
        if not self.lowercase:
            for place in np.flatnonzero(ids == unknown).tolist():
                ids[place] = index.get(tokens[place].lower(), unknown)
        return ids

    def pieces(self, ids: Sequence[int] | np.ndarray) -> list[str]:
        return [self._entries[i if i < self.vocab_size else self.specials.unk] for i in ids]

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        return " ".join(self.pieces(ids))

    @cached_property
    def _index(self) -> dict[str, int]:
        """Of two entries that differ only in how an accent is encoded, the first."""
        return {_composed(word): self.vocab_size - back for back, word in enumerate(reversed(self.words), 1)}

    @cached_property
    def _entries(self) -> list[str]:
        return [*SPECIAL_NAMES.values(), *self.words]

    def _model_file(self) -> tuple[str, bytes]:
        content = {"version": VERSION, "lowercase": self.lowercase, "spelled": self.spelled, "words": self.words}
        return FILE, json.dumps(content).encode()

    def _encode(self, text: str) -> Encoding:
        spans = [match.span() for match in _pattern(text).finditer(text)]
        tokens = [_composed(text[start:end]) for start, end in spans]
        ids = self.look_up([token.lower() for token in tokens] if self.lowercase else tokens)
        return Encoding(
            ids, as_offsets(spans), np.arange(len(ids), dtype=np.int32), _spell(tokens) if self.spelled else None
        )


def learn_words(texts: Iterable[str], config: VocabularyConfig) -> WordTokenizer:
    """The commonest first, and no punctuation."""
    counts = count_words(texts, config.lowercase).most_common()
    words = [word for word, count in counts if count >= config.min_count and re.match(r"\w", word)]
    return WordTokenizer(words[: config.vocab_size], config.lowercase)


def count_words(texts: Iterable[str], lowercase: bool) -> Counter[str]:
    """Past ten million different tokens the rarest are forgotten, to bound memory."""
    counts: Counter[str] = Counter()
    forgotten = 0
    for text in texts:
        counts.update(_split(text, lowercase))
        while len(counts) > _MOST_COUNTED:
            forgotten += 1
            counts = Counter({word: count for word, count in counts.items() if count > forgotten})
    return counts


def _split(text: str, lowercase: bool) -> list[str]:
    return _pattern(text).findall(_composed(text.lower() if lowercase else text))


def _composed(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def _pattern(text: str) -> re.Pattern[str]:
    return _ASCII if text.isascii() else _unicode_pattern()


@cache
def _unicode_pattern() -> re.Pattern[str]:
    r"""Python's `\w` lacks the combining marks, and would cut a Hindi word at each vowel."""
    marks = "".join(c for c in map(chr, range(0x300, 0x10000)) if unicodedata.category(c).startswith("M"))
    return re.compile(rf"\w[\w{marks}\u200c\u200d]*|[^\s\u200b\ufeff][{marks}]*")


def _spell(tokens: Sequence[str]) -> np.ndarray:
    """Each token's UTF-8, padded with zeros. A long one loses its middle."""
    half, spelled = _SPELLING_BYTES // 2, (token.encode(errors="replace") for token in tokens)
    fitted = [data if len(data) <= _SPELLING_BYTES else data[:half] + data[-half:] for data in spelled]
    return np.array(fitted, f"S{_SPELLING_BYTES}").view(np.uint8).reshape(len(tokens), _SPELLING_BYTES)
