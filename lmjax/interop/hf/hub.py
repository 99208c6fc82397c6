"""Fetching a model's files from the Hugging Face hub, and finding them again in its cache."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from lmjax.common.errors import UserError, require
from lmjax.interop.hf.model_card import CARD_FILE
from lmjax.io.model_files import load_json, read_json, read_small_file, stays_in_folder
from lmjax.io.storage import write_text

logger = logging.getLogger(__name__)

_CONFIGS = ["config.json", "adapter_config.json"]
_VOCABULARIES = ["tokenizer.json", "vocab.txt", "vocab.json", "merges.txt", "*.model"]
_SENTENCE_SETTINGS = ["modules.json", "sentence_*_config.json", "config_sentence_transformers.json"]
_TOKENIZER_SETTINGS = ["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"]
_OTHER_FILES = ["generation_config.json", CARD_FILE]
_SMALL_FILES = [*_CONFIGS, *_OTHER_FILES, *_TOKENIZER_SETTINGS, *_VOCABULARIES, *_SENTENCE_SETTINGS]
_WEIGHTS = ["model.safetensors", "model-*.safetensors", "adapter_model.safetensors"]
_MODULE_FOLDER = "[0-9]*_*"  # how sentence-transformers names them, as in 1_Pooling

_NAME = re.compile(
    r"(?P<repo>(\w[\w.-]*/)?\w[\w.-]*)(?P<subfolder>(/\w[\w.-]*)*)(@(?P<revision>\w[\w.-]*(/\w[\w.-]*)*))?"
)
_LOCAL_FILE = re.compile(r"\.(txt|vec|bin|glove|gz|bz2|xz)$")
_TIMEOUT_SECONDS = 8


class HubName(NamedTuple):
    """The parts of `owner/name/subfolder@revision`."""

    repo: str
    subfolder: str = ""
    revision: str | None = None


def locate_model(name: str, flag: str, weights: bool = True) -> Path:
    """Gives a local path as it is, and for a hub name the model's folder in the hub's cache, downloaded if need be."""
    require(name, f"{flag} is missing. Give a workdir, a model's folder or a hub name.")
    path = Path(name).expanduser() if name.startswith("~/") else Path(name)
    if path.exists():
        return path
    absent = f"{flag}={name}: there is no such file or folder"
    match = _NAME.fullmatch(name)
    if not match or _LOCAL_FILE.search(name):
        raise UserError(f"{absent}.")
    model = HubName(match["repo"], match["subfolder"].lstrip("/"), match["revision"])

    snapshot = _cached_snapshot(model)
    if snapshot and _missing_files(snapshot, model, weights) == []:
        return snapshot / model.subfolder
    is_mistyped_workdir = "/" in model.repo and Path(path.parts[0]).is_dir()
    require(snapshot or not is_mistyped_workdir, f"{absent} in {path.parent}.")
    try:
        return _download_model(model, weights) / model.subfolder
    except UserError as error:
        raise UserError(f"{flag}={name}: {error}") from None
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        reason = _explain(error, model)
    snapshot = _cached_snapshot(model)
    if snapshot is None:
        raise UserError(f"{absent}, and the Hugging Face hub did not give a model of that name ({reason}).")
    return _use_offline(snapshot, model, weights, f"{flag}={name}: the Hugging Face hub did not give it ({reason})")


def download(name: str, patterns: Sequence[str]) -> Path:
    """Downloads the matching files, all of one commit, and gives their folder. A pattern's `*` stops at a slash."""
    import huggingface_hub as hub

    return _download_files(HubName(name), _matching(hub.list_repo_files(name), patterns))


