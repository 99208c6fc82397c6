"""Whole words as tokens, for word vectors and the models that stand on them."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import accumulate, chain, pairwise, repeat

import numpy as np

from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.io.cache import digest
from lmjax.tokenizers.offsets import as_offsets
from lmjax.tokenizers.tokenizer import SENTENCE_START, SPECIAL_NAMES, WORD_START, Encoding, SpecialTokenIds, Tokenizer
from lmjax.tokenizers.unspaced import has_unspaced_script, is_spaced, segment
from lmjax.tokenizers.words import Words, sentences_of, split_words

VERSION = 1
FILE = "words.json"
FIRST_WORD_ID = len(SPECIAL_NAMES)
"""The id of the first word. Those before it are the special tokens."""
UNKNOWN_ID = list(SPECIAL_NAMES).index("unk")
SPECIAL_TOKEN_IDS = SpecialTokenIds(*range(FIRST_WORD_ID))
SPELLING_BYTES = 48
BOS_BYTE, EOS_BYTE = 0xFE, 0xFF
"""Bytes that UTF-8 never uses. They spell the start and the end of a sentence, which ELMo's files call <S> and </S>."""

_MARKS = {"<S>": bytes([BOS_BYTE]), "</S>": bytes([EOS_BYTE])}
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
        require(self.min_count > 0, f"`tokenizer.min_count` must be positive, not {self.min_count}.")
        require(self.vocab_size is None or self.vocab_size > 1, "`tokenizer.vocab_size` must be 2 or more.")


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
    any_script: bool = True
    """Text without spaces, such as Chinese or Thai, is segmented, and the marks of every script stay in their word.

    It is false for the vocabularies that lmjax's first release saved.
    """

    def __post_init__(self) -> None:
        self.words, self.vocab_size = list(self.words), FIRST_WORD_ID + len(self.words)
        self.specials, self.special_ids = SPECIAL_TOKEN_IDS, frozenset(range(FIRST_WORD_ID))
        self.fingerprint = digest([self.words, self.lowercase, self.treebank, self.any_script])

    @classmethod
    def from_json(cls, text: bytes) -> "WordTokenizer":
        content = json.loads(text)
        require(content["version"] <= VERSION, f"it has format version {content['version']}. Upgrade lmjax")
        require(all(isinstance(word, str) for word in content["words"]), "its words are not all text")
        flags = {name: bool(content[name]) for name in ("lowercase", "spelled", "treebank")}
        return cls(content["words"], **flags, any_script=bool(content.get("any_script", False)))

    def _encode_texts(self, texts: Sequence[str]) -> list[Encoding]:
        return [self._encode(self._find_words(text)) for text in texts]

    def _encode_words(self, sentences: Sequence[Sequence[str]]) -> list[Encoding]:
        if not self.treebank:
            return super()._encode_words(sentences)
        return [self._encode(Words.join(words)) for words in sentences]

    def encode_for_corpus(self, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Several times faster than `encode`. Each text counts as one sentence.

        With `treebank`, it is a language model's stream: [CLS] opens each text, and [SEP] parts its sentences.
        """
        for text in texts:
            parts = sentences_of(text) if self.treebank else [text]
            sentences = [tokens for part in parts if (tokens := self.split(part))]
            ids = self.look_up(list(chain.from_iterable(sentences)))
            if self.treebank and sentences:
                borders = np.cumsum([0, *map(len, sentences[:-1])])
                ids = np.insert(ids, borders, np.where(borders, SPECIAL_TOKEN_IDS.sep, SPECIAL_TOKEN_IDS.cls))
            starts = np.full(len(ids), WORD_START, np.uint8)
            starts[:1] = SENTENCE_START
            yield ids, starts

    def split(self, text: str, segments: bool = True) -> list[str]:
        """Gives a text's tokens as the vocabulary spells them. Without `segments`, a run of letters stays whole."""
        if self.treebank:
            tokens = split_words(_composed(text))
            if self.lowercase:
                tokens = list(map(self._normalized, tokens))
        else:
            tokens = _pattern(text, self.any_script).findall(self._normalized(text))
        if segments and self.any_script and has_unspaced_script(text):
            return [part for token in tokens for part in self._segment(token)]
        return tokens

    def spellings(self) -> np.ndarray:
        """`[id, byte]`"""
        specials = [
            "<S>" * (id == SPECIAL_TOKEN_IDS.cls) + "</S>" * (id == SPECIAL_TOKEN_IDS.sep)
            for id in range(FIRST_WORD_ID)
        ]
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
        settings["any_script"] = self.any_script
        return FILE, json.dumps({"version": VERSION, **settings, "words": self.words}).encode()

    def _normalized(self, text: str) -> str:
        return _composed(text.lower() if self.lowercase else text)

    def _segment(self, token: str) -> list[str]:
        if self.treebank:  # ELMo reads spellings, which must not depend on the words that its softmax has.
            return segment(token, lambda _: False)
        return segment(token, lambda word: self._normalized(word) in self._index)

    def _find_words(self, text: str) -> Words:
        if self.any_script and (composed := _composed(text)) != text:
            # Words are found in the composed text, and their places are carried over by way of the decomposed one.
            spans = _decomposed_offsets(composed)[self._find_words(composed).spans]
            return Words(text, np.searchsorted(_decomposed_offsets(text), spans))
        if self.treebank:
            words = Words.split(text)
        else:
            words = Words(text, as_offsets([match.span() for match in _pattern(text, self.any_script).finditer(text)]))
        if not (self.any_script and has_unspaced_script(text)):
            return words
        parts: list[tuple[int, int]] = []
        for start, end in words.spans.tolist():
            parts += pairwise(accumulate(map(len, self._segment(text[start:end])), initial=start))
        return Words(text, as_offsets(parts))

    def _encode(self, words: Words) -> Encoding:
        tokens = list(map(_composed, words.strings))
        ids = self.look_up(list(map(self._normalized, tokens)))
        numbers = np.arange(len(ids), dtype=np.int32)
        return Encoding(ids, words.spans.astype(np.int32), numbers, _spell(tokens) if self.spelled else None)


def train_word_tokenizer(texts: Iterable[str], config: VocabularyConfig, any_script: bool = True) -> WordTokenizer:
    """Learns a vocabulary, with the commonest word first."""
    empty = WordTokenizer([], config.lowercase, treebank=config.treebank, any_script=any_script)
    counts = count_words(texts, empty).most_common()
    words = [word for word, count in counts if count >= config.min_count and (config.treebank or re.match(r"\w", word))]
    return replace(empty, words=words[: config.vocab_size])


def count_words(texts: Iterable[str], tokenizer: WordTokenizer) -> Counter[str]:
    """Counts tokens, known or not. Past ten million different ones the rarest are forgotten, to bound memory."""
    counts: Counter[str] = Counter()
    forgotten = 0
    for text in texts:
        has_whole_words = not tokenizer.treebank and has_unspaced_script(text) and is_spaced(text)
        counts.update(tokenizer.split(text, segments=not has_whole_words))
        while len(counts) > _MOST_COUNTED:
            forgotten += 1
            counts = Counter({word: count for word, count in counts.items() if count > forgotten})
    return counts


def _composed(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def _decomposed_offsets(text: str) -> np.ndarray:
    """Gives the offset of each character in the text's NFD form, and last that form's length."""
    return np.cumsum([0, *(len(unicodedata.normalize("NFD", character)) for character in text)])


def _pattern(text: str, any_script: bool) -> re.Pattern[str]:
    return _ASCII if text.isascii() else _unicode_pattern(any_script)


@cache
def _unicode_pattern(any_script: bool) -> re.Pattern[str]:
    r"""Python's `\w` lacks the combining marks, and would cut a Hindi word at each vowel."""
    codes = chain(range(0x300, 0x20000), range(0xE0100, 0xE01F0)) if any_script else range(0x300, 0x10000)
    mark_codes = [code for code in codes if unicodedata.category(chr(code)).startswith("M")]
    runs = np.split(mark_codes, np.flatnonzero(np.diff(mark_codes) > 1) + 1)
    marks = "".join(f"{chr(run[0])}-{chr(run[-1])}" for run in runs)
    return re.compile(rf"\w[\w{marks}\u200c\u200d]*|[^\s\u200b\ufeff][{marks}]*")


def _spell(tokens: Sequence[str]) -> np.ndarray:
    """The start of each token's UTF-8, padded with zeros."""
    spelled = [_MARKS.get(token) or token.encode(errors="replace") for token in tokens]
    return np.array(spelled, f"S{SPELLING_BYTES}").view(np.uint8).reshape(len(tokens), SPELLING_BYTES)
