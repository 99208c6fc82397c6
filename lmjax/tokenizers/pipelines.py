"""BERT's and GPT-2's steps from text to tokens, around a vocabulary."""

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers


def wordpiece_pipeline(
    vocab: dict[str, int],
    lowercase: bool,
    strip_accents: bool | None = None,
    split_chinese: bool = True,
    unk: str = "[UNK]",
) -> tokenizers.Tokenizer:
    """With `strip_accents` left at None, accents go when case does."""
    pipeline = tokenizers.Tokenizer(models.WordPiece(vocab, unk_token=unk))
    pipeline.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=split_chinese, strip_accents=strip_accents, lowercase=lowercase
    )
    pipeline.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    pipeline.decoder = decoders.WordPiece()
    return pipeline


def byte_pipeline(model: models.BPE, lowercase: bool = False, prefix_space: bool = False) -> tokenizers.Tokenizer:
    pipeline = tokenizers.Tokenizer(model)
    if lowercase:
        pipeline.normalizer = normalizers.Lowercase()
    pipeline.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space)
    pipeline.decoder = decoders.ByteLevel()
    return pipeline
