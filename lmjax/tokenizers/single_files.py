"""Makes a tokenizer from one vocabulary file, where no tokenizer class of transformers says how to use it."""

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
from lmjax.tokenizers.special_tokens import SPECIAL_NAMES, choose_special_tokens
from lmjax.tokenizers.tokenizer import SETTINGS_FILE, Tokenizer
from lmjax.tokenizers.tokenizer_classes import BERT, GPT2
from lmjax.tokenizers.tokenizer_settings import Settings, token_name
from lmjax.tokenizers.vocabularies import Vocabulary, read_vocabulary

_NORMALIZER_ATTRIBUTE_BY_SETTING = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_BYTE_LEVEL_SPACE = "\u0120"


@contextmanager
def report_errors_for(file: Path) -> Iterator[None]:
    """Turns any failure inside the block into a `UserError` which says that no tokenizer can be read from the file."""
    try:
        yield
    except BaseException as error:  # `tokenizers` raises plain Exception, and its panics are not even that.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise UserError(f"Cannot read a tokenizer from {file}: {error}") from error


def load_file(file: Path, settings: Settings) -> Tokenizer:
    """Returns the tokenizer in a vocabulary file. `settings` has the keys of tokenizer_config.json."""
    if file.name == word_tokenizer.FILE:
        return word_tokenizer.WordTokenizer.from_json(read_small_file(file))
    if file.suffix == ".model":
        return load_sentencepiece(file, settings)
    return PipelineTokenizer(build_default_pipeline(read_vocabulary(file), settings), tokens_by_role(settings))


def tokens_by_role(settings: Settings) -> dict[str, str]:
    """Returns the special tokens that the settings name, by role: "pad" for "pad_token", and so on."""
    tokens = {role: settings.get(f"{role}_token") for role in SPECIAL_NAMES}
    return {role: token_name(token) for role, token in tokens.items() if token}


def load_sentencepiece(file: Path, settings: Settings) -> SentencePieceTokenizer:
    """Reads a SentencePiece model, and keeps its own ids and normalization."""
    num_sentinels = settings.get("extra_ids", 0)
    try:
        tokenizer = SentencePieceTokenizer(read_small_file(file), tokens_by_role(settings), num_sentinels)
    except RuntimeError as error:
        raise UserError("it is damaged, or not a SentencePiece model") from error
    upper, lower = tokenizer.encode(["A", "a"])
    lowercases = upper.ids.tolist() == lower.ids.tolist()
    require(
        lowercases or not settings.get("do_lower_case"),
        f"do_lower_case in {SETTINGS_FILE} asks for lower case, which this model does not apply;"
        " add the model's tokenizer.json",
    )
    return tokenizer


def build_default_pipeline(vocabulary: Vocabulary, settings: Settings) -> tokenizers.Tokenizer:
    """Builds a tokenizer.json's own pipeline, BERT's around a vocab.txt, or GPT-2's around a vocab.json."""
    if vocabulary.pipeline is not None:
        pipeline = tokenizers.Tokenizer.from_str(json.dumps(vocabulary.pipeline))
        _apply_settings(pipeline, settings)
        return pipeline
    if vocabulary.model_type == "BPE":
        pipeline = GPT2.build(vocabulary, settings)
        is_byte_level = _BYTE_LEVEL_SPACE in vocabulary.entries
        require(is_byte_level, "it is not a byte-level vocabulary; use the model's tokenizer.json")
        return pipeline
    lowercase = settings.get("do_lower_case", True)
    if lowercase is None:
        lowercase = all(entry == entry.lower() for entry in vocabulary.entries if not entry.startswith(("[", "<")))
    unk = choose_special_tokens(lambda name: name in vocabulary.entries, tokens_by_role(settings))["unk"]
    return BERT.build(vocabulary, settings | {"do_lower_case": lowercase, "unk_token": unk})


def _apply_settings(pipeline: tokenizers.Tokenizer, settings: Settings) -> None:
    """Lets the settings overrule a tokenizer.json on case, accents and the space before a text."""
    if isinstance(pipeline.normalizer, tokenizers.normalizers.BertNormalizer):
        for key, attribute in _NORMALIZER_ATTRIBUTE_BY_SETTING.items():
            if key in settings:
                setattr(pipeline.normalizer, attribute, settings[key])
    if isinstance(pipeline.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel) and "add_prefix_space" in settings:
        pipeline.pre_tokenizer.add_prefix_space = settings["add_prefix_space"]
