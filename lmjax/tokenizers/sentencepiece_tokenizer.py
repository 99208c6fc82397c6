"""The tokenizer that runs a SentencePiece .model file with the `sentencepiece` library."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import sentencepiece
import tokenizers

from lmjax.common.errors import require
from lmjax.io.cache import digest
from lmjax.tokenizers.encoding import Encoding
from lmjax.tokenizers.offsets import as_offsets, trim_blanks, without_surrogates
from lmjax.tokenizers.pipelines import unigram_pipeline
from lmjax.tokenizers.special_tokens import SENTINELS, SpecialTokenIds, choose_special_tokens
from lmjax.tokenizers.tokenizer import Tokenizer

SPACE = "\u2581"
"""The character with which SentencePiece writes a space."""


class SentencePieceTokenizer(Tokenizer):
    """A tokenizer that keeps a SentencePiece model's ids and normalization. `model` is the content of its file.

    `token_by_role` names special tokens, as in {"pad": "<pad>"}. Those that the model lacks are appended to its
    vocabulary, and after them `num_sentinels` of T5's sentinel tokens.
    """

    def __init__(self, model: bytes, token_by_role: Mapping[str, str], num_sentinels: int = 0) -> None:
        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model)
        model_ids = range(self._processor.GetPieceSize())
        model_pieces = [self._processor.IdToPiece(token_id) for token_id in model_ids]

        chosen = {**token_by_role, "unk": model_pieces[self._processor.unk_id()]}
        self._token_by_role = choose_special_tokens(lambda name: name in model_pieces, chosen)
        special_names = [*self._token_by_role.values(), *reversed(SENTINELS[:num_sentinels])]
        self._pieces = model_pieces + [name for name in dict.fromkeys(special_names) if name not in model_pieces]

        self.vocab_size = len(self._pieces)
        self.specials = SpecialTokenIds(
            **{role: self._pieces.index(name) for role, name in self._token_by_role.items()}
        )
        control_ids = filter(self._processor.IsControl, model_ids)
        self.special_ids = frozenset([*map(self._pieces.index, special_names), *control_ids])
        self.fingerprint = digest([special_names, hashlib.sha256(model).hexdigest()])

        self._special_id_by_name = {self._pieces[token_id]: token_id for token_id in self.special_ids}
        longest_first = sorted(self._special_id_by_name, key=len, reverse=True)
        self._special_pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
        # These masks are indexed by id. A special token is a word of its own, except for the unknown token.
        self._is_whole_word = np.isin(np.arange(self.vocab_size), list(self.special_ids - {self.specials.unk}))
        self._starts_word = self._is_whole_word | [piece.startswith(SPACE) for piece in self._pieces]

    def pieces(self, ids: Sequence[int] | np.ndarray) -> list[str]:
        return [self._pieces[token_id if token_id < self.vocab_size else self.specials.unk] for token_id in ids]

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        text = ""
        for is_special, group in groupby(self.pieces(ids), lambda piece: piece in self._special_id_by_name):
            pieces = list(group)
            if text[-1:].strip() and (is_special or pieces[0].startswith(SPACE)):
                text += " "
            if is_special:
                text += " ".join(pieces)
            else:
                text += self._processor.DecodePieces(pieces)
        return text

    def with_sentinels(self) -> Tokenizer:
        return SentencePieceTokenizer(self._model, self._token_by_role, len(SENTINELS))

    def as_pipeline(self) -> tokenizers.Tokenizer:
        pipeline = self.bare_pipeline()
        pipeline.add_special_tokens(self.pieces(sorted(self.special_ids)))
        return pipeline

    def bare_pipeline(self, prefix_space: bool = True) -> tokenizers.Tokenizer:
        """Returns the model's own pieces and normalization as an object of `tokenizers`, with no token added."""
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        model = ModelProto.FromString(self._model)
        trainer = model.trainer_spec
        normalizer = model.normalizer_spec
        has_usual_spaces = (
            normalizer.add_dummy_prefix
            and normalizer.remove_extra_whitespaces
            and not trainer.treat_whitespace_as_suffix
        )
        require(
            trainer.model_type == trainer.UNIGRAM and has_usual_spaces,
            "Of SentencePiece's models, only a unigram one with the usual treatment of spaces can be converted.",
        )
        return unigram_pipeline(
            [(entry.piece, entry.score) for entry in model.pieces],
            unk_id=self.specials.unk,
            charsmap=normalizer.precompiled_charsmap,
            prefix_space=prefix_space,
            byte_fallback=trainer.byte_fallback,
        )

    def _encode_texts(self, texts: Sequence[str]) -> list[Encoding]:
        # SentencePiece never reads a special token from text, so it is given only the plain parts between them.
        parts_by_text = [self._special_pattern.split(without_surrogates(text)) for text in texts]
        plain_parts = []
        for parts in parts_by_text:
            plain_parts += parts[::2]
        if not plain_parts:
            return []
        results = iter(self._processor.EncodeAsOffsetMapping(plain_parts))
        return [self._join_parts(text, parts, results) for text, parts in zip(texts, parts_by_text, strict=True)]

    def _model_file(self) -> tuple[str, bytes]:
        return "tokenizer.model", self._model

    def _join_parts(self, text: str, parts: list[str], results: Iterator[Any]) -> Encoding:
        """Returns the encoding of a text whose `parts` alternate between plain text and special tokens.

        The tokens of each plain part are the next item in `results`.
        """
        ids: list[int] = []
        spans: list[tuple[int, int]] = []
        part_start = 0
        for index, part in enumerate(parts):
            if index % 2:
                ids.append(self._special_id_by_name[part])
                spans.append((part_start, part_start + len(part)))
            else:
                result = next(results)
                # SentencePiece puts a space before each part, but "[MASK]." has none before its full stop.
                has_false_space = index > 0 and result["pieces"][:1] == [SPACE] and not part[0].isspace()
                first = 1 if has_false_space else 0
                ids += result["ids"][first:]
                spans += [(part_start + start, part_start + end) for start, end in result["offsets"][first:]]
            part_start += len(part)
        id_array = np.array(ids, np.int32)
        return self._make_encoding(text, id_array, as_offsets(trim_blanks(text, spans)), self._word_indices(id_array))

    def _word_indices(self, ids: np.ndarray) -> np.ndarray:
        starts_new_word = self._starts_word[ids]
        starts_new_word[1:] |= self._is_whole_word[ids[:-1]]
        starts_new_word[:1] = False
        return np.cumsum(starts_new_word, dtype=np.int32)
