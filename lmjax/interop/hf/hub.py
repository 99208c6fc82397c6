"""Turning a model's name into a local folder, by downloading its files from the Hugging Face hub if need be."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from lmjax.common.errors import UserError, require
from lmjax.interop.hf import hub_cache, hub_files
from lmjax.interop.hf.hub_conversion import find_conversion
from lmjax.interop.hf.hub_files import HubName

logger = logging.getLogger(__name__)

_HUB_NAME = re.compile(
    r"(?P<repo>(\w[\w.-]*/)?\w[\w.-]*)(?P<subfolder>(/\w[\w.-]*)*)(@(?P<revision>\w[\w.-]*(/\w[\w.-]*)*))?"
)
_VECTOR_FILE_SUFFIX = re.compile(r"\.(txt|vec|bin|glove|gz|bz2|xz)$")
_TIMEOUT_SECONDS = 8


def hub_repository(name: str) -> str | None:
    """Returns the repository of a model that was loaded from the hub by this name, and None for any other name."""
    match = _HUB_NAME.fullmatch(name)
    if not match or Path(name).exists():
        return None
    model = HubName(match["repo"], match["subfolder"].lstrip("/"), match["revision"])
    if not _cached_snapshot(model):  # A local folder that has been removed may have a name of the same form.
        return None
    return model.repo


def locate_model(name: str, field: str, weights: bool = True) -> Path:
    """Returns a local path as it is, and for a hub name the model's folder in the hub's cache.

    `field` is the setting that holds the name, for error messages. With `weights=False`, only the small files are
    downloaded.
    """
    require(name, f"`{field}` is missing. Give a workdir, a model's folder or a hub name.")
    path = Path(name)
    if name.startswith("~/"):
        path = path.expanduser()
    if path.exists():
        return path
    setting = f"`{field}={name}`"
    not_found = f"{setting}: there is no such file or folder"
    match = _HUB_NAME.fullmatch(name)
    if not match or _VECTOR_FILE_SUFFIX.search(name):
        raise UserError(f"{not_found}.")
    model = HubName(match["repo"], match["subfolder"].lstrip("/"), match["revision"])

    snapshot = _cached_snapshot(model)
    if snapshot and hub_cache.missing_files(snapshot, model, weights) == []:
        return snapshot / model.subfolder
    is_mistyped_workdir = "/" in model.repo and Path(path.parts[0]).is_dir()
    require(snapshot or not is_mistyped_workdir, f"{not_found} in {path.parent}.")
    try:
        return _download_model(model, weights) / model.subfolder
    except UserError as error:
        raise UserError(f"{setting}: {error}") from None
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        reason = _explain_failure(error, model)
    snapshot = _cached_snapshot(model)
    if snapshot is None:
        raise UserError(f"{not_found}, and the Hugging Face hub did not give a model of that name ({reason}).")
    failure = f"{setting}: the Hugging Face hub did not give it ({reason})"
    return hub_cache.offline_folder(snapshot, model, weights, failure)


def download(repo: str, patterns: Sequence[str]) -> Path:
    """Downloads the matching files, all of one commit, and returns their folder. A pattern's * stops at a slash."""
    from huggingface_hub import list_repo_files

    return _download_files(HubName(repo), hub_files.filter_files(list_repo_files(repo), patterns))


def _cached_snapshot(model: HubName) -> Path | None:
    """Returns the cache's folder for the model's revision, or for the conversion that stands in for it."""
    snapshot = hub_cache.cached_snapshot(model)
    if snapshot is None:
        return None
    return hub_cache.recorded_conversion(snapshot, model) or snapshot


