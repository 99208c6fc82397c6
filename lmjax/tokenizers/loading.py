"""Reads a tokenizer from a folder that lmjax saved, from a Hugging Face folder, or from a single file."""

from pathlib import Path
from typing import Literal

from lmjax.common.errors import require
from lmjax.config.generation_settings import GenerationSettings
from lmjax.config.validation import has_type
from lmjax.io.model_files import referenced_path
from lmjax.tokenizers.published import ModelTokenizer, load_for_new_model, load_for_published_model
from lmjax.tokenizers.single_files import load_file, report_errors_for
from lmjax.tokenizers.special_tokens import Template
from lmjax.tokenizers.tokenizer import SETTINGS_FILE, Tokenizer
from lmjax.tokenizers.tokenizer_classes import NO_FAMILY, FamilyDefaults
from lmjax.tokenizers.tokenizer_settings import Settings, read_optional_json


def load_tokenizer(path: Path, lowercase: bool | None = None, family: FamilyDefaults = NO_FAMILY) -> Tokenizer:
    """Reads a saved or Hugging Face folder, or one of its files without the settings beside it.

    `lowercase` matters only for a vocab.txt given as a file; None infers it from the entries.
    `family` says how transformers chooses this kind of model's tokenizer. It matters only for a Hugging Face folder.
    """
    require(path.exists(), f"There is no tokenizer at {path}: no such file or folder.")
    if path.is_dir():
        return _load_saved(path) or load_for_new_model(path, read_optional_json(path / "config.json"), family)
    settings: Settings = {}
    if path.suffix == ".txt":
        settings["do_lower_case"] = lowercase
    with report_errors_for(path):
        return load_file(path, settings)


def load_model_tokenizer(folder: Path, config: Settings, family: FamilyDefaults) -> ModelTokenizer:
    """Reads a Hugging Face model's tokenizer, given the content of its config.json.

    No token is added to it, and it puts the same special tokens around a text as transformers does.
    """
    saved = _load_saved(folder)
    if saved:
        return ModelTokenizer(saved)
    return load_for_published_model(folder, config, family)


def _load_saved(folder: Path) -> Tokenizer | None:
    """Reads a tokenizer that `Tokenizer.save` wrote, or returns None if the folder holds none."""
    settings = read_optional_json(folder / SETTINGS_FILE)
    if "lmjax_file" not in settings:
        return None
    file = referenced_path(folder / SETTINGS_FILE, settings["lmjax_file"])
    with report_errors_for(file):
        # "frame" holds the numbers of special tokens before a text, between a pair's texts, and at the end.
        template = Template(*settings.get("frame", ()))
        is_supported = has_type(list(template), list[Literal[0, 1, 2]])
        require(is_supported, 'its "frame" of special tokens is not supported')
        max_length = settings.get("model_max_length")
        if max_length is not None:
            require(has_type(max_length, int) and max_length > 0, f"model_max_length cannot be {max_length!r:.80}")
        return load_file(file, settings).with_settings(
            template=template,
            has_case_feature=settings.get("marks_case") is True,
            truncation_side="left" if settings.get("truncation_side") == "left" else "right",
            model_max_length=max_length,
            generation=GenerationSettings.from_json(settings.get("generation", {})),
        )
