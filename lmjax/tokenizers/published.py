"""Reads the tokenizer of a Hugging Face folder as transformers' AutoTokenizer does."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers

from lmjax.common.errors import UserError, require
from lmjax.io import limits
from lmjax.tokenizers import tokenizer_classes as classes
from lmjax.tokenizers.generation_settings import GenerationSettings
from lmjax.tokenizers.pipeline_tokenizer import PipelineTokenizer
from lmjax.tokenizers.post_processing import PostProcessing, bos_eos_processor, read_post_processing
from lmjax.tokenizers.single_files import errors_naming, load_sentencepiece, plain_pipeline, stated_roles
from lmjax.tokenizers.tokenizer import SENTINELS, SETTINGS_FILE, Tokenizer, special_names
from lmjax.tokenizers.tokenizer_classes import FamilyDefaults, TokenizerClass
from lmjax.tokenizers.tokenizer_settings import (
    Settings,
    add_tokens,
    check_tokenizer_settings,
    listed_tokens,
    read_tokenizer_settings,
    special_tokens,
    token_name,
)
from lmjax.tokenizers.vocabularies import EXPECTED_FILES, KINDS_OF_FILES, Vocabulary, read_vocabulary


class ModelTokenizer(NamedTuple):
    """A tokenizer, and what its model must know of it."""

    tokenizer: Tokenizer
    has_token_types: bool = True
    """Whether a pair's second text has the token type 1."""
    passes_token_types: bool | None = None
    """Whether transformers passes the types on to the model. None if transformers cannot read these files."""
    fits_pairs: bool = True
    """Whether it puts the same special tokens around a pair as transformers does."""


class _Source(NamedTuple):
    """The file that holds the vocabulary, and how it is to be used."""

    file: Path
    vocabulary: Vocabulary
    tokenizer_class: TokenizerClass | None
    """The class that builds the steps around the vocabulary, if any does."""
    is_generic: bool
    """Whether the files say that a tokenizer.json is to be taken as it is."""


def has_vocabulary(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in ["tokenizer.json", *KINDS_OF_FILES])


def load_published(folder: Path, config: Settings, family: FamilyDefaults, for_model: bool) -> ModelTokenizer:
    """Reads the folder's tokenizer. `config` is the content of its config.json.

    With `for_model` it is to serve that model, and gains no tokens. Otherwise it gains the special ones that it lacks.
    """
    settings = read_tokenizer_settings(folder)
    source = _find_source(folder, settings, config, family, for_model)
    with errors_naming(source.file):
        if source.tokenizer_class:
            settings = source.tokenizer_class.tokens | settings
        if padding := (source.vocabulary.pipeline or {}).get("padding"):
            settings.setdefault("pad_token", padding["pad_token"])
        listed = listed_tokens(folder, settings, source.vocabulary.pipeline)
        family_class = family.tokenizer_class or classes.BERT

        if source.file.suffix == ".model" and not source.tokenizer_class:
            tokenizer = _own_sentencepiece(source.file, settings, listed)
            found = ModelTokenizer(tokenizer.with_template(family_class.template) if for_model else tokenizer)
        elif for_model:
            found = _model_tokenizer(_build(source, settings, listed), source, settings, family_class)
        else:
            found = ModelTokenizer(PipelineTokenizer(_build(source, settings, listed), stated_roles(settings)))
        if not for_model:
            return found
        return found._replace(tokenizer=_with_limits(found.tokenizer, source.vocabulary, settings))


def _find_source(
    folder: Path, settings: Settings, config: Settings, family: FamilyDefaults, for_model: bool
) -> _Source:
    """Finds the vocabulary, and the class of transformers that would read it. An unknown class is refused."""
    stated = settings.get("tokenizer_class") or config.get("tokenizer_class")
    name = str(stated).removesuffix("Fast")
    has_pipeline = (folder / "tokenizer.json").exists()
    is_generic = name in classes.GENERIC_CLASSES or (family.ignores_stated_class and has_pipeline)
    is_foreign = bool(stated) and not is_generic and name not in classes.CLASSES
    if is_foreign:  # Its tokenizer.json can still serve a new model.
        require(
            has_pipeline and not for_model and name not in classes.PYTHON_CLASSES,
            f"{folder}: the tokenizer_class {stated!r:.80} splits text in a way that lmjax does not follow."
            f" Supported: {', '.join(classes.CLASSES)} and PreTrainedTokenizerFast.",
        )
        is_generic = True
    else:
        check_tokenizer_settings(settings, folder / SETTINGS_FILE)

    tokenizer_class = None
    if not is_generic:
        tokenizer_class = classes.CLASSES.get(name) or family.tokenizer_class
    file = _find_file(folder, tokenizer_class)
    with errors_naming(file):
        vocabulary = read_vocabulary(file)
    if tokenizer_class and tokenizer_class.kind != vocabulary.kind:
        require(
            not stated,
            f"{folder}: the tokenizer_class {stated} cannot read the {vocabulary.kind} vocabulary in {file.name}."
            " With PreTrainedTokenizerFast in its place, a tokenizer.json is taken as it is.",
        )
        tokenizer_class = None
    return _Source(file, vocabulary, tokenizer_class, is_generic and has_pipeline)


def _find_file(folder: Path, tokenizer_class: TokenizerClass | None) -> Path:
    """Finds the vocabulary's file: tokenizer.json, else the class's own kind of file, else any other kind."""
    own = [pattern for pattern, kind in KINDS_OF_FILES.items() if tokenizer_class and kind == tokenizer_class.kind]
    for pattern in ["tokenizer.json", *own, *KINDS_OF_FILES]:
        files = sorted(folder.glob(pattern))
        require(len(files) < 2, f"{folder} holds several tokenizers ({', '.join(f.name for f in files)}): name one.")
        if files:
            return files[0]
    raise UserError(f"There is no tokenizer in {folder}: expected {EXPECTED_FILES}.")


