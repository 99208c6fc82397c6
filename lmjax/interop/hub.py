"""Fetching a model's files from the Hugging Face hub."""

import logging
import re
from contextlib import suppress
from pathlib import Path

from lmjax.errors import UserError, require

logger = logging.getLogger(__name__)

_SETTINGS = ["config.json", "tokenizer*", "special_tokens_map.json", "added_tokens.json"]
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

    def snapshot(local: bool) -> Path:
        patterns = _SETTINGS + _VOCABULARIES + (_WEIGHTS if weights else [])
        return Path(hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*", local_files_only=local))

    with suppress(OSError, ValueError):
        folder = snapshot(local=True)
        needed = [["tokenizer.json", *_VOCABULARIES], *([["config.json"], ["model.safetensors"]] if weights else [])]
        if all(any(any(folder.glob(pattern)) for pattern in choices) for choices in needed):
            return folder
    # A mistyped workdir is not sent to the hub.
    require("/" not in name or not path.parent.is_dir(), f"{absent} in {path.parent}.")
    try:
        hub.HfApi().model_info(name, timeout=_TIMEOUT_SECONDS)
        logger.info(f"Downloading {name} from the Hugging Face hub.")
        return snapshot(local=False)
    except Exception as error:  # the hub's client and its HTTP library share no base class
        reason = str(error).strip().split("\n")[0][:120]
        raise UserError(f"{absent}, and the Hugging Face hub did not give a model of that name ({reason}).") from None
