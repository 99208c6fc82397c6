"""Finds the vocabulary file in a Hugging Face folder, and the tokenizer class of transformers that would read it."""

from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.tokenizers.single_files import report_errors_for
from lmjax.tokenizers.tokenizer import SETTINGS_FILE
from lmjax.tokenizers.tokenizer_classes import CLASSES, GENERIC_CLASSES, PYTHON_CLASSES, FamilyDefaults, TokenizerClass
from lmjax.tokenizers.tokenizer_settings import Settings, check_tokenizer_settings
from lmjax.tokenizers.vocabularies import EXPECTED_FILES, MODEL_TYPE_BY_FILE, Vocabulary, read_vocabulary


class VocabularySource(NamedTuple):
    """The file that holds a published tokenizer's vocabulary, and how it is to be used."""

    file: Path
    vocabulary: Vocabulary
    tokenizer_class: TokenizerClass | None
    """The class that builds the pipeline around the vocabulary, if any does."""
    is_generic: bool
    """Whether the files say that a tokenizer.json is to be taken as it is."""


def has_vocabulary(folder: Path) -> bool:
    """Returns whether a folder holds a tokenizer's vocabulary, in any of the formats."""
    return any(list(folder.glob(pattern)) for pattern in ["tokenizer.json", *MODEL_TYPE_BY_FILE])


def find_vocabulary(
    folder: Path, settings: Settings, config: Settings, family: FamilyDefaults, for_model: bool
) -> VocabularySource:
    """Reads the folder's vocabulary, and chooses its class. `settings` is its tokenizer_config.json.

    `for_model` says that the tokenizer is for the published model whose config.json is `config`. A class that lmjax
    does not know is then refused. For a model that is yet to be trained, the folder's tokenizer.json serves instead.
    """
    stated_class = settings.get("tokenizer_class") or config.get("tokenizer_class")
    class_name = str(stated_class).removesuffix("Fast")
    has_tokenizer_json = (folder / "tokenizer.json").exists()
    is_generic = class_name in GENERIC_CLASSES or (family.ignores_stated_class and has_tokenizer_json)
    is_unknown_class = bool(stated_class) and not is_generic and class_name not in CLASSES
    if is_unknown_class:
        require(
            has_tokenizer_json and not for_model and class_name not in PYTHON_CLASSES,
            f"{folder}: the tokenizer_class {stated_class!r:.80} splits text in a way that lmjax does not follow."
            f" Supported: {', '.join(CLASSES)} and PreTrainedTokenizerFast.",
        )
        is_generic = True
    else:
        check_tokenizer_settings(settings, folder / SETTINGS_FILE)

    tokenizer_class = None
    if not is_generic:
        tokenizer_class = CLASSES.get(class_name) or family.tokenizer_class
    file = _find_file(folder, tokenizer_class)
    with report_errors_for(file):
        vocabulary = read_vocabulary(file)
    if tokenizer_class and tokenizer_class.model_type != vocabulary.model_type:
        require(
            not stated_class,
            f"{folder}: the tokenizer_class {stated_class} cannot read the {vocabulary.model_type} vocabulary in"
            f" {file.name}. With PreTrainedTokenizerFast in its place, a tokenizer.json is taken as it is.",
        )
        tokenizer_class = None
    return VocabularySource(file, vocabulary, tokenizer_class, is_generic=is_generic and has_tokenizer_json)


def _find_file(folder: Path, tokenizer_class: TokenizerClass | None) -> Path:
    """Returns the vocabulary's file: tokenizer.json, or else the one that the class reads, or else any other."""
    preferred = ["tokenizer.json"]
    if tokenizer_class:
        preferred += [name for name, each in MODEL_TYPE_BY_FILE.items() if each == tokenizer_class.model_type]
    for pattern in [*preferred, *MODEL_TYPE_BY_FILE]:
        files = sorted(folder.glob(pattern))
        if len(files) > 1:
            names = ", ".join(file.name for file in files)
            raise UserError(f"{folder} holds several tokenizers ({names}): name one.")
        if files:
            return files[0]
    raise UserError(f"There is no tokenizer in {folder}: expected {EXPECTED_FILES}.")
