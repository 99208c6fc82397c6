"""Fetching a model's files from the Hugging Face hub."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from lmjax.cache import cache_folder, digest
from lmjax.errors import UserError, require
from lmjax.interop.sentence_transformers import FILES as SENTENCE_FILES
from lmjax.storage import write_text

logger = logging.getLogger(__name__)

_SETTINGS = ["config.json", "tokenizer*", "special_tokens_map.json", "added_tokens.json", *SENTENCE_FILES]
_VOCABULARIES = ["vocab.txt", "vocab.json", "merges.txt", "*.model"]
_WEIGHTS = ["model*.safetensors"]
_FILE = re.compile(r"\.(txt|vec|bin|glove|gz|bz2|xz)$")
_TIMEOUT_SECONDS = 8


def locate(name: str, flag: str, weights: bool = True) -> Path:
    """A local path as it is; for a hub name, its folder in the hub's cache, downloaded if need be."""
    require(name, f"{flag} is missing. Give a workdir, a model's folder or a hub name.")
    path = Path(name).expanduser() if name.startswith("~/") else Path(name)
    if path.exists():
        return path
    absent = f"{flag}={name}: there is no such file or folder"
    require(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name) and not _FILE.search(name), f"{absent}.")

    import huggingface_hub as hub

    patterns = _SETTINGS + _VOCABULARIES + (_WEIGHTS if weights else [])

    def receipt(folder: Path) -> Path:
        """Another library may have filled the hub's cache, with fewer files than are read here."""
        return cache_folder() / "hub" / digest([str(folder), patterns])

    cached = None
    with suppress(OSError, ValueError):
        folder = Path(hub.snapshot_download(name, allow_patterns=[], local_files_only=True))
        needed = [["tokenizer.json", *_VOCABULARIES], *([["config.json"], _WEIGHTS] if weights else [])]
        if all(any(any(folder.glob(pattern)) for pattern in choices) for choices in needed):
            if not weights or receipt(folder).exists():
                return folder
            cached = folder
    # A mistyped workdir is not sent to the hub.
    require(cached or "/" not in name or not path.parent.is_dir(), f"{absent} in {path.parent}.")
    try:
        hub.HfApi().model_info(name, timeout=_TIMEOUT_SECONDS)
        if not cached:
            logger.info(f"Downloading {name} from the Hugging Face hub.")
        folder = download(name, patterns)
    except Exception as error:  # the hub's client and its HTTP library share no base class
        if cached:
            return cached
        reason = str(error).strip().split("\n")[0][:300]
        raise UserError(f"{absent}, and the Hugging Face hub did not give a model of that name ({reason}).") from None
    with suppress(OSError):
        write_text(receipt(folder), [name], shared=True)
    return folder


def download(name: str, patterns: Sequence[str]) -> Path:
    """The folder of a model's matching files, all of one commit. A pattern's `*` stops at a slash.

    They are fetched one by one, since `snapshot_download` lists a commit by its hash, which some mirrors cannot.
    """
    import huggingface_hub as hub

    folder = None
    for file in hub.list_repo_files(name):
        if any(fnmatchcase(file, pattern) and file.count("/") == pattern.count("/") for pattern in patterns):
            path = Path(hub.hf_hub_download(name, file, revision=folder.name if folder else None))
            folder = path.parents[file.count("/")]
    if folder is None:
        raise FileNotFoundError("it has none of a model's or a tokenizer's files")
    return folder
