"""Reads the tokenizer of a Hugging Face folder as transformers' AutoTokenizer does."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers

from lmjax.common.errors import require
from lmjax.config.generation_settings import GenerationSettings
from lmjax.io import limits
from lmjax.tokenizers.pipeline_tokenizer import PipelineTokenizer
from lmjax.tokenizers.post_processing import PostProcessing, bos_eos_processor, read_post_processing
from lmjax.tokenizers.single_files import build_default_pipeline, load_sentencepiece, report_errors_for, tokens_by_role
from lmjax.tokenizers.special_tokens import SENTINELS, choose_special_tokens
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.tokenizer_classes import BERT, FamilyDefaults, TokenizerClass
from lmjax.tokenizers.tokenizer_settings import (
    Settings,
    add_tokens,
    list_special_tokens,
    read_added_tokens,
    read_tokenizer_settings,
    token_name,
)
from lmjax.tokenizers.vocabularies import Vocabulary
from lmjax.tokenizers.vocabulary_source import VocabularySource, find_vocabulary


class ModelTokenizer(NamedTuple):
    """A published model's tokenizer, and how transformers prepares that model's pairs of texts."""

    tokenizer: Tokenizer
    has_token_types: bool = True
    """Whether a pair's second text has the token type 1."""
    passes_token_types: bool | None = None
    """Whether transformers passes the types on to the model. It is None if transformers cannot read these files."""
    fits_pairs: bool = True
    """Whether the tokenizer puts the same special tokens around a pair as transformers does."""


def load_for_new_model(folder: Path, config: Settings, family: FamilyDefaults) -> Tokenizer:
    """Reads a folder's tokenizer for a model that is yet to be trained. It gains the special tokens that it lacks.

    `config` is the content of the folder's config.json.
    """
    source, settings = _read_files(folder, config, family, for_model=False)
    with report_errors_for(source.file):
        if _is_bare_sentencepiece(source):
            return _load_bare_sentencepiece(source.file, settings)
        return PipelineTokenizer(_build_pipeline(source, settings), tokens_by_role(settings))


def load_for_published_model(folder: Path, config: Settings, family: FamilyDefaults) -> ModelTokenizer:
    """Reads a folder's tokenizer for the model that `config` describes. It gains no token that the model lacks."""
    source, settings = _read_files(folder, config, family, for_model=True)
    tokenizer_class = source.tokenizer_class or family.tokenizer_class or BERT
    with report_errors_for(source.file):
        if _is_bare_sentencepiece(source):
            tokenizer = _load_bare_sentencepiece(source.file, settings)
            loaded = ModelTokenizer(tokenizer.with_template(tokenizer_class.template))
        else:
            loaded = _build_model_tokenizer(source, settings, tokenizer_class)
        return loaded._replace(tokenizer=_with_truncation_and_decoding(loaded.tokenizer, source.vocabulary, settings))


def _read_files(
    folder: Path, config: Settings, family: FamilyDefaults, for_model: bool
) -> tuple[VocabularySource, Settings]:
    """Returns the vocabulary, and the settings with defaults for the special tokens that they do not name."""
    settings = read_tokenizer_settings(folder)
    source = find_vocabulary(folder, settings, config, family, for_model)
    if source.tokenizer_class:
        settings = source.tokenizer_class.default_tokens | settings
    with report_errors_for(source.file):
        padding = (source.vocabulary.pipeline or {}).get("padding")
        if padding:
            settings.setdefault("pad_token", padding["pad_token"])
    return source, settings


def _is_bare_sentencepiece(source: VocabularySource) -> bool:
    """Returns whether the vocabulary is a SentencePiece model that no class of transformers rearranges."""
    return source.file.suffix == ".model" and not source.tokenizer_class


def _load_bare_sentencepiece(file: Path, settings: Settings) -> Tokenizer:
    """Reads a SentencePiece model with its own ids. If tokens must be added, it is converted to `tokenizers`."""
    added_tokens = read_added_tokens(file.parent, settings, tokenizer_json=None)
    tokenizer = load_sentencepiece(file, settings)
    wanted_special = list_special_tokens(settings)
    present_special = tokenizer.pieces(sorted(tokenizer.special_ids))
    has_special_tokens = all(token_name(token) in present_special for token in wanted_special)
    has_added_tokens = all(
        tokenizer.pieces([token_id]) == [token["content"]] and token_id in tokenizer.special_ids
        for token_id, token in added_tokens.items()
    )
    prefix_space = settings.get("add_prefix_space", True)
    if has_special_tokens and has_added_tokens and prefix_space:
        return tokenizer
    pipeline = tokenizer.bare_pipeline(prefix_space)
    add_tokens(pipeline, added_tokens, [*wanted_special, *present_special])
    return PipelineTokenizer(pipeline, tokens_by_role(tokenizer.special_tokens_map()))


def _build_pipeline(source: VocabularySource, settings: Settings) -> tokenizers.Tokenizer:
    """Builds the pipeline around the vocabulary, with all the tokens that the settings add."""
    added_tokens = read_added_tokens(source.file.parent, settings, source.vocabulary.pipeline)
    special_tokens = [*list_special_tokens(settings), *source.vocabulary.control_symbols]
    if source.tokenizer_class:
        pipeline = source.tokenizer_class.build(source.vocabulary, settings)
        special_tokens += source.tokenizer_class.extra_special_tokens(settings)
        placeholder = source.tokenizer_class.placeholder
        if placeholder and _would_be_appended_last(placeholder, pipeline, added_tokens):
            added_tokens = {id_: token for id_, token in added_tokens.items() if token["content"] != placeholder}
            special_tokens = [token for token in special_tokens if token_name(token) != placeholder]
    elif source.is_generic:
        pipeline = build_default_pipeline(source.vocabulary, {})
    else:
        pipeline = build_default_pipeline(source.vocabulary, settings)
    add_tokens(pipeline, added_tokens, special_tokens)
    if source.tokenizer_class and source.tokenizer_class.resets_special_tokens:
        pipeline.add_special_tokens([token_name(token) for token in special_tokens])
    return pipeline


