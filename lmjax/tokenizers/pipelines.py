"""Builds the usual pipelines of `tokenizers` around a vocabulary: BERT's, GPT-2's and SentencePiece's."""

from collections.abc import Sequence

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers


def wordpiece_pipeline(
    vocab: dict[str, int],
    lowercase: bool,
    strip_accents: bool | None = None,
    split_chinese: bool = True,
    unk: str = "[UNK]",
) -> tokenizers.Tokenizer:
    """Returns BERT's pipeline. With `strip_accents` left at None, accents are stripped if `lowercase` is set."""
    pipeline = tokenizers.Tokenizer(models.WordPiece(vocab, unk_token=unk))
    pipeline.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=split_chinese, strip_accents=strip_accents, lowercase=lowercase
    )
    pipeline.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    pipeline.decoder = decoders.WordPiece()
    return pipeline


def byte_level_pipeline(model: models.Model, prefix_space: bool = False) -> tokenizers.Tokenizer:
    """Returns GPT-2's pipeline. With `prefix_space`, a text's first word gets a space before it like any other."""
    pipeline = tokenizers.Tokenizer(model)
    pipeline.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space)
    pipeline.decoder = decoders.ByteLevel()
    return pipeline


def unigram_pipeline(
    entries: Sequence[tuple[str, float]], unk_id: int, charsmap: bytes, prefix_space: bool, byte_fallback: bool = False
) -> tokenizers.Tokenizer:
    """Returns the pipeline that splits text as a SentencePiece unigram model with these pieces and scores does.

    `charsmap` is the model's table for normalization, if it has one. With `byte_fallback`, an unknown character is
    spelled in bytes.
    """
    pipeline = tokenizers.Tokenizer(models.Unigram(list(entries), unk_id, byte_fallback))
    if charsmap:
        pipeline.normalizer = normalizers.Precompiled(charsmap)
    prepend_scheme = "always" if prefix_space else "never"
    pipeline.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=prepend_scheme)]
    )
    decoder = decoders.Metaspace(prepend_scheme=prepend_scheme)
    pipeline.decoder = decoders.Sequence([decoders.ByteFallback(), decoder]) if byte_fallback else decoder
    return pipeline
