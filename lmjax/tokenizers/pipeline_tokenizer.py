"""The tokenizer that runs a pipeline of Hugging Face's `tokenizers`: WordPiece, BPE or any other tokenizer.json."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import tokenizers

from lmjax.common.errors import require
from lmjax.io.cache import digest
from lmjax.tokenizers.encoding import Encoding
from lmjax.tokenizers.offsets import as_offsets, cover_accents, trim_blanks, without_surrogates
from lmjax.tokenizers.special_tokens import SENTINELS, SpecialTokenIds, choose_special_tokens
from lmjax.tokenizers.tokenizer import Tokenizer

_STEPS_THAT_DECIDE_IDS = ("added_tokens", "normalizer", "pre_tokenizer", "model")


class PipelineTokenizer(Tokenizer):
    """A tokenizer around a `tokenizers.Tokenizer`, which it takes over and changes.

    `token_by_role` names special tokens, as in {"pad": "<pad>"}. Those that the vocabulary lacks are appended to it.
    """

    def __init__(self, pipeline: tokenizers.Tokenizer, token_by_role: Mapping[str, str]) -> None:
        _check_vocabulary(pipeline)
        pipeline.no_padding()
        pipeline.no_truncation()
        if isinstance(pipeline.model, tokenizers.models.BPE):
            pipeline.model.dropout = None
        # In other vocabularies than WordPiece, a token carries the space before it.
        self._tokens_carry_spaces = not isinstance(pipeline.model, tokenizers.models.WordPiece)

        self._token_by_role = choose_special_tokens(lambda name: pipeline.token_to_id(name) is not None, token_by_role)
        _mark_as_special(pipeline, self._token_by_role, mask_takes_space=self._tokens_carry_spaces)
        added_tokens = pipeline.get_added_tokens_decoder()
        id_by_name = {token.content: token_id for token_id, token in added_tokens.items()}
        self.vocab_size = max(pipeline.get_vocab().values()) + 1
        self.specials = SpecialTokenIds(**{role: id_by_name[name] for role, name in self._token_by_role.items()})
        self.special_ids = frozenset(token_id for token_id, token in added_tokens.items() if token.special)

        self._json = pipeline.to_str()
        steps = json.loads(self._json)
        self.fingerprint = digest([self._token_by_role, *(steps[name] for name in _STEPS_THAT_DECIDE_IDS)])
        # Post-processors trim offsets each in its own way, even when they add no tokens.
        pipeline.post_processor = None
        self._pipeline = pipeline

    def encode_without_offsets(self, texts: Iterable[str]) -> list[Encoding]:
        if self.has_case_feature:  # A token's case is read from the text at its offsets.
            return self.encode(texts)
        all_ids = [np.array(ids, np.int32) for ids in self._token_ids(texts)]
        longest = max(map(len, all_ids), default=0)
        offsets = np.zeros((longest, 2), np.int32)
        words = np.zeros(longest, np.int32)
        return [Encoding(ids, offsets[: len(ids)], words[: len(ids)]) for ids in all_ids]

    def pieces(self, ids: Sequence[int] | np.ndarray) -> list[str]:
        return [self._pipeline.id_to_token(int(token_id)) or self._token_by_role["unk"] for token_id in ids]

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        known_ids = [int(token_id) if token_id < self.vocab_size else self.specials.unk for token_id in ids]
        text = self._pipeline.decode(known_ids, skip_special_tokens=False)
        if self.specials.mask == self.specials.sep:  # GPT-2's one special token has every role, but is no real mask.
            return text
        # A mask may have absorbed the space before it.
        return re.sub(rf"(?<=\S)(?={re.escape(self._token_by_role['mask'])})", " ", text)

    def with_sentinels(self) -> Tokenizer:
        pipeline = self.as_pipeline()
        pipeline.add_special_tokens(SENTINELS[::-1])
        return PipelineTokenizer(pipeline, self._token_by_role)

    def as_pipeline(self) -> tokenizers.Tokenizer:
        return tokenizers.Tokenizer.from_str(self._json)

    def _encode_texts(self, texts: Sequence[str]) -> list[Encoding]:
        batch = self._pipeline.encode_batch([without_surrogates(text) for text in texts], add_special_tokens=False)
        return [self._convert_encoding(text, tokens) for text, tokens in zip(texts, batch, strict=True)]

    def _token_ids(self, texts: Iterable[str]) -> list[list[int]]:
        batch = self._pipeline.encode_batch_fast(list(map(without_surrogates, texts)), add_special_tokens=False)
        return [tokens.ids for tokens in batch]

    def _model_file(self) -> tuple[str, bytes]:
        return "tokenizer.json", self._json.encode()

    def _convert_encoding(self, text: str, tokens: tokenizers.Encoding) -> Encoding:
        spans = tokens.offsets
        if self._tokens_carry_spaces:
            spans = trim_blanks(text, spans)
        offsets = as_offsets(cover_accents(text, spans))
        return self._make_encoding(text, np.array(tokens.ids, np.int32), offsets, np.array(tokens.word_ids, np.int32))


def _check_vocabulary(pipeline: tokenizers.Tokenizer) -> None:
    require(pipeline.get_vocab_size(with_added_tokens=False), "its vocabulary is empty")
    unk = getattr(pipeline.model, "unk_token", None)  # A Unigram model has no such attribute.
    require(not unk or pipeline.model.token_to_id(unk) is not None, f"its vocabulary has no {unk} entry")


def _mark_as_special(pipeline: tokenizers.Tokenizer, token_by_role: Mapping[str, str], mask_takes_space: bool) -> None:
    """Makes the tokens special, so that they are never split. With `mask_takes_space`, " <mask>" is one token."""
    already_special = {token.content for token in pipeline.get_added_tokens_decoder().values() if token.special}
    for role, name in token_by_role.items():
        if name not in already_special:
            lstrip = role == "mask" and mask_takes_space
            pipeline.add_special_tokens([tokenizers.AddedToken(name, lstrip=lstrip, special=True, normalized=False)])
