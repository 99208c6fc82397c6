"""Makes a tokenizer of one file, where no class of transformers says how that is to be used."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tokenizers

from lmjax.common.errors import UserError, require
from lmjax.io.model_files import read_small_file
from lmjax.tokenizers import word_tokenizer
from lmjax.tokenizers.pipeline_tokenizer import PipelineTokenizer
from lmjax.tokenizers.sentencepiece_tokenizer import SentencePieceTokenizer
from lmjax.tokenizers.tokenizer import SETTINGS_FILE, SPECIAL_NAMES, Tokenizer, special_names
from lmjax.tokenizers.tokenizer_classes import BERT, GPT2
from lmjax.tokenizers.tokenizer_settings import Settings, token_name
from lmjax.tokenizers.vocabularies import Vocabulary, read_vocabulary

_NORMALIZER_FIELDS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


@contextmanager
def errors_naming(file: Path) -> Iterator[None]:
    """Reports any failure as one to read this file."""
    try:
        yield
    except BaseException as error:  # `tokenizers` raises plain Exception, and its panics are not even that.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise UserError(f"Cannot read a tokenizer from {file}: {error}") from error


def load_file(file: Path, settings: Settings) -> Tokenizer:
    if file.name == word_tokenizer.FILE:
        return word_tokenizer.WordTokenizer.from_json(read_small_file(file))
    if file.suffix == ".model":
        return load_sentencepiece(file, settings)
    return PipelineTokenizer(plain_pipeline(read_vocabulary(file), settings), stated_roles(settings))


def stated_roles(settings: Settings) -> dict[str, str]:
    """Maps each role that the settings name a token for, such as `pad` for `pad_token`, to that token."""
    return {role: token_name(token) for role in SPECIAL_NAMES if (token := settings.get(f"{role}_token"))}


def load_sentencepiece(file: Path, settings: Settings) -> SentencePieceTokenizer:
    """Reads a SentencePiece model, and keeps its own ids and normalisation."""
    try:
        tokenizer = SentencePieceTokenizer(read_small_file(file), stated_roles(settings), settings.get("extra_ids", 0))
    except RuntimeError as error:
        raise UserError("it is damaged, or not a SentencePiece model") from error
    upper, lower = (encoding.ids.tolist() for encoding in tokenizer.encode(["A", "a"]))
    require(
        upper == lower or not settings.get("do_lower_case"),
        f"do_lower_case in {SETTINGS_FILE} asks for lower case, which this model does not apply;"
        " add the model's tokenizer.json",
    )
    return tokenizer


def plain_pipeline(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    """Builds a tokenizer.json's own steps, BERT's around a vocab.txt, or GPT-2's around a vocab.json."""
    if vocabulary.pipeline is not None:
        pipeline = tokenizers.Tokenizer.from_str(json.dumps(vocabulary.pipeline))
        if isinstance(pipeline.normalizer, tokenizers.normalizers.BertNormalizer):
            for key in _NORMALIZER_FIELDS.keys() & settings.keys():
                setattr(pipeline.normalizer, _NORMALIZER_FIELDS[key], settings[key])
        if isinstance(pipeline.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel) and "add_prefix_space" in settings:
            pipeline.pre_tokenizer.add_prefix_space = settings["add_prefix_space"]
        return pipeline
    if vocabulary.kind == "BPE":
        pipeline = GPT2.build(vocabulary, settings)
        require("\u0120" in vocabulary.entries, "it is not a byte-level vocabulary; use the model's tokenizer.json")
        return pipeline
    lowercase = settings.get("do_lower_case", True)
    if lowercase is None:
        lowercase = all(entry == entry.lower() for entry in vocabulary.entries if not entry.startswith(("[", "<")))
    unk = special_names(vocabulary.entries.__contains__, stated_roles(settings))["unk"]
    return BERT.build(vocabulary, settings | {"do_lower_case": lowercase, "unk_token": unk})
