"""The tokenizer whose tokens are whole words, for word vectors and for models that read words, such as ELMo."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import accumulate, chain, pairwise, repeat

import numpy as np
from jaxtyping import Int32, UInt8

from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.io.cache import digest
from lmjax.tokenizers.encoding import Encoding
from lmjax.tokenizers.offsets import as_offsets
from lmjax.tokenizers.special_tokens import SPECIAL_NAMES, SpecialTokenIds
from lmjax.tokenizers.tokenizer import SENTENCE_START, WORD_START, Tokenizer
from lmjax.tokenizers.unspaced import has_unspaced_script, is_spaced, segment
from lmjax.tokenizers.words import Words, split_sentences, split_words

VERSION = 1
FILE = "words.json"
FIRST_WORD_ID = len(SPECIAL_NAMES)
"""The id of the first word. The ids before it are the special tokens."""
SPECIAL_TOKEN_IDS = SpecialTokenIds(pad=0, unk=1, cls=2, sep=3, mask=4)
UNKNOWN_ID = SPECIAL_TOKEN_IDS.unk
SPELLING_BYTES = 48
"""How many of a word's UTF-8 bytes a model that reads characters is given."""
# UTF-8 never uses these two bytes. They spell a sentence's start and end, which ELMo's files call <S> and </S>.
BOS_BYTE = 0xFE
EOS_BYTE = 0xFF

