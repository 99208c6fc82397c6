"""modules.json, which lists a sentence-transformers model's modules in the order in which they run."""

import json
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import require
from lmjax.interop.strict_settings import StrictSettings
from lmjax.io import limits
from lmjax.io.model_files import load_json, read_small_file, referenced_path
from lmjax.io.storage import write_text

MODULES_FILE = "modules.json"
STATIC_EMBEDDING = "StaticEmbedding"
"""The module that averages a table's vectors. It stands in place of both a Transformer and its Pooling."""

_AFTER_POOLING = ("Dense", "LayerNorm", "Normalize")
_SUPPORTED = ("Transformer", "Pooling", STATIC_EMBEDDING, *_AFTER_POOLING, "Dropout")


class ListedModule(NamedTuple):
    """An entry of modules.json."""

    class_name: str
    folder: str

    def config_path(self, listing: Path) -> Path:
        """Returns the path of the module's config.json, given that of modules.json."""
        return referenced_path(listing, str(Path(self.folder, "config.json")))


def encoder_folder(folder: Path) -> Path:
    """Returns the folder of the encoder, which early versions of sentence-transformers put in a subfolder."""
    listing = folder / MODULES_FILE
    if not listing.exists():
        return folder
    return read_listing(listing)[0].config_path(listing).parent


def read_listing(path: Path) -> list[ListedModule]:
    """Returns the modules that act in inference: a Transformer alone, or those that pool and those after them."""
    entries = load_json(read_small_file(path), path)
    require(isinstance(entries, list) and entries, f"{path} is no list of modules.")
    limits.check("layers", len(entries), path, "the number of modules")
    modules = [_read_entry(entry, path) for entry in entries]
    modules = [module for module in modules if module.class_name != "Dropout"]
    classes = [module.class_name for module in modules]
    start = classes[:1] if STATIC_EMBEDDING in classes else classes[:2]
    starts_well = start in (["Transformer", "Pooling"], [STATIC_EMBEDDING]) or classes == ["Transformer"]
    require(
        starts_well and all(name in _AFTER_POOLING for name in classes[len(start) :]),
        f"{path} lists {', '.join(classes)}, an order that is not supported."
        f" It must start with one Transformer and one Pooling, or with one {STATIC_EMBEDDING}.",
    )
    return modules


def write_listing(folder: Path, modules: list[ListedModule]) -> None:
    """Writes modules.json."""
    entries = []
    for index, module in enumerate(modules):
        class_path = f"sentence_transformers.models.{module.class_name}"
        entries.append({"idx": index, "name": str(index), "path": module.folder, "type": class_path})
    write_text(folder / MODULES_FILE, [json.dumps(entries, indent=2), "\n"])


def _read_entry(entry: object, path: Path) -> ListedModule:
    settings = StrictSettings(entry, path)
    settings.ignore("idx", "name", "kwargs")  # The last names arguments that a caller may pass to the module.
    class_path = settings.take("type", str, "")
    folder = settings.take("path", str, "")
    settings.refuse_others()
    class_name = class_path.rpartition(".")[2]
    require(
        class_path.startswith("sentence_transformers.") and class_name in _SUPPORTED,
        f"{path} lists the module {class_path!r:.120}, which is not supported. Supported: {', '.join(_SUPPORTED)}."
        f" To use the encoder alone, give a copy of the folder without {MODULES_FILE}.",
    )
    return ListedModule(class_name, folder)