def _download_model(model: HubName, weights: bool) -> Path:
    """Downloads the settings and the tokenizer first, so that no weights are fetched for an unsupported model.

    For a model whose weights are pickled, it returns the snapshot of the hub's conversion to safetensors.
    """
    from huggingface_hub import HfApi

    api = HfApi()
    api.model_info(model.repo, revision=model.revision, timeout=_TIMEOUT_SECONDS)  # Listing files has no time limit.
    files = api.list_repo_files(model.repo, revision=model.revision)
    snapshot = _download_small_files(model, files)
    if not weights:
        return snapshot
    folder = snapshot / model.subfolder
    is_onnx_export = model.weight_patterns(files) == hub_files.ONNX_EXPORT
    if not (is_onnx_export or hub_files.is_static_embedder(folder)):
        _check_small_files(folder / hub_files.transformer_folder(folder))
    if not model.pickled_folders(files, hub_files.weight_folders(folder)):
        _download_weights(model, files, snapshot)
        return snapshot

    conversion = find_conversion(model, snapshot.name, files, hub_files.weight_folders(folder))
    logger.info(f"{model.repo} has pickled weights, so the hub's conversion in {conversion.pull_request} is read.")
    converted = _download_small_files(model._replace(revision=conversion.commit), conversion.files)
    _download_weights(model, conversion.files, converted)
    hub_cache.record_conversion(snapshot, model, converted)
    return converted


def _download_small_files(model: HubName, files: list[str]) -> Path:
    """Downloads all of a model but its weights, given the revision's list of files, and returns its snapshot."""
    snapshot = _download_files(model, model.select(files, [""], hub_files.SMALL_FILES))
    hub_cache.record_file_list(snapshot, files)

    subfolders = hub_files.model_folders(snapshot / model.subfolder)
    pinned = model._replace(revision=snapshot.name)
    for file in model.select(files, subfolders, hub_files.SMALL_FILES):
        _download_files(pinned, [file])
    return snapshot


def _download_weights(model: HubName, files: list[str], snapshot: Path) -> None:
    """Adds the weights to a snapshot that has the model's other files."""
    folder = snapshot / model.subfolder
    encoder = hub_files.transformer_folder(folder)
    patterns = model.weight_patterns(files)
    require(model.select(files, [encoder], patterns), "it has no model.safetensors, nor PyTorch's weights.")
    pinned = model._replace(revision=snapshot.name)
    for file in model.select(files, hub_files.model_folders(folder), patterns):
        if not (snapshot / file).exists():
            logger.info(f"Downloading {file} of {model.repo} from the Hugging Face hub.")
            _download_files(pinned, [file])


def _download_files(model: HubName, files: Sequence[str]) -> Path:
    """Downloads files of one commit, and returns the cache's folder for that commit.

    They are fetched one by one, since `snapshot_download` lists a commit by its hash, which some mirrors cannot do.
    """
    from huggingface_hub import hf_hub_download

    if not files:
        raise FileNotFoundError("it has none of a model's or a tokenizer's files")
    revision = model.revision
    for file in files:
        path = Path(hf_hub_download(model.repo, file, revision=revision))
        snapshot = path.parents[file.count("/")]
        revision = snapshot.name
    return snapshot


def _check_small_files(folder: Path) -> None:
    """Refuses a model whose config or tokenizer lmjax cannot follow."""
    configs = [folder / name for name in hub_files.CONFIGS]
    require(any(path.exists() for path in configs), "it has no config.json, so it is no transformer.")
    if any(isinstance(hub_files.json_or_none(path), dict) for path in configs):
        from lmjax.interop.hf.reading import check_small_files  # That module imports this one, indirectly.

        check_small_files(folder)


def _explain_failure(error: Exception, model: HubName) -> str:
    """Says in a few words why the hub did not give the model."""
    from huggingface_hub import errors

    log_in = "log in with `hf auth login`, or set HF_TOKEN"
    if isinstance(error, errors.GatedRepoError):
        return f"it is gated: accept its terms on its page on the hub, and then {log_in}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"it does not exist, or it is private and you must {log_in}"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no revision {model.revision}"
    return str(error).strip().split("\n")[0][:300]