_BOUNDARY_SPELLINGS = {"<S>": bytes([BOS_BYTE]), "</S>": bytes([EOS_BYTE])}
_MAX_COUNTED_WORDS = 10_000_000  # So many different words take about a gigabyte.
_ASCII_TOKEN = re.compile(r"\w+|\S", re.ASCII)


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
    """A tokenizer whose token is a run of letters, digits and underscores, or any other character except a space.

    A token is looked up in `words` as it is written, and then in lower case.
    """

    words: list[str]
    lowercase: bool
    spelled: bool = False
    """Whether the encodings have `spellings`, the bytes of each token."""
    treebank: bool = False
    """Whether text is split as treebanks split it instead. Words that are given already split then stay whole."""
    any_script: bool = True
    """Whether text without spaces, such as Chinese or Thai, is segmented, and all combining marks stay in their word.

    It is false for the vocabularies that lmjax's first release saved.
    """

    def __post_init__(self) -> None:
        self.words = list(self.words)
        self.vocab_size = FIRST_WORD_ID + len(self.words)
        self.specials = SPECIAL_TOKEN_IDS
        self.special_ids = frozenset(range(FIRST_WORD_ID))
        self.fingerprint = digest([self.words, self.lowercase, self.treebank, self.any_script])

    @classmethod
    def from_json(cls, text: bytes) -> "WordTokenizer":
        """Returns the tokenizer in the content of a words.json."""
        content = json.loads(text)
        require(content["version"] <= VERSION, f"it has format version {content['version']}. Upgrade lmjax")
        require(all(isinstance(word, str) for word in content["words"]), "its words are not all text")
        return cls(
            content["words"],
            lowercase=bool(content["lowercase"]),
            spelled=bool(content["spelled"]),
            treebank=bool(content["treebank"]),
            any_script=bool(content.get("any_script", False)),
        )

    def encode_for_corpus(self, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields each text's ids, and whether each token starts a word or a sentence, much faster than `encode` would.

        Each text counts as one sentence. With `treebank`, the ids are a language model's: [CLS] opens each text, and
        [SEP] separates its sentences.
        """
        for text in texts:
            ids = self._language_model_ids(text) if self.treebank else self.look_up(self.split(text))
            starts = np.full(len(ids), WORD_START, np.uint8)
            starts[:1] = SENTENCE_START
            yield ids, starts

    def split(self, text: str, segments: bool = True) -> list[str]:
        """Returns a text's tokens as the vocabulary spells them. `segments` also splits scripts such as Chinese."""
        if self.treebank:
            tokens = split_words(_compose(text))
            if self.lowercase:
                tokens = list(map(self._normalize, tokens))
        else:
            tokens = self._token_pattern(text).findall(self._normalize(text))
        if segments and self.any_script and has_unspaced_script(text):
            return list(chain.from_iterable(map(self._segment, tokens)))
        return tokens

    def spellings(self) -> UInt8[np.ndarray, "vocab byte"]:
        """Returns the bytes of each entry. [CLS] and [SEP] are spelled as a sentence's start and end."""
        special_tokens = [""] * FIRST_WORD_ID
        special_tokens[self.specials.cls] = "<S>"
        special_tokens[self.specials.sep] = "</S>"
        return _spell([*special_tokens, *self.words])

    def look_up(self, tokens: Sequence[str]) -> Int32[np.ndarray, " token"]:
        """Returns the id of each token, as it is written or else in lower case, or else the unknown token's."""
        ids = np.fromiter(map(self._id_by_word.get, tokens, repeat(UNKNOWN_ID)), np.int32, len(tokens))
        if not self.lowercase:
            for index in np.flatnonzero(ids == UNKNOWN_ID).tolist():
                ids[index] = self._id_by_word.get(tokens[index].lower(), UNKNOWN_ID)
        return ids

    def pieces(self, ids: Sequence[int] | np.ndarray) -> list[str]:
        return [self._entries[token_id if token_id < self.vocab_size else UNKNOWN_ID] for token_id in ids]

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        return " ".join(self.pieces(ids))

    @cached_property
    def _id_by_word(self) -> dict[str, int]:
        """Each word's id. Of two entries with one NFC form, the first wins, since it is inserted last."""
        ids = range(FIRST_WORD_ID, self.vocab_size)
        return dict(zip(map(_compose, reversed(self.words)), reversed(ids), strict=True))

    @cached_property
    def _entries(self) -> list[str]:
        return [*SPECIAL_NAMES.values(), *self.words]

    def _encode_texts(self, texts: Sequence[str]) -> list[Encoding]:
        return [self._encode_split_text(self._find_words(text)) for text in texts]

    def _encode_words(self, sentences: Sequence[Sequence[str]]) -> list[Encoding]:
        if not self.treebank:
            return super()._encode_words(sentences)
        return [self._encode_split_text(Words.join(words)) for words in sentences]

    def _model_file(self) -> tuple[str, bytes]:
        content = {
            "version": VERSION,
            "lowercase": self.lowercase,
            "spelled": self.spelled,
            "treebank": self.treebank,
            "any_script": self.any_script,
            "words": self.words,
        }
        return FILE, json.dumps(content).encode()

    def _language_model_ids(self, text: str) -> np.ndarray:
        """Returns a text's ids with [CLS] before its first sentence and [SEP] before each of the others."""
        sentences = [tokens for tokens in map(self.split, split_sentences(text)) if tokens]
        ids = self.look_up(list(chain.from_iterable(sentences)))
        if not sentences:
            return ids
        starts = np.cumsum([0, *map(len, sentences[:-1])])
        return np.insert(ids, starts, np.where(starts == 0, self.specials.cls, self.specials.sep))

    def _normalize(self, text: str) -> str:
        if self.lowercase:
            text = text.lower()
        return _compose(text)

    def _token_pattern(self, text: str) -> re.Pattern[str]:
        if text.isascii():
            return _ASCII_TOKEN
        return _unicode_token_pattern(self.any_script)

    def _segment(self, token: str) -> list[str]:
        if self.treebank:  # ELMo reads spellings, which must not depend on the words that its softmax has.
            return segment(token, is_known=lambda _: False)
        return segment(token, is_known=lambda word: self._normalize(word) in self._id_by_word)

    def _find_words(self, text: str) -> Words:
        composed = _compose(text)
        if self.any_script and composed != text:
            # Words are found in the composed text, and their offsets are carried over by way of the decomposed one.
            decomposed_spans = _decomposed_offsets(composed)[self._find_words(composed).spans]
            return Words(text, np.searchsorted(_decomposed_offsets(text), decomposed_spans))
        if self.treebank:
            words = Words.split(text)
        else:
            words = Words(text, as_offsets([match.span() for match in self._token_pattern(text).finditer(text)]))
        if not (self.any_script and has_unspaced_script(text)):
            return words
        spans: list[tuple[int, int]] = []
        for start, end in words.spans.tolist():
            part_lengths = map(len, self._segment(text[start:end]))
            spans += pairwise(accumulate(part_lengths, initial=start))
        return Words(text, as_offsets(spans))

    def _encode_split_text(self, words: Words) -> Encoding:
        tokens = list(map(_compose, words.strings))
        return Encoding(
            ids=self.look_up(list(map(self._normalize, tokens))),
            offsets=words.spans.astype(np.int32),
            words=np.arange(len(tokens), dtype=np.int32),
            spellings=_spell(tokens) if self.spelled else None,
        )


def train_word_tokenizer(texts: Iterable[str], config: VocabularyConfig, any_script: bool = True) -> WordTokenizer:
    """Learns a vocabulary of words, with the commonest first."""
    untrained = WordTokenizer([], config.lowercase, treebank=config.treebank, any_script=any_script)
    words = [word for word, count in count_words(texts, untrained).most_common() if count >= config.min_count]
    if not config.treebank:  # Punctuation gets no vector.
        words = [word for word in words if re.match(r"\w", word)]
    return replace(untrained, words=words[: config.vocab_size])


def count_words(texts: Iterable[str], tokenizer: WordTokenizer) -> Counter[str]:
    """Counts tokens, known or not. Past ten million different ones the rarest are forgotten, to bound memory."""
    counts: Counter[str] = Counter()
    max_forgotten_count = 0
    for text in texts:
        is_segmented_already = not tokenizer.treebank and has_unspaced_script(text) and is_spaced(text)
        counts.update(tokenizer.split(text, segments=not is_segmented_already))
        while len(counts) > _MAX_COUNTED_WORDS:
            max_forgotten_count += 1
            counts = Counter({word: count for word, count in counts.items() if count > max_forgotten_count})
    return counts


def _compose(text: str) -> str:
    """Returns the text in Unicode's composed form, NFC."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text)


def _decomposed_offsets(text: str) -> np.ndarray:
    """Returns the offset of each character in the text's decomposed form, NFD, and last that form's length."""
    return np.cumsum([0, *(len(unicodedata.normalize("NFD", character)) for character in text)])


@cache
def _unicode_token_pattern(any_script: bool) -> re.Pattern[str]:
    r"""Returns the pattern of a token with its combining marks. Python's \w lacks those, and would cut Hindi words."""
    code_points: Iterable[int] = range(0x300, 0x10000)
    if any_script:
        code_points = chain(range(0x300, 0x20000), range(0xE0100, 0xE01F0))
    combining_codes = [code for code in code_points if unicodedata.category(chr(code)).startswith("M")]
    consecutive_runs = np.split(combining_codes, np.flatnonzero(np.diff(combining_codes) > 1) + 1)
    combining = "".join(f"{chr(run[0])}-{chr(run[-1])}" for run in consecutive_runs)
    return re.compile(rf"\w[\w{combining}\u200c\u200d]*|[^\s\u200b\ufeff][{combining}]*")


def _spell(tokens: Sequence[str]) -> UInt8[np.ndarray, "token byte"]:
    """Returns the first bytes of each token's UTF-8, padded with zeros."""
    encoded = [_BOUNDARY_SPELLINGS.get(token) or token.encode(errors="replace") for token in tokens]
    return np.array(encoded, f"S{SPELLING_BYTES}").view(np.uint8).reshape(len(tokens), SPELLING_BYTES)
