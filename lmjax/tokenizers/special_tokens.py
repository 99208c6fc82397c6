"""The special tokens of a tokenizer, such as [CLS] and [SEP], and the template that puts them around a text."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from lmjax.tokenizers.encoding import Encoding, TokenSequence

SPECIAL_NAMES = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
"""BERT's token for each role. The tokenizers that lmjax trains have these."""
SENTINELS = [f"<extra_id_{number}>" for number in range(100)]
"""T5's tokens for the spans that are cut out of a text."""

_ROBERTA_NAMES = {"pad": "<pad>", "unk": "<unk>", "cls": "<s>", "sep": "</s>", "mask": "<mask>"}


@dataclass(frozen=True)
class SpecialTokenIds:
    """The ids of the tokens that have a role. In some vocabularies, such as GPT-2's, several roles share one."""

    pad: int
    unk: int
    cls: int
    sep: int
    mask: int


class Template(NamedTuple):
    """How many special tokens stand around a text or a pair. The default is BERT's `[CLS] A [SEP] B [SEP]`."""

    opening: int = 1
    """The number of [CLS] tokens at the start."""
    between: int = 1
    """The number of [SEP] tokens between a pair's texts."""
    closing: int = 1
    """The number of [SEP] tokens at the end."""

    def num_special_tokens(self, pair: bool = False) -> int:
        """Returns how many tokens the template adds to one text, or to a pair."""
        if pair:
            return self.opening + self.between + self.closing
        return self.opening + self.closing


def choose_special_tokens(is_known: Callable[[str], bool], chosen: Mapping[str, str]) -> dict[str, str]:
    """Returns the token for each role, such as "pad".

    It is the one in `chosen`, or else BERT's or RoBERTa's if the vocabulary knows it, or else BERT's.
    """
    tokens = {}
    for role, bert_name in SPECIAL_NAMES.items():
        known_names = filter(is_known, (bert_name, _ROBERTA_NAMES[role]))
        tokens[role] = chosen.get(role) or next(known_names, bert_name)
    return tokens


def add_special_tokens(
    first: Encoding, second: Encoding | None, template: Template, specials: SpecialTokenIds, truncated: bool
) -> TokenSequence:
    """Joins a text, or the two texts of a pair, with the template's special tokens."""
    parts = [_special_run(specials.cls, template.opening), first]
    if second is not None:
        parts += [_special_run(specials.sep, template.between), second]
    parts.append(_special_run(specials.sep, template.closing))
    ids = np.concatenate([part.ids for part in parts], dtype=np.int32)
    if not len(ids):  # A model needs a token to read, so an empty text without special tokens becomes one [SEP].
        parts.append(_special_run(specials.sep, 1))
        ids = np.concatenate([part.ids for part in parts], dtype=np.int32)

    token_types = np.zeros(len(ids), np.int32)
    if second is not None:
        token_types[template.opening + len(first.ids) + template.between :] = 1
    offsets = np.concatenate([part.offsets for part in parts], dtype=np.int32)
    words = np.concatenate([part.words for part in parts], dtype=np.int32)
    spellings = None
    if first.spellings is not None:
        spellings = _join_optional_field([part.spellings for part in parts], parts, first.spellings.shape[1:])
    cases = None
    if first.cases is not None:
        cases = _join_optional_field([part.cases for part in parts], parts, ())
    return TokenSequence(ids, token_types, offsets, words, truncated, spellings, cases)


@cache
def _special_run(token_id: int, count: int) -> Encoding:
    """Returns the encoding of a special token that is repeated `count` times."""
    ids = np.full(count, token_id, np.int32)
    return Encoding(ids, offsets=np.zeros((count, 2), np.int32), words=np.full(count, -1, np.int32))


def _join_optional_field(
    fields: list[np.ndarray | None], parts: list[Encoding], token_shape: tuple[int, ...]
) -> np.ndarray:
    """Concatenates a field of the parts, with zeros for the special tokens, which lack it."""
    arrays = []
    for field, part in zip(fields, parts, strict=True):
        if field is None:
            field = np.zeros((len(part.ids), *token_shape), np.uint8)
        arrays.append(field)
    return np.concatenate(arrays)