def _would_be_appended_last(name: str, pipeline: tokenizers.Tokenizer, added_tokens: dict[int, Settings]) -> bool:
    """Returns whether the vocabulary lacks the token, and no added token's id depends on its being added."""
    names_but_last = [added_tokens[token_id]["content"] for token_id in sorted(added_tokens)[:-1]]
    return pipeline.token_to_id(name) is None and name not in names_but_last


def _build_model_tokenizer(
    source: VocabularySource, settings: Settings, tokenizer_class: TokenizerClass
) -> ModelTokenizer:
    """Builds a tokenizer with the special tokens and the token types that its model gets in transformers."""
    pipeline = _build_pipeline(source, settings)
    processing = _choose_post_processing(pipeline, source, settings, tokenizer_class)
    token_by_role = tokens_by_role(settings)
    opening = processing.opening or settings.get(tokenizer_class.opening_key)
    if opening and (processing.template.opening or "cls" not in token_by_role):
        token_by_role["cls"] = token_name(opening)
    closing = processing.closing or settings.get(tokenizer_class.closing_key)
    if closing:
        token_by_role["sep"] = token_name(closing)
    tokenizer = PipelineTokenizer(pipeline, _fill_roles(token_by_role, pipeline))
    return ModelTokenizer(
        tokenizer.with_template(processing.template),
        has_token_types=processing.has_token_types,
        passes_token_types=_passes_token_types(source, settings),
        fits_pairs=processing.fits_pairs,
    )


def _passes_token_types(source: VocabularySource, settings: Settings) -> bool | None:
    if "model_input_names" in settings:
        return "token_type_ids" in settings["model_input_names"]
    if source.tokenizer_class:
        return source.tokenizer_class.passes_token_types
    if source.is_generic:
        return False
    return None


def _choose_post_processing(
    pipeline: tokenizers.Tokenizer, source: VocabularySource, settings: Settings, tokenizer_class: TokenizerClass
) -> PostProcessing:
    """Returns the special tokens around a text: those in the files where transformers reads them, else the class's."""
    tokenizer_json = source.vocabulary.pipeline
    if tokenizer_class.keeps_post_processor or not source.tokenizer_class:
        if tokenizer_json and (tokenizer_json.get("post_processor") or source.is_generic):
            return read_post_processing(_build_post_processor(tokenizer_json), pipeline)
        if not tokenizer_json and settings.keys() & {"add_bos_token", "add_eos_token"}:
            bos = _token_to_add(settings, "bos")
            eos = _token_to_add(settings, "eos")
            return read_post_processing(bos_eos_processor(bos, eos, pipeline), pipeline)
    return PostProcessing(
        tokenizer_class.template, opening=None, closing=None, has_token_types=tokenizer_class.has_token_types
    )


def _token_to_add(settings: Settings, role: str) -> str | None:
    """Returns the token for the role "bos" or "eos", if "add_bos_token" or "add_eos_token" asks for it."""
    token = settings.get(f"{role}_token")
    if token and settings.get(f"add_{role}_token"):
        return token_name(token)
    return None


def _build_post_processor(tokenizer_json: Settings) -> Any:
    """Builds a tokenizer.json's post-processor alone, without the cost of loading its vocabulary."""
    empty_model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    content = {"model": empty_model, "post_processor": tokenizer_json.get("post_processor")}
    return tokenizers.Tokenizer.from_str(json.dumps(content)).post_processor


def _fill_roles(token_by_role: dict[str, str], pipeline: tokenizers.Tokenizer) -> dict[str, str]:
    """Returns a token for each role, such as "pad". A role without one shares another's.

    A new token would not do, since the model has no embedding for it.
    """
    present = {token.content for token in pipeline.get_added_tokens_decoder().values()}
    if SENTINELS[0] in present:
        token_by_role = {"mask": SENTINELS[0]} | token_by_role
    chosen = choose_special_tokens(lambda name: name in present, token_by_role)
    shared = next((chosen[role] for role in ("sep", "pad", "unk") if chosen[role] in present), None)
    if shared is None:
        return token_by_role
    for role, name in chosen.items():
        if name not in present and role not in token_by_role:
            chosen[role] = shared
    return chosen


def _with_truncation_and_decoding(tokenizer: Tokenizer, vocabulary: Vocabulary, settings: Settings) -> Tokenizer:
    """Returns a copy with the settings that say where a text is truncated, and whether decoding cleans up spaces."""
    truncation = (vocabulary.pipeline or {}).get("truncation") or {}
    side = settings.get("truncation_side", truncation.get("direction", "right").lower())
    require(side in ("right", "left"), f"truncation_side cannot be {side!r:.80}")
    cleans_up_spaces = bool(settings.get("clean_up_tokenization_spaces")) and vocabulary.model_type != "BPE"
    return tokenizer.with_settings(
        truncation_side=side,
        model_max_length=_model_max_length(settings),
        generation=GenerationSettings(clean_up_tokenization_spaces=cleans_up_spaces),
    )


def _model_max_length(settings: Settings) -> int | None:
    """Returns the stated limit on a text's length, or None. A tokenizer without a limit states a huge one."""
    length: Any = settings.get("model_max_length", settings.get("max_len"))
    if type(length) in (int, float) and 1 <= length <= limits.current().dimension:
        return int(length)
    return None