def _download_model(model: HubName, weights: bool) -> Path:
    """Downloads the settings and the tokenizer first, so that a model that cannot load costs no weights."""
    import huggingface_hub as hub

    api = hub.HfApi()
    api.model_info(model.repo, revision=model.revision, timeout=_TIMEOUT_SECONDS)  # Listing files has no time limit.
    files = api.list_repo_files(model.repo, revision=model.revision)
    snapshot = _download_files(model, _matching(files, _patterns(model, [""], _SMALL_FILES)))
    with suppress(OSError):  # The cache may be read-only.
        write_text(_listing_path(snapshot), [json.dumps({"files": files})], shared=True)

    folders = _folder_patterns(snapshot / model.subfolder)
    pinned = model._replace(revision=snapshot.name)
    for file in _matching(files, _patterns(model, folders, _SMALL_FILES)):
        _download_files(pinned, [file])
    if weights:
        encoder = _transformer_folder(snapshot / model.subfolder)
        _check_settings(snapshot / model.subfolder / encoder)
        require(
            _matching(files, _patterns(model, [encoder], _WEIGHTS)),
            "it has no model.safetensors, and pickled weights are not read. If a pull request on the hub converts them,"
            f" name it, as in {model.repo}@refs/pr/1.",
        )
        for file in _matching(files, _patterns(model, folders, _WEIGHTS)):
            if not (snapshot / file).exists():
                logger.info(f"Downloading {file} of {model.repo} from the Hugging Face hub.")
                _download_files(pinned, [file])
    return snapshot


def _download_files(model: HubName, files: Sequence[str]) -> Path:
    """Fetches them one by one, since `snapshot_download` lists a commit by its hash, which some mirrors cannot."""
    import huggingface_hub as hub

    if not files:
        raise FileNotFoundError("it has none of a model's or a tokenizer's files")
    revision = model.revision
    for file in files:
        path = Path(hub.hf_hub_download(model.repo, file, revision=revision))
        snapshot = path.parents[file.count("/")]
        revision = snapshot.name
    return snapshot


def _check_settings(folder: Path) -> None:
    """Refuses a model whose config or tokenizer lmjax cannot follow."""
    require(any((folder / name).exists() for name in _CONFIGS), "it has no config.json, so it is no transformer.")
    if any(isinstance(_json_or_none(folder / name), dict) for name in _CONFIGS):
        from lmjax.interop.hf.reading import check_small_files  # It finds an adapter's base through this module.

        check_small_files(folder)


def _explain(error: Exception, model: HubName) -> str:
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


def _cached_snapshot(model: HubName) -> Path | None:
    import huggingface_hub as hub

    with suppress(OSError, ValueError):
        return Path(
            hub.snapshot_download(model.repo, revision=model.revision, allow_patterns=[], local_files_only=True)
        )
    return None


def _listing_path(snapshot: Path) -> Path:
    """Gives the file that lists a commit's files. It lies in the hub's cache, so that a copy of that is enough."""
    return snapshot.parents[1] / "lmjax" / f"{snapshot.name}.json"


def _missing_files(snapshot: Path, model: HubName, weights: bool) -> list[str] | None:
    """Lists the model's files that the cache lacks, or gives None if lmjax has never seen the list of them."""
    try:
        files = read_json(_listing_path(snapshot))["files"]
    except (UserError, KeyError):
        return None
    names = _SMALL_FILES + _WEIGHTS if weights else _SMALL_FILES
    folders = _folder_patterns(snapshot / model.subfolder)
    wanted = _matching(files, _patterns(model, folders, names))
    if not wanted or (weights and not _matching(files, _patterns(model, folders, _WEIGHTS))):
        return None
    return [file for file in wanted if not (snapshot / file).exists()]


def _use_offline(snapshot: Path, model: HubName, weights: bool, failure: str) -> Path:
    """Gives the cached folder, unless a file that it lacks could make it another model.

    Each library downloads only the files that it reads. transformers, for one, leaves out an embedder's pooling.
    """
    folder = snapshot / model.subfolder
    missing = _missing_files(snapshot, model, weights)
    if missing is None:
        missing = _unaccounted_files(snapshot, model, weights)
        if missing == ["modules.json"] and not _may_be_embedder(folder, model):
            logger.warning(f"{failure}. The cached files are read, as a model without sentence-transformers' modules.")
            return folder
        if missing == ["config_sentence_transformers.json"]:  # Many embedders have none.
            logger.warning(f"{failure}. The cached files are read, as an embedder without prompts.")
            return folder
    require(
        not missing,
        f"{failure}, and its cache lacks {', '.join(missing)}, without which it may be another model."
        f" Load it once with the hub in reach. To read the cached files as they are, give the folder {folder}.",
    )
    return folder


