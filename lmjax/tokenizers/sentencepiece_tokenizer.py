"""The back end over `sentencepiece`."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import sentencepiece
import tokenizers
from tokenizers import decoders, normalizers, pre_tokenizers

from lmjax.common.errors import require
from lmjax.io.cache import digest
from lmjax.tokenizers.offsets import as_offsets, trim_blanks, without_surrogates
from lmjax.tokenizers.tokenizer import SENTINELS, Encoding, SpecialTokenIds, Tokenizer, special_names

SPACE = "\u2581"


class SentencePieceTokenizer(Tokenizer):
    """`model` is a .model file's content. `stated` names the special tokens by role; those it lacks are appended."""

    def __init__(self, model: bytes, stated: Mapping[str, str], sentinels: int = 0) -> None:
        self._model = model
        self._processor = processor = sentencepiece.SentencePieceProcessor()
        processor.LoadFromSerializedProto(model)
        own = [processor.IdToPiece(i) for i in range(processor.GetPieceSize())]
        names = special_names(own.__contains__, {**stated, "unk": own[processor.unk_id()]})
        self._names, added = names, [*names.values(), *reversed(SENTINELS[:sentinels])]
        self._pieces = own + [name for name in dict.fromkeys(added) if name not in own]

        self.vocab_size = len(self._pieces)
        self.specials = SpecialTokenIds(**{role: self._pieces.index(name) for role, name in names.items()})
        self.special_ids = frozenset([*map(self._pieces.index, added), *filter(processor.IsControl, range(len(own)))])
        self.fingerprint = digest([added, hashlib.sha256(model).hexdigest()])
        self._literals = {self._pieces[i]: i for i in self.special_ids}
        self._literal = re.compile(f"({'|'.join(map(re.escape, sorted(self._literals, key=len, reverse=True)))})")
        self._special = np.isin(np.arange(self.vocab_size), list(self.special_ids - {self.specials.unk}))
        self._opens_word = self._special | [piece.startswith(SPACE) for piece in self._pieces]

    def _encode_texts(self, texts: Sequence[str]) -> list[Encoding]:
        # SentencePiece never reads a control symbol from text, so it sees only the stretches between them.
        splits = [self._literal.split(without_surrogates(text)) for text in texts]
        stretches = [stretch for parts in splits for stretch in parts[::2]]
        results = iter(self._processor.EncodeAsOffsetMapping(stretches) if stretches else [])
        return [self._join(text, parts, results) for text, parts in zip(texts, splits, strict=True)]

    def pieces(self, ids: Sequence[int] | np.ndarray) -> list[str]:
        return [self._pieces[i if i < self.vocab_size else self.specials.unk] for i in ids]

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        text = ""
        for special, group in groupby(self.pieces(ids), self._literals.__contains__):
            run = list(group)
            if text[-1:].strip() and (special or run[0].startswith(SPACE)):
                text += " "
            text += " ".join(run) if special else self._processor.DecodePieces(run)
        return text

    def with_sentinels(self) -> Tokenizer:
        return SentencePieceTokenizer(self._model, self._names, len(SENTINELS))

    def as_pipeline(self) -> tokenizers.Tokenizer:
        pipeline = self.unigram_pipeline()
        pipeline.add_special_tokens(self.pieces(sorted(self.special_ids)))
        return pipeline

    def unigram_pipeline(self, prefix_space: bool = True) -> tokenizers.Tokenizer:
        """Converts the model's own entries and normalisation to an object of `tokenizers`, and adds no token."""
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        model = ModelProto.FromString(self._model)
        trained, spec = model.trainer_spec, model.normalizer_spec
        usual = spec.add_dummy_prefix and spec.remove_extra_whitespaces and not trained.treat_whitespace_as_suffix
        require(
            trained.model_type == trained.UNIGRAM and usual,
            "Of SentencePiece's models, only a unigram one with the usual treatment of spaces can be converted.",
        )
        entries = [(entry.piece, entry.score) for entry in model.pieces]
        pipeline = tokenizers.Tokenizer(tokenizers.models.Unigram(entries, self.specials.unk, trained.byte_fallback))
        if spec.precompiled_charsmap:
            pipeline.normalizer = normalizers.Precompiled(spec.precompiled_charsmap)
        scheme = "always" if prefix_space else "never"
        steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
        pipeline.pre_tokenizer = pre_tokenizers.Sequence(steps)
        pipeline.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace(prepend_scheme=scheme)])
        return pipeline

    def _model_file(self) -> tuple[str, bytes]:
        return "tokenizer.model", self._model

    def _join(self, text: str, parts: list[str], results: Iterator[Any]) -> Encoding:
        """`parts` alternates between stretches of text, whose tokens are next in `results`, and special tokens."""
        ids: list[int] = []
        spans: list[tuple[int, int]] = []
        shift = 0
        for index, part in enumerate(parts):
            if index % 2:
                ids.append(self._literals[part])
                spans.append((shift, shift + len(part)))
            else:
                result = next(results)
                # Each stretch gets a space put before it, but "[MASK]." has none before its full stop.
                skip = int(index > 0 and result["pieces"][:1] == [SPACE] and not part[0].isspace())
                ids += result["ids"][skip:]
                spans += [(start + shift, end + shift) for start, end in result["offsets"][skip:]]
            shift += len(part)
        tokens = np.array(ids, np.int32)
        opens = self._opens_word[tokens]
        opens[1:] |= self._special[tokens[:-1]]
        opens[:1] = False
        return self._encoding(text, tokens, as_offsets(trim_blanks(text, spans)), np.cumsum(opens, dtype=np.int32))
