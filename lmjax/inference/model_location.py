"""Finding a model's files from what the user names: a workdir, a checkpoint, a folder, a bucket or a hub name."""

import re
from collections.abc import Collection
from pathlib import Path

from lmjax.common.errors import UserError, require
from lmjax.inference.checkpoint_progress import PROGRESS_FILE
from lmjax.inference.saved_model import DESCRIPTION_FILE
from lmjax.interop.hf.hub import locate_model
from lmjax.io import buckets
from lmjax.io.workdir_names import CHECKPOINTS, MODEL, RUN


def local_model_path(name: str, field: str, weights: bool = True) -> Path:
    """Returns the local file or folder for a name, which is downloaded if it is in a bucket or on the hub.

    `field` is the setting that holds the name, for error messages. With `weights=False`, the hub's weights are skipped.
    """
    if buckets.is_remote(name):
        return _fetch_from_bucket(name, field)
    return locate_model(name, field, weights)


def find_description_folder(path: Path) -> Path | None:
    """Returns the folder with the lmjax.json of a saved model, a workdir or a checkpoint. Other paths have none."""
    candidates = [path, path / MODEL, path / CHECKPOINTS]
    if (path / "params").is_dir():  # The checkpoints of a run share one description, which lies above them.
        candidates.append(path.resolve().parent)
    for folder in candidates:
        if (folder / DESCRIPTION_FILE).exists():
            return folder
    return None


def find_weights_folder(path: Path, description_folder: Path) -> Path:
    """Returns the params/ of the named checkpoint, or else of the finished model, or else of the newest checkpoint."""
    # Orbax names a checkpoint by its plain step only once it is complete.
    checkpoints = [folder for folder in description_folder.iterdir() if folder.name.isdecimal()]
    checkpoints.sort(key=lambda folder: int(folder.name), reverse=True)
    for folder in [path, description_folder, *checkpoints]:
        if (folder / "params").is_dir():
            return folder / "params"
    raise UserError(f"{path} holds no weights: neither a finished model nor a checkpoint.")


def _fetch_from_bucket(url: str, field: str) -> Path:
    """Returns a local copy of a bucket's file or folder. Of a workdir, it copies only the weights that would load."""
    url = url.rstrip("/")
    root = url
    step = None
    if checkpoint := re.fullmatch(rf"(.*)/{CHECKPOINTS}/(\d+)", url):
        root, step = checkpoint.groups()
    blobs = {blob.relative_to(root): blob for blob in buckets.list_blobs(root)}
    require(blobs, f"`{field}={url}`: there is no such object or folder.")
    pattern = _pattern_of_needed_files(blobs, step)
    return buckets.fetch(root, [blob for name, blob in blobs.items() if re.fullmatch(pattern, name)])


def _pattern_of_needed_files(names: Collection[str], step: str | None) -> str:
    """Returns a regular expression for a workdir's final model or one checkpoint. Other folders are needed whole."""
    if f"{MODEL}/{DESCRIPTION_FILE}" in names and not step:
        return f"{MODEL}/.*"
    if f"{CHECKPOINTS}/{DESCRIPTION_FILE}" not in names:
        return ".*"
    step = step or _newest_complete_step(names)
    return rf"{RUN}|{CHECKPOINTS}/([^/]*|{step}/params/.*|{step}/{PROGRESS_FILE})"


def _newest_complete_step(names: Collection[str]) -> str | None:
    matches = (re.fullmatch(rf"{CHECKPOINTS}/(\d+)/commit_success.txt", name) for name in names)
    return max((match[1] for match in matches if match), key=int, default=None)