def _build(source: _Source, settings: Settings, listed: dict[int, Settings]) -> tokenizers.Tokenizer:
    special = [*special_tokens(settings), *source.vocabulary.control_symbols]
    if source.tokenizer_class:
        pipeline = source.tokenizer_class.build(source.vocabulary, settings)
    else:
        pipeline = plain_pipeline(source.vocabulary, {} if source.is_generic else settings)
    if source.tokenizer_class is classes.T5:
        special += classes.t5_sentinels(settings)
    add_tokens(pipeline, listed, special)
    return pipeline


def _own_sentencepiece(file: Path, settings: Settings, listed: dict[int, Settings]) -> Tokenizer:
    """Reads a SentencePiece model with its own ids. If tokens must be added, it is converted to `tokenizers`."""
    tokenizer = load_sentencepiece(file, settings)
    special = special_tokens(settings)
    own_special = tokenizer.pieces(sorted(tokenizer.special_ids))
    has_listed = all(
        tokenizer.pieces([token_id]) == [token["content"]] and token_id in tokenizer.special_ids
        for token_id, token in listed.items()
    )
    prefix_space = settings.get("add_prefix_space", True)
    if has_listed and prefix_space and all(token_name(token) in own_special for token in special):
        return tokenizer
    pipeline = tokenizer.unigram_pipeline(prefix_space)
    add_tokens(pipeline, listed, [*special, *own_special])
    return PipelineTokenizer(pipeline, stated_roles(tokenizer.special_tokens_map()))


def _model_tokenizer(
    pipeline: tokenizers.Tokenizer, source: _Source, settings: Settings, family_class: TokenizerClass
) -> ModelTokenizer:
    """Gives the tokenizer the special tokens and the token types that its model gets in transformers."""
    conventions = source.tokenizer_class or family_class
    template = _template(pipeline, source, settings, conventions)
    roles = stated_roles(settings)
    opening = template.opening or settings.get(conventions.opening)
    if opening and (template.template.opening or "cls" not in roles):
        roles["cls"] = token_name(opening)
    if closing := template.closing or settings.get(conventions.closing):
        roles["sep"] = token_name(closing)
    tokenizer = PipelineTokenizer(pipeline, _fill_roles(roles, pipeline)).with_template(template.template)

    passes_token_types = None
    if "model_input_names" in settings:
        passes_token_types = "token_type_ids" in settings["model_input_names"]
    elif source.tokenizer_class:
        passes_token_types = source.tokenizer_class.passes_token_types
    elif source.is_generic:
        passes_token_types = False
    return ModelTokenizer(tokenizer, template.has_token_types, passes_token_types, template.fits_pairs)


def _template(
    pipeline: tokenizers.Tokenizer, source: _Source, settings: Settings, conventions: TokenizerClass
) -> PostProcessing:
    """Gives the special tokens around a text: those in the files where transformers reads them, else the class's."""
    content = source.vocabulary.pipeline
    if conventions.keeps_post_processor or not source.tokenizer_class:
        if content and (content.get("post_processor") or source.is_generic):
            return read_post_processing(_post_processor(content), pipeline)
        if not content and settings.keys() & {"add_bos_token", "add_eos_token"}:
            bos = _token_to_add(settings, "bos")
            eos = _token_to_add(settings, "eos")
            return read_post_processing(bos_eos_processor(bos, eos, pipeline), pipeline)
    return PostProcessing(conventions.template, None, None, conventions.has_token_types)


def _token_to_add(settings: Settings, role: str) -> str | None:
    """Gives the token for `bos` or `eos`, if `add_bos_token` or `add_eos_token` asks for it."""
    token = settings.get(f"{role}_token")
    if token and settings.get(f"add_{role}_token"):
        return token_name(token)
    return None


def _post_processor(content: Settings) -> Any:
    """Builds a tokenizer.json's post-processor alone, without the cost of loading its vocabulary."""
    model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    bare = {"model": model, "post_processor": content.get("post_processor")}
    return tokenizers.Tokenizer.from_str(json.dumps(bare)).post_processor


def _fill_roles(roles: dict[str, str], pipeline: tokenizers.Tokenizer) -> dict[str, str]:
    """Gives each role, such as `pad`, a token. One that has none borrows another's, as a new one has no embedding."""
    added = {token.content for token in pipeline.get_added_tokens_decoder().values()}
    if SENTINELS[0] in added:
        roles = {"mask": SENTINELS[0]} | roles
    names = special_names(added.__contains__, roles)
    spare = next((names[role] for role in ("sep", "pad", "unk") if names[role] in added), None)
    if spare is None:
        return roles
    return {role: name if name in added or role in roles else spare for role, name in names.items()}


def _with_limits(tokenizer: Tokenizer, vocabulary: Vocabulary, settings: Settings) -> Tokenizer:
    """Adds the settings that say where a text is truncated, and whether decoding cleans up spaces."""
    truncation = (vocabulary.pipeline or {}).get("truncation") or {}
    side = settings.get("truncation_side", truncation.get("direction", "right").lower())
    require(side in ("right", "left"), f"truncation_side cannot be {side!r:.80}")
    length: Any = settings.get("model_max_length", settings.get("max_len"))
    # A tokenizer without a limit states a huge one.
    is_limit = type(length) in (int, float) and 1 <= length <= limits.current().dimension
    cleans_up = bool(settings.get("clean_up_tokenization_spaces")) and vocabulary.kind != "BPE"
    return tokenizer.with_settings(
        truncation_side=side,
        model_max_length=int(length) if is_limit else None,
        generation=GenerationSettings(clean_up_tokenization_spaces=cleans_up),
    )
