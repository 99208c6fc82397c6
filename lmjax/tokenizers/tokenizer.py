"""What every tokenizer offers: ids, character offsets and word indices."""

import copy
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import tokenizers

from lmjax.common.errors import UserError, require
from lmjax.tokenizers.generation_settings import GenerationSettings
from lmjax.tokenizers.offsets import letter_cases

SETTINGS_FILE = "tokenizer_config.json"
SPECIAL_NAMES = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
SENTINELS = [f"<extra_id_{number}>" for number in range(100)]
_OTHER_NAMES = {"pad": "<pad>", "unk": "<unk>", "cls": "<s>", "sep": "</s>", "mask": "<mask>"}
_SENTENCE_END = re.compile(r"""[.!?]["'”’)\]]*\s+(?=[^\sa-z])|[。！？]""")

OPTIONAL_FIELDS = ("spellings", "cases")
"""Bytes for each token, which only some models read."""
WORD_START, SENTENCE_START = 1, 2
"""What a token may begin."""
CASE_FACTOR = 4
"""In a stream, what a token begins has its case added, times this."""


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
    cases: np.ndarray | None = None
    """[n] for a model that reads case: 1 if the token begins with a capital, and 2 if it also ends with one."""

    def __getitem__(self, chosen: slice | np.ndarray) -> "Encoding":
        return Encoding(*(field if field is None else field[chosen] for field in vars(self).values()))  # type: ignore[arg-type]


class Template(NamedTuple):
    """How many [CLS] open an input, how many [SEP] part its two texts, and how many close it. By default BERT's."""

    opening: int = 1
    between: int = 1
    closing: int = 1

    def num_special_tokens(self, pair: bool = False) -> int:
        return self.opening + self.between * pair + self.closing


@dataclass(frozen=True)
class TokenSequence:
    """A text or a pair in its tokenizer's `Frame`. The added tokens have offsets (0, 0) and word -1."""

    ids: np.ndarray
    token_types: np.ndarray
    offsets: np.ndarray
    words: np.ndarray
    truncated: bool
    """Whether tokens were dropped to fit."""
    spellings: np.ndarray | None = None
    cases: np.ndarray | None = None

    @classmethod
    def from_ids(cls, ids: Sequence[int]) -> "TokenSequence":
        """Tokens that stand for no text."""
        zeros = np.zeros(len(ids), np.int32)
        return cls(np.array(ids, np.int32), zeros, np.zeros((len(ids), 2), np.int32), zeros - 1, False)

    def with_mask(self, chosen: np.ndarray, mask: int) -> "TokenSequence":
        cases = None if self.cases is None else self.cases * ~chosen
        return replace(self, ids=np.where(chosen, mask, self.ids), cases=cases)


@dataclass(frozen=True)
class SpecialTokenIds:
    """The ids of the tokens that have a role."""

    pad: int
    unk: int
    cls: int
    sep: int
    mask: int


