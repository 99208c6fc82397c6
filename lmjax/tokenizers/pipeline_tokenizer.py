"""The back end over Hugging Face's `tokenizers`: WordPiece, byte-level BPE and any other tokenizer.json."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import tokenizers

from lmjax.common.errors import require
from lmjax.io.cache import digest
from lmjax.tokenizers.offsets import as_offsets, cover_accents, trim_blanks, without_surrogates
from lmjax.tokenizers.tokenizer import SENTINELS, Encoding, SpecialTokenIds, Tokenizer, special_names


class PipelineTokenizer(Tokenizer):
    """Takes over `pipeline`. `stated` names the special tokens by role; those that it lacks are appended."""

    def __init__(self, pipeline: tokenizers.Tokenizer, stated: Mapping[str, str]) -> None:
        _check_vocabulary(pipeline)
        pipeline.no_padding()
        pipeline.no_truncation()
        if isinstance(pipeline.model, tokenizers.models.BPE):
            pipeline.model.dropout = None
        self._wordpiece = isinstance(pipeline.model, tokenizers.models.WordPiece)

        names = special_names(lambda name: pipeline.token_to_id(name) is not None, stated)
        marked = {token.content for token in pipeline.get_added_tokens_decoder().values() if token.special}
        for role, name in names.items():
            if name not in marked:
                # Where words carry the space before them, a mask stands for that space too.
                lstrip = role == "mask" and not self._wordpiece
                pipeline.add_special_tokens(
                    [tokenizers.AddedToken(name, lstrip=lstrip, special=True, normalized=False)]
                )

        self.vocab_size = max(pipeline.get_vocab().values()) + 1
        self.specials = SpecialTokenIds(**{role: _id_of(pipeline, name) for role, name in names.items()})
        self.special_ids = frozenset(i for i, token in pipeline.get_added_tokens_decoder().items() if token.special)
        self._names, self._unk, self._mask = names, names["unk"], names["mask"]
        self._json = pipeline.to_str()
        steps = json.loads(self._json)
        self.fingerprint = digest(
            [names, *(steps[k] for k in ("added_tokens", "normalizer", "pre_tokenizer", "model"))]
        )
        # Post-processors trim offsets each in its own way, even when they add no tokens.
        pipeline.post_processor = None
        self._pipeline = pipeline

    def _encode_texts(self, texts: Sequence[str]) -> list[Encoding]:
        batch = self._pipeline.encode_batch([without_surrogates(text) for text in texts], add_special_tokens=False)
        return [self._convert(text, tokens) for text, tokens in zip(texts, batch, strict=True)]

    def encode_without_offsets(self, texts: Iterable[str]) -> list[Encoding]:
        if self.has_case_feature:  # A token's case is read from the text at its offsets.
            return self.encode(texts)
        batch = self._pipeline.encode_batch_fast(list(map(without_surrogates, texts)), add_special_tokens=False)
        all_ids = [np.array(tokens.ids, np.int32) for tokens in batch]
        zeros = np.zeros((max(map(len, all_ids), default=0), 2), np.int32)
        return [Encoding(ids, zeros[: len(ids)], zeros[: len(ids), 0]) for ids in all_ids]

    def pieces(self, ids: Sequence[int] | np.ndarray) -> list[str]:
        return [self._pipeline.id_to_token(int(i)) or self._unk for i in ids]

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        known = [int(i) if i < self.vocab_size else self.specials.unk for i in ids]
        text = self._pipeline.decode(known, skip_special_tokens=False)
        if self.specials.mask == self.specials.sep:  # GPT-2 has one special token, which is no mask
            return text
        # A mask may have absorbed the space before it.
        return re.sub(rf"(?<=\S)(?={re.escape(self._mask)})", " ", text)

    def with_sentinels(self) -> Tokenizer:
        pipeline = tokenizers.Tokenizer.from_str(self._json)
        pipeline.add_special_tokens(SENTINELS[::-1])
        return PipelineTokenizer(pipeline, self._names)

    def as_pipeline(self) -> tokenizers.Tokenizer:
        return tokenizers.Tokenizer.from_str(self._json)

    def _model_file(self) -> tuple[str, bytes]:
        return "tokenizer.json", self._json.encode()

    def _convert(self, text: str, tokens: tokenizers.Encoding) -> Encoding:
        spans = tokens.offsets if self._wordpiece else trim_blanks(text, tokens.offsets)
        offsets = as_offsets(cover_accents(text, spans))
        return self._encoding(text, np.array(tokens.ids, np.int32), offsets, np.array(tokens.word_ids, np.int32))


def _check_vocabulary(pipeline: tokenizers.Tokenizer) -> None:
    require(pipeline.get_vocab_size(with_added_tokens=False), "its vocabulary is empty")
    unk = getattr(pipeline.model, "unk_token", None)
    require(not unk or pipeline.model.token_to_id(unk) is not None, f"its vocabulary has no {unk} entry")


def _id_of(pipeline: tokenizers.Tokenizer, name: str) -> int:
    return next(i for i, token in pipeline.get_added_tokens_decoder().items() if token.content == name)
