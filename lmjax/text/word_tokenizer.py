"""Whole words as tokens, for word vectors and the models that stand on them."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, repeat

import numpy as np

from lmjax.cache import digest
from lmjax.errors import require
from lmjax.settings import settings
from lmjax.text.offsets import as_offsets
from lmjax.text.tokenizer import SENTENCE, SPECIAL_NAMES, WORD, Encoding, Specials, Tokenizer
from lmjax.text.words import Words, sentences_of, split_words

VERSION = 1
FILE = "words.json"
FIRST_WORD = len(SPECIAL_NAMES)
"""The id of the first word. Those before it are the special tokens."""
UNKNOWN = list(SPECIAL_NAMES).index("unk")
SPECIALS = Specials(*range(FIRST_WORD))
SPELLING_BYTES = 48
OPENING, CLOSING = 0xFE, 0xFF
"""Bytes that UTF-8 never uses. They spell the start and the end of a sentence, which ELMo's files call <S> and </S>."""

_MARKS = {"<S>": bytes([OPENING]), "</S>": bytes([CLOSING])}
_MOST_COUNTED = 10_000_000  # different words, about a gigabyte
_ASCII = re.compile(r"\w+|\S", re.ASCII)


@settings
class VocabularyConfig:
    """Which words get a vector."""

    min_count: int = 5
    """Leave out words that occur fewer times."""
    vocab_size: int | None = None
    """Keep only this many of the commonest words."""
    lowercase: bool = True
    """Fold case."""
    treebank: bool = False
    """Split as treebanks do, and count punctuation as words, as ELMo needs."""

    def __post_init__(self) -> None:
        require(self.min_count > 0, f"--tokenizer.min_count must be positive, not {self.min_count}.")
        require(self.vocab_size is None or self.vocab_size > 1, "--tokenizer.vocab_size must be 2 or more.")


@dataclass(eq=False, repr=False)
class WordTokenizer(Tokenizer):
    """A token is a run of letters, digits and underscores, or any other one character but a space.

    It is looked up as written, then in lower case.
    """

    words: list[str]
    lowercase: bool
    spelled: bool = False
    """Encodings also give each token's bytes."""
    treebank: bool = False
    """Tokens are a treebank's words instead, and words that are given apart are never split."""

    def __post_init__(self) -> None:
        self.words, self.vocab_size = list(self.words), FIRST_WORD + len(self.words)
        self.specials, self.special_ids = SPECIALS, frozenset(range(FIRST_WORD))
        self.fingerprint = digest([self.words, self.lowercase, self.treebank])

    @classmethod
    def from_json(cls, text: bytes) -> "WordTokenizer":
        content = json.loads(text)
        require(content["version"] <= VERSION, f"it has format version {content['version']}. Upgrade lmjax")
        require(all(isinstance(word, str) for word in content["words"]), "its words are not all text")
        return cls(content["words"], *(bool(content[name]) for name in ("lowercase", "spelled", "treebank")))

    def _encode_texts(self, texts: Sequence[str]) -> list[Encoding]:
        return [self._encode(_words(text, self.treebank)) for text in texts]

    def _encode_words(self, sentences: Sequence[Sequence[str]]) -> list[Encoding]:
        if not self.treebank:
            return super()._encode_words(sentences)
        return [self._encode(Words.join(words)) for words in sentences]

    def stream(self, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Several times faster than `encode`. Each text counts as one sentence.

        With `treebank`, it is a language model's stream: [CLS] opens each text, and [SEP] parts its sentences.
        """
        for text in texts:
            parts = sentences_of(text) if self.treebank else [text]
            sentences = [tokens for part in parts if (tokens := _split(part, self.lowercase, self.treebank))]
            ids = self.look_up(list(chain.from_iterable(sentences)))
            if self.treebank and sentences:
                borders = np.cumsum([0, *map(len, sentences[:-1])])
                ids = np.insert(ids, borders, np.where(borders, SPECIALS.sep, SPECIALS.cls))
            starts = np.full(len(ids), WORD, np.uint8)
            starts[:1] = SENTENCE
            yield ids, starts

    def spellings(self) -> np.ndarray:
        """`[id, byte]`"""
        specials = ["<S>" * (id == SPECIALS.cls) + "</S>" * (id == SPECIALS.sep) for id in range(FIRST_WORD)]
        return _spell([*specials, *self.words])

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
        settings = {"lowercase": self.lowercase, "spelled": self.spelled, "treebank": self.treebank}
        return FILE, json.dumps({"version": VERSION, **settings, "words": self.words}).encode()

    def _encode(self, words: Words) -> Encoding:
        tokens = list(map(_composed, words.strings))
        ids = self.look_up([token.lower() for token in tokens] if self.lowercase else tokens)
        numbers = np.arange(len(ids), dtype=np.int32)
        return Encoding(ids, words.spans.astype(np.int32), numbers, _spell(tokens) if self.spelled else None)


def learn_words(texts: Iterable[str], config: VocabularyConfig) -> WordTokenizer:
    """The commonest first."""
    counts = count_words(texts, config.lowercase, config.treebank).most_common()
    words = [word for word, count in counts if count >= config.min_count and (config.treebank or re.match(r"\w", word))]
    return WordTokenizer(words[: config.vocab_size], config.lowercase, treebank=config.treebank)


def count_words(texts: Iterable[str], lowercase: bool, treebank: bool) -> Counter[str]:
    """Past ten million different tokens the rarest are forgotten, to bound memory."""
    counts: Counter[str] = Counter()
    forgotten = 0
    for text in texts:
        counts.update(_split(text, lowercase, treebank))
        while len(counts) > _MOST_COUNTED:
            forgotten += 1
            counts = Counter({word: count for word, count in counts.items() if count > forgotten})
    return counts


def _words(text: str, treebank: bool) -> Words:
    if treebank:
        return Words.split(text)
    return Words(text, as_offsets([match.span() for match in _pattern(text).finditer(text)]))


def _split(text: str, lowercase: bool, treebank: bool) -> list[str]:
    if not treebank:
        return _pattern(text).findall(_composed(text.lower() if lowercase else text))
    tokens = split_words(_composed(text))
    return [token.lower() for token in tokens] if lowercase else tokens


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
    """The start of each token's UTF-8, padded with zeros."""
    spelled = [_MARKS.get(token) or token.encode(errors="replace") for token in tokens]
    return np.array(spelled, f"S{SPELLING_BYTES}").view(np.uint8).reshape(len(tokens), SPELLING_BYTES)