def _unaccounted_files(snapshot: Path, model: HubName, weights: bool) -> list[str]:
    """Lists the files that matter, and that another library has neither downloaded nor found absent from the hub."""
    import huggingface_hub as hub

    folder = snapshot / model.subfolder
    encoder = _transformer_folder(folder)
    required = [_CONFIGS, _WEIGHTS] if weights else []
    optional = []
    if not (folder / encoder / "adapter_config.json").exists():  # An adapter may use its base's tokenizer.
        required.append(_VOCABULARIES)  # Whoever fetched a vocabulary has fetched the tokenizer's settings too.
    missing = [alternatives[0] for alternatives in required if not _holds_any(folder / encoder, alternatives)]
    if weights:
        optional.append("modules.json")
    if weights and (folder / "modules.json").exists():
        optional += ["config_sentence_transformers.json", _join(encoder, "sentence_bert_config.json")]
        configs = [_join(path, "config.json") for kind, path in _modules(folder) if kind != "Normalize"]
        missing += [name for name in configs if not (folder / name).exists()]
    if (snapshot / ".gitattributes").exists():  # Only a download of the whole repository brings this file.
        return missing
    for name in optional:
        if hub.try_to_load_from_cache(model.repo, _join(model.subfolder, name), revision=snapshot.name) is None:
            missing.append(name)
    return missing


def _may_be_embedder(folder: Path, model: HubName) -> bool:
    """Whether it is from sentence-transformers, has one of its files, or was saved from a class without a head."""
    if model.repo.startswith("sentence-transformers/"):
        return True
    if _holds_any(folder, [*_SENTENCE_SETTINGS, _MODULE_FOLDER]):
        return True
    config = _json_or_none(folder / "config.json")
    classes = config.get("architectures") if isinstance(config, dict) else None
    return bool(classes) and not re.search("For[A-Z]|LMHead", str(classes))


def _holds_any(folder: Path, patterns: Sequence[str]) -> bool:
    return any(any(folder.glob(pattern)) for pattern in patterns)


def _modules(folder: Path) -> list[tuple[str, str]]:
    """Lists the class and the folder of each of a sentence-transformers model's modules."""
    listed = _json_or_none(folder / "modules.json")
    if not isinstance(listed, list):
        return []
    modules = []
    for entry in listed:
        if not isinstance(entry, dict):
            continue
        kind = str(entry.get("type")).rpartition(".")[2]
        path = str(entry.get("path") or "")
        if stays_in_folder(path) and path.isprintable():
            modules.append((kind, path))
    return modules


def _folder_patterns(folder: Path) -> list[str]:
    return ["", _MODULE_FOLDER, *(path for _, path in _modules(folder))]


def _transformer_folder(folder: Path) -> str:
    return next((path for kind, path in _modules(folder) if kind.endswith("Transformer")), "")


def _json_or_none(path: Path) -> Any:
    """Reads a JSON file, if it can. A damaged file is reported when the model is loaded."""
    with suppress(UserError):
        return load_json(read_small_file(path), path)
    return None


def _patterns(model: HubName, folders: Sequence[str], names: Sequence[str]) -> list[str]:
    return [_join(model.subfolder, folder, name) for folder in folders for name in names]


def _join(*parts: str) -> str:
    return str(PurePosixPath(*parts))


def _matching(files: Iterable[str], patterns: Sequence[str]) -> list[str]:
    def matches(file: str, pattern: str) -> bool:
        return fnmatchcase(file, pattern) and file.count("/") == pattern.count("/")

    return [file for file in files if any(matches(file, pattern) for pattern in patterns)]