class Tokenizer(ABC):
    """Turns text into ids. Get one from `load_tokenizer` or `train_tokenizer`."""

    vocab_size: int
    specials: SpecialTokenIds
    special_ids: frozenset[int]
    """All special tokens, also those with no role in `specials`."""
    fingerprint: str
    """A SHA-256 of all that affects the ids of `encode`."""
    template: Template = Template()
    has_case_feature: bool = False
    """Whether its encodings have `cases`."""
    truncation_side: Literal["right", "left"] = "right"
    """The end at which a text that is too long loses tokens."""
    model_max_length: int | None = None
    """The length at which a published model's tokenizer cuts texts, if that is less than the model takes."""
    generation: GenerationSettings = GenerationSettings()
    """How a published model chooses the tokens that it writes."""

    def encode(self, texts: Iterable[str]) -> list[Encoding]:
        """Never pads or truncates. A special token written in a text becomes its id."""
        return self._encode_texts(to_text_list(texts))

    def encode_without_offsets(self, texts: Iterable[str]) -> list[Encoding]:
        """Gives all that a model reads, as `encode` does. It may save time by leaving `offsets` and `words` at 0."""
        return self.encode(texts)

    def encode_words(self, sentences: Sequence[Sequence[str]]) -> list[Encoding]:
        """Encodes `" ".join(words)`. `words` indexes the given words, and each has a token, if only the unknown one."""
        require(not any(isinstance(words, str) for words in sentences), "Give each sentence as a list of its words.")
        return self._encode_words(sentences)

    @abstractmethod
    def _encode_texts(self, texts: Sequence[str]) -> list[Encoding]: ...

    @abstractmethod
    def pieces(self, ids: Sequence[int] | np.ndarray) -> list[str]:
        """The vocabulary's entries. An id beyond it, as a padded embedding table has, reads as the unknown token."""

    @abstractmethod
    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        """The normalised text, with special tokens written out."""

    @abstractmethod
    def _model_file(self) -> tuple[str, bytes]:
        """The name and content of the back end's own file."""

    @cached_property
    def sentinels(self) -> list[int]:
        """T5's marks for the spans that a text lacks, in the order of their use."""
        ids = sorted(self.special_ids)
        known = dict(zip(self.pieces(ids), ids, strict=True))
        return [known[name] for name in takewhile(known.__contains__, SENTINELS)]

    @property
    def decoder_start_id(self) -> int:
        """The token that a decoder begins with."""
        stated = self.generation.decoder_start_token_id
        return self.specials.pad if stated is None else stated

    def with_sentinels(self) -> "Tokenizer":
        """A copy that has them after its last entry, where they count down from the top."""
        raise UserError("Span corruption needs a tokenizer of subwords, not of words.")

    def as_pipeline(self) -> tokenizers.Tokenizer:
        """The same steps from text to ids, as an object of Hugging Face's `tokenizers`."""
        raise UserError("A vocabulary of words has no form in Hugging Face's tokenizers.")

    def with_template(self, framing: Template) -> Self:
        return self.with_settings(template=framing)

    def with_case_feature(self, marks: bool) -> Self:
        return self.with_settings(has_case_feature=marks)

    def with_settings(self, **settings: Any) -> Self:
        """Gives a copy with new values for these attributes, which must not affect the ids of `encode`."""
        other = copy.copy(self)
        vars(other).update(settings)
        return other

    def with_settings_of(self, other: "Tokenizer") -> Self:
        """Gives a copy that adds special tokens, truncates and generates as the other tokenizer does."""
        names = ("template", "has_case_feature", "truncation_side", "model_max_length", "generation")
        return self.with_settings(**{name: getattr(other, name) for name in names})

    def _encoding(self, text: str, ids: np.ndarray, offsets: np.ndarray, words: np.ndarray) -> Encoding:
        return Encoding(ids, offsets, words, cases=letter_cases(text, offsets) if self.has_case_feature else None)

    def max_text_tokens(self, max_length: int, pair: bool = False) -> int:
        """The tokens of text that fit beside the special ones."""
        return max_length - self.template.num_special_tokens(pair)

    def encode_for_corpus(self, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each text's ids, and what each token begins: a SENTENCE, a WORD, or nothing (0)."""
        for text, encoding in zip(texts, self.encode(texts), strict=True):
            starts = np.empty(len(encoding.ids), np.uint8)
            starts[1:] = encoding.words[1:] != encoding.words[:-1]
            ends = [end.end() for end in _SENTENCE_END.finditer(text)]
            firsts = np.searchsorted(encoding.offsets[:, 1], ends, "right")
            starts[firsts[firsts < len(starts)]] *= SENTENCE_START
            starts[:1] = SENTENCE_START
            yield encoding.ids, starts if encoding.cases is None else starts + CASE_FACTOR * encoding.cases

    def save(self, folder: Path) -> None:
        name, content = self._model_file()
        settings = {
            "lmjax_file": name,
            **self.special_tokens_map(),
            "frame": self.template,
            "extra_ids": len(self.sentinels),
        }
        settings["marks_case"] = self.has_case_feature
        settings["truncation_side"] = self.truncation_side
        settings["model_max_length"] = self.model_max_length
        settings["generation"] = self.generation.non_default_values()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        (folder / SETTINGS_FILE).write_text(json.dumps(settings, indent=2), encoding="utf-8")

    def special_tokens_map(self) -> dict[str, str]:
        """The special tokens, under transformers' names for their roles."""
        return {f"{role}_token": self.pieces([id])[0] for role, id in vars(self.specials).items()}

    def _encode_words(self, sentences: Sequence[Sequence[str]]) -> list[Encoding]:
        encodings = self.encode([" ".join(words) for words in sentences])
        return [
            _align(encoding, words, self.specials.unk) for encoding, words in zip(encodings, sentences, strict=True)
        ]

    def prepare_for_model(self, first: Encoding, second: Encoding | None, max_length: int) -> TokenSequence:
        """Adds the special tokens, and truncates to `max_length` in all, the longer text first."""
        parts = [first] if second is None else [first, second]
        (opening, between, _), added = self.template, self.template.num_special_tokens(second is not None)
        if max_length < added:
            raise UserError(f"A maximum length of {max_length} leaves no room for the {added} special tokens.")
        lengths = [len(part.ids) for part in parts]
        kept = _longest_first(lengths, max_length - added)
        size = max(sum(kept) + added, 1)  # where nothing frames it, an empty text is one [SEP]
        ids, words = np.full(size, self.specials.sep, np.int32), np.full(size, -1, np.int32)
        token_types, offsets = np.zeros(size, np.int32), np.zeros((size, 2), np.int32)
        ids[:opening] = self.specials.cls
        token_types[opening + kept[0] + between :] = second is not None
        given = {name: field for name in OPTIONAL_FIELDS if (field := getattr(first, name)) is not None}
        extras = {name: np.zeros((size, *field.shape[1:]), np.uint8) for name, field in given.items()}
        start = opening
        for part, n in zip(parts, kept, strict=True):
            place = slice(start, start + n)
            truncated = self._truncate(part, n)
            ids[place] = truncated.ids
            offsets[place] = truncated.offsets
            words[place] = truncated.words
            for name, field in extras.items():
                field[place] = getattr(truncated, name)
            start += n + between
        return TokenSequence(ids, token_types, offsets, words, kept != lengths, **extras)

    def prepare_batch_for_model(self, encodings: Sequence[Encoding], max_length: int) -> list[TokenSequence]:
        """Frames each text alone, as `frame` does. It is faster, since all results are views of the same arrays."""
        if not encodings:
            return []
        added = self.template.num_special_tokens()
        if max_length < added:
            raise UserError(f"A maximum length of {max_length} leaves no room for the {added} special tokens.")
        room = max_length - added
        cut = [len(encoding.ids) > room for encoding in encodings]
        encodings = [self._truncate(encoding, room) for encoding in encodings]
        lengths = np.array([len(encoding.ids) for encoding in encodings])
        sizes = np.maximum(lengths + added, 1)  # where nothing frames it, an empty text is one [SEP]
        ends = np.cumsum(sizes)
        starts = ends - sizes
        shifts = starts + self.template.opening - (np.cumsum(lengths) - lengths)
        places = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        spans = list(map(slice, starts.tolist(), ends.tolist()))

        def joined(name: str, filler: int, dtype: type) -> np.ndarray:
            tokens = np.concatenate([getattr(encoding, name) for encoding in encodings])
            array: np.ndarray = np.full((ends[-1], *tokens.shape[1:]), filler, dtype)
            array[places] = tokens
            return array

        def each(array: np.ndarray) -> list[np.ndarray]:
            return [array[span] for span in spans]

        def optional(name: str) -> Sequence[np.ndarray | None]:
            if getattr(encodings[0], name) is None:
                return [None] * len(spans)
            return each(joined(name, 0, np.uint8))

        ids = joined("ids", self.specials.sep, np.int32)
        ids[starts[:, None] + np.arange(self.template.opening)] = self.specials.cls
        token_types = np.zeros_like(ids)
        offsets = joined("offsets", 0, np.int32)
        words = joined("words", -1, np.int32)
        fields = each(ids), each(token_types), each(offsets), each(words), cut, optional("spellings"), optional("cases")
        return list(map(TokenSequence, *fields))

    def _truncate(self, encoding: Encoding, length: int) -> Encoding:
        excess = len(encoding.ids) - length
        if excess <= 0:
            return encoding
        if self.truncation_side == "left":
            return encoding[excess:]
        return encoding[:length]


def to_text_list(texts: Iterable[Any]) -> list[Any]:
    require(not isinstance(texts, str | dict), "Give a list of texts, not one string or dict.")
    return list(texts)


def special_names(known: Callable[[str], bool], stated: Mapping[str, str]) -> dict[str, str]:
    """The token for each role: the stated one, else BERT's or RoBERTa's if the vocabulary knows it, else BERT's."""
    return {
        role: stated.get(role) or next(filter(known, (name, _OTHER_NAMES[role])), name)
        for role, name in SPECIAL_NAMES.items()
    }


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
    ids, offsets, extras = encoding.ids, encoding.offsets, [encoding.spellings, encoding.cases]
    owners = np.searchsorted(starts, offsets[:, 1], side="right").astype(np.int32) - 1
    offsets = np.maximum(offsets, starts[owners, None])
    bare = np.flatnonzero(np.bincount(owners, minlength=len(words)) == 0)
    if bare.size:
        places = np.searchsorted(owners, bare)
        ids = np.insert(ids, places, unk)
        offsets = np.insert(offsets, places, np.stack([starts[bare], ends[bare]], axis=1), axis=0)
        owners = np.insert(owners, places, bare)
        extras = [field if field is None else np.insert(field, places, 0, axis=0) for field in extras]
    return Encoding(ids, offsets, owners, *extras)
