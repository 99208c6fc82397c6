"""Which of a hub repository's files make up a model."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from lmjax.common.errors import UserError
from lmjax.interop.hf.model_card import CARD_FILE
from lmjax.io.model_files import load_json, read_small_file, stays_in_folder

CONFIGS = ["config.json", "adapter_config.json"]
VOCABULARIES = ["tokenizer.json", "vocab.txt", "vocab.json", "merges.txt", "*.model"]
SENTENCE_SETTINGS = ["modules.json", "sentence_*_config.json", "config_sentence_transformers.json"]
_TOKENIZER_SETTINGS = ["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"]
SMALL_FILES = [*CONFIGS, "generation_config.json", CARD_FILE, *_TOKENIZER_SETTINGS, *VOCABULARIES, *SENTENCE_SETTINGS]
WEIGHTS = ["model.safetensors", "model-*.safetensors", "adapter_model.safetensors"]
ONNX_EXPORT = ["packed.onnx", "model.onnx_data", "lmjax.json", "lmjax_*", "words.json"]
"""What lmjax reads of one of its ONNX exports, beside the small files. Only such an export has the first."""
PICKLED_WEIGHTS = ["pytorch_model.bin", "pytorch_model-*.bin", "adapter_model.bin"]
MODULE_FOLDER = "[0-9]*_*"
"""The pattern of the folders of sentence-transformers' modules, such as 1_Pooling."""


class HubName(NamedTuple):
    """The parts of the name owner/name/subfolder@revision."""

    repo: str
    subfolder: str = ""
    revision: str | None = None

    def select(self, files: Iterable[str], folders: Sequence[str], names: Sequence[str]) -> list[str]:
        """Returns the repository's files that match one of `names`, in one of `folders` under the subfolder."""
        patterns = [join_path(self.subfolder, folder, name) for folder in folders for name in names]
        return filter_files(files, patterns)

    def weight_patterns(self, files: Sequence[str]) -> list[str]:
        """Returns the names of the files that hold the repository's weights."""
        if self.select(files, [""], ONNX_EXPORT[:1]):
            return ONNX_EXPORT
        return WEIGHTS

    def pickled_folders(self, files: Sequence[str], folders: Sequence[str]) -> list[str]:
        """Returns those of `folders` that have their weights only as a pickle, by their paths in the repository."""
        pickled = {PurePosixPath(file).parent for file in self.select(files, folders, PICKLED_WEIGHTS)}
        readable = {PurePosixPath(file).parent for file in self.select(files, folders, WEIGHTS)}
        return sorted(map(str, pickled - readable))


def filter_files(files: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Returns the files that match any of the patterns. A pattern's * stops at a slash."""

    def matches(file: str, pattern: str) -> bool:
        return fnmatchcase(file, pattern) and file.count("/") == pattern.count("/")

    return [file for file in files if any(matches(file, pattern) for pattern in patterns)]


def holds_any(folder: Path, patterns: Sequence[str]) -> bool:
    """Returns whether a local folder has a file that matches one of the patterns."""
    return any(any(folder.glob(pattern)) for pattern in patterns)


def join_path(*parts: str) -> str:
    """Joins the parts of a path in a repository. Empty parts are left out."""
    return str(PurePosixPath(*parts))


def listed_modules(folder: Path) -> list[tuple[str, str]]:
    """Returns the class name and the folder of each module in a sentence-transformers model's modules.json.

    A faulty entry is skipped here, and reported when the model is loaded.
    """
    entries = json_or_none(folder / "modules.json")
    if not isinstance(entries, list):
        return []
    modules = []
    for entry in entries:
        if not isinstance(entry, dict):
            continue
        class_name = str(entry.get("type")).rpartition(".")[2]
        path = str(entry.get("path") or "")
        if stays_in_folder(path) and path.isprintable():
            modules.append((class_name, path))
    return modules


def model_folders(folder: Path) -> list[str]:
    """Returns patterns for all the folders in which the model has files, relative to its own."""
    return ["", MODULE_FOLDER, *(path for _, path in listed_modules(folder))]


def weight_folders(folder: Path) -> list[str]:
    """Returns the folders whose weights are read, if they have any: the listed modules', or else the model's own."""
    return [path for _, path in listed_modules(folder)] or [""]


def is_static_embedder(folder: Path) -> bool:
    """Returns whether the folder is model2vec's, or sentence-transformers' with a StaticEmbedding as its encoder."""
    if modules := listed_modules(folder):
        class_name, _ = modules[0]
        return class_name == "StaticEmbedding"
    config = json_or_none(folder / "config.json")
    return isinstance(config, dict) and config.get("model_type") == "model2vec"


def transformer_folder(folder: Path) -> str:
    """Returns the folder of the encoder's files, relative to the model's."""
    for class_name, path in listed_modules(folder):
        if class_name.endswith(("Transformer", "StaticEmbedding")):
            return path
    return ""


def json_or_none(path: Path) -> Any:
    """Reads a JSON file, or returns None if it cannot. A damaged file is reported when the model is loaded."""
    with suppress(UserError):
        return load_json(read_small_file(path), path)
    return None
