"""What every tokenizer offers: ids, character offsets and word indices."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lmjax.errors import UserError

SETTINGS_FILE = "tokenizer_config.json"
SPECIAL_NAMES = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
_OTHER_NAMES = {"pad": "<pad>", "unk": "<unk>", "cls": "<s>", "sep": "</s>", "mask": "<mask>"}
_SENTENCE_END = re.compile(r"""[.!?]["'”’)\]]*\s+(?=[^\sa-z])|[。！？]""")

WORD, SENTENCE = 1, 2
"""What a token may begin."""


@dataclass(frozen=True)
class Encoding:
    """The tokens of one text, with no special tokens added. Ids, offsets and words are int32."""

    ids: np.ndarray
    """[n]"""
    offsets: np.ndarray
    """[n, 2] start and end, in characters of the string that was given."""
    words: np.ndarray
    """[n] the index of each token's word; it never decreases."""
    spellings: np.ndarray | None = None
    """[n, byte] each token's bytes, for a model that reads characters."""

    def __getitem__(self, chosen: slice | np.ndarray) -> "Encoding":
        spellings = None if self.spellings is None else self.spellings[chosen]
        return Encoding(self.ids[chosen], self.offsets[chosen], self.words[chosen], spellings)


@dataclass(frozen=True)
class Framed:
    """`[CLS] a [SEP]` or `[CLS] a [SEP] b [SEP]`. The added tokens have offsets (0, 0) and word -1."""

    ids: np.ndarray
    token_types: np.ndarray
    offsets: np.ndarray
    words: np.ndarray
    cut: bool
    """Whether tokens were dropped to fit."""
    spellings: np.ndarray | None = None


@dataclass(frozen=True)
class Specials:
    """The ids of the tokens that have a role."""

    pad: int
    unk: int
    cls: int
    sep: int
    mask: int


class Tokenizer(ABC):
    """Turns text into ids. Get one from `load_tokenizer` or `train_tokenizer`."""

    vocab_size: int
    specials: Specials
    special_ids: frozenset[int]
    """All special tokens, also those with no role in `specials`."""
    fingerprint: str
    """A SHA-256 of all that affects ids."""

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[Encoding]:
        """Never pads or truncates. A special token written in a text becomes its id."""

    @abstractmethod
    def pieces(self, ids: Sequence[int] | np.ndarray) -> list[str]:
        """The vocabulary's entries. An id beyond it, as a padded embedding table has, reads as the unknown token."""

    @abstractmethod
    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        """The normalised text, with special tokens written out."""

    @abstractmethod
    def _model_file(self) -> tuple[str, bytes]:
        """The name and content of the back end's own file."""

    def stream(self, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each text's ids, and what each token begins: a SENTENCE, a WORD, or nothing (0)."""
        for text, encoding in zip(texts, self.encode(texts), strict=True):
            starts = np.empty(len(encoding.ids), np.uint8)
            starts[1:] = encoding.words[1:] != encoding.words[:-1]
            ends = [end.end() for end in _SENTENCE_END.finditer(text)]
            firsts = np.searchsorted(encoding.offsets[:, 1], ends, "right")
            starts[firsts[firsts < len(starts)]] *= SENTENCE
            starts[:1] = SENTENCE
            yield encoding.ids, starts

    def save(self, folder: Path) -> None:
        name, content = self._model_file()
        roles = vars(self.specials)
        names = {f"{role}_token": piece for role, piece in zip(roles, self.pieces(list(roles.values())), strict=True)}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        (folder / SETTINGS_FILE).write_text(json.dumps({"lmjax_file": name, **names}, indent=2), encoding="utf-8")

    def encode_words(self, sentences: Sequence[Sequence[str]]) -> list[Encoding]:
        """Encodes `" ".join(words)`. `words` indexes the given words, and each has a token, if only the unknown one."""
        encodings = self.encode([" ".join(words) for words in sentences])
        return [
            _align(encoding, words, self.specials.unk) for encoding, words in zip(encodings, sentences, strict=True)
        ]

    def frame(self, first: Encoding, second: Encoding | None, max_length: int) -> Framed:
        """Adds [CLS] and [SEP], and truncates to `max_length` in all, the longer text first."""
        parts = [first] if second is None else [first, second]
        added = len(parts) + 1
        if max_length < added:
            raise UserError(f"A maximum length of {max_length} leaves no room for the {added} special tokens.")
        lengths = [len(part.ids) for part in parts]
        kept = _longest_first(lengths, max_length - added)
        size = sum(kept) + added
        ids, words = np.full(size, self.specials.sep, np.int32), np.full(size, -1, np.int32)
        token_types, offsets = np.zeros(size, np.int32), np.zeros((size, 2), np.int32)
        ids[0] = self.specials.cls
        token_types[kept[0] + 2 :] = 1
        spellings = None if first.spellings is None else np.zeros((size, first.spellings.shape[1]), np.uint8)
        start = 1
        for part, n in zip(parts, kept, strict=True):
            place = slice(start, start + n)
            ids[place], offsets[place], words[place] = part.ids[:n], part.offsets[:n], part.words[:n]
            if spellings is not None and part.spellings is not None:
                spellings[place] = part.spellings[:n]
            start += n + 1
        return Framed(ids, token_types, offsets, words, kept != lengths, spellings)


def special_names(known: Callable[[str], bool], stated: Mapping[str, str]) -> dict[str, str]:
    """The token for each role: the stated one, else BERT's or RoBERTa's if the vocabulary knows it, else BERT's."""
    return {
        role: stated.get(role) or next(filter(known, (name, _OTHER_NAMES[role])), name)
        for role, name in SPECIAL_NAMES.items()
    }


def digest(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def _longest_first(lengths: list[int], room: int) -> list[int]:
    if sum(lengths) <= room:
        return lengths
    if len(lengths) == 1:
        return [room]
    shorter = min(*lengths, room // 2)
    return [room - shorter, shorter] if lengths[0] > lengths[1] else [shorter, room - shorter]


def _align(encoding: Encoding, words: Sequence[str], unk: int) -> Encoding:
    lengths = np.fromiter(map(len, words), np.int32, len(words))
    ends = np.cumsum(lengths + 1, dtype=np.int32) - 1
    starts = ends - lengths
    # A token may begin in the blanks before its word, so its end decides.
    ids, offsets, spellings = encoding.ids, encoding.offsets, encoding.spellings
    owners = np.searchsorted(starts, offsets[:, 1], side="right").astype(np.int32) - 1
    offsets = np.maximum(offsets, starts[owners, None])
    bare = np.flatnonzero(np.bincount(owners, minlength=len(words)) == 0)
    if bare.size:
        places = np.searchsorted(owners, bare)
        ids = np.insert(ids, places, unk)
        offsets = np.insert(offsets, places, np.stack([starts[bare], ends[bare]], axis=1), axis=0)
        owners = np.insert(owners, places, bare)
        spellings = None if spellings is None else np.insert(spellings, places, 0, axis=0)
    return Encoding(ids, offsets, owners, spellings)
