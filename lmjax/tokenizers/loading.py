"""Reads a tokenizer from a folder that lmjax saved, from a published folder, or from a single file."""

from pathlib import Path

from lmjax.common.errors import require
from lmjax.io.model_files import referenced_path
from lmjax.tokenizers.generation_settings import GenerationSettings
from lmjax.tokenizers.published import ModelTokenizer, load_published
from lmjax.tokenizers.single_files import errors_naming, load_file
from lmjax.tokenizers.tokenizer import SETTINGS_FILE, Template, Tokenizer
from lmjax.tokenizers.tokenizer_classes import NO_FAMILY, FamilyDefaults
from lmjax.tokenizers.tokenizer_settings import Settings, read_optional


def load_tokenizer(path: Path, lowercase: bool | None = None, family: FamilyDefaults = NO_FAMILY) -> Tokenizer:
    """Reads a saved or Hugging Face folder, or one of its files without the settings beside it.

    `lowercase` matters only for a vocab.txt given as a file; None infers it from the entries.
    `family` matters only for a Hugging Face folder.
    """
    require(path.exists(), f"There is no tokenizer at {path}: no such file or folder.")
    if not path.is_dir():
        with errors_naming(path):
            return load_file(path, {"do_lower_case": lowercase} if path.suffix == ".txt" else {})
    if saved := _load_saved(path):
        return saved
    return load_published(path, read_optional(path / "config.json"), family, for_model=False).tokenizer


def load_model_tokenizer(folder: Path, config: Settings, family: FamilyDefaults) -> ModelTokenizer:
    """Reads a Hugging Face model's tokenizer, given the content of its config.json.

    No token is added to it, and it puts the same special tokens around a text as transformers does.
    """
    if saved := _load_saved(folder):
        return ModelTokenizer(saved)
    return load_published(folder, config, family, for_model=True)


def _load_saved(folder: Path) -> Tokenizer | None:
    """Reads a tokenizer that lmjax saved, or gives None if the folder holds none."""
    settings = read_optional(folder / SETTINGS_FILE)
    if "lmjax_file" not in settings:
        return None
    file = referenced_path(folder / SETTINGS_FILE, settings["lmjax_file"])
    with errors_naming(file):
        framing = Template(*settings.get("frame", ()))
        require(all(count in (0, 1, 2) for count in framing), "its frame of special tokens is not supported")
        length = settings.get("model_max_length")
        require(length is None or (type(length) is int and length > 0), f"model_max_length cannot be {length!r:.80}")
        return load_file(file, settings).with_settings(
            template=framing,
            has_case_feature=settings.get("marks_case") is True,
            truncation_side="left" if settings.get("truncation_side") == "left" else "right",
            model_max_length=length,
            generation=GenerationSettings.from_json(settings.get("generation", {})),
        )
