"""Finding a model in the Hugging Face hub's local cache, and telling whether the cache holds all of it.

A snapshot is the cache's folder for one commit of a repository.
"""

import json
import logging
import re
from contextlib import suppress
from pathlib import Path

from lmjax.common.errors import UserError, require
from lmjax.interop.hf import hub_files
from lmjax.interop.hf.hub_files import HubName, holds_any
from lmjax.io.model_files import read_json
from lmjax.io.storage import write_text

logger = logging.getLogger(__name__)


def cached_snapshot(model: HubName) -> Path | None:
    """Returns the snapshot of the model's revision, or None if the cache has none. It uses no network."""
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):
        return Path(snapshot_download(model.repo, revision=model.revision, allow_patterns=[], local_files_only=True))
    return None


def record_file_list(snapshot: Path, files: list[str]) -> None:
    """Keeps the list of a commit's files, from which `missing_files` can later tell offline what the cache lacks."""
    with suppress(OSError):  # The cache may be read-only.
        write_text(_file_list_path(snapshot), [json.dumps({"files": files})], shared=True)


def record_conversion(snapshot: Path, model: HubName, converted: Path) -> None:
    """Notes that the snapshot `converted` is the hub's conversion of the model's pickled weights in `snapshot`."""
    with suppress(OSError):
        write_text(_conversion_path(snapshot, model), [json.dumps({"commit": converted.name})], shared=True)


def recorded_conversion(snapshot: Path, model: HubName) -> Path | None:
    """Returns the snapshot that `record_conversion` has noted for this one, if the cache still has it."""
    try:
        commit = read_json(_conversion_path(snapshot, model))["commit"]
    except (UserError, KeyError):
        return None
    return next((other for other in snapshot.parent.iterdir() if other.name == commit), None)


def missing_files(snapshot: Path, model: HubName, weights: bool) -> list[str] | None:
    """Lists the model's files that the cache lacks, or returns None if `record_file_list` has recorded no model."""
    try:
        files = read_json(_file_list_path(snapshot))["files"]
    except (UserError, KeyError):
        return None
    folder = snapshot / model.subfolder
    folders = hub_files.model_folders(folder)
    names = hub_files.SMALL_FILES
    if weights:
        needs_conversion = model.pickled_folders(files, hub_files.weight_folders(folder))
        if needs_conversion or not model.select(files, folders, model.weight_patterns(files)):
            return None
        names = names + model.weight_patterns(files)
    needed = model.select(files, folders, names)
    if not needed:
        return None
    return [file for file in needed if not (snapshot / file).exists()]


def offline_folder(snapshot: Path, model: HubName, weights: bool, failure: str) -> Path:
    """Returns the cached folder, unless it lacks a file that could change the model's outputs.

    Each library downloads only the files that it reads. transformers, for one, leaves out an embedder's pooling.
    `failure` says why the hub was not used, and starts each message.
    """
    folder = snapshot / model.subfolder
    missing = missing_files(snapshot, model, weights)
    if missing is None:
        missing = _possibly_missing_files(snapshot, model, weights)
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


def _file_list_path(snapshot: Path) -> Path:
    """The list lies inside the hub's cache, so that a copy of the cache is enough to work offline."""
    return snapshot.parents[1] / "lmjax" / f"{snapshot.name}.json"


def _conversion_path(snapshot: Path, model: HubName) -> Path:
    return snapshot.parents[1] / "lmjax" / snapshot.name / model.subfolder / "conversion.json"


def _possibly_missing_files(snapshot: Path, model: HubName, weights: bool) -> list[str]:
    """Lists the files that matter, and that another library has neither downloaded nor found absent from the hub."""
    from huggingface_hub import try_to_load_from_cache

    folder = snapshot / model.subfolder
    encoder = hub_files.transformer_folder(folder)
    required = []  # The folder must hold one file of each list.
    optional = []  # The repository need not have these, so the cache must only know whether it does.
    is_static = hub_files.is_static_embedder(folder)
    if weights:
        required += [hub_files.WEIGHTS] if is_static else [hub_files.CONFIGS, hub_files.WEIGHTS]
    if weights and not is_static:  # model2vec reads no modules, and so fetches none.
        optional.append("modules.json")
    if not (folder / encoder / "adapter_config.json").exists():  # An adapter may use its base's tokenizer.
        required.append(hub_files.VOCABULARIES)  # Whoever fetched a vocabulary fetched the tokenizer's settings too.
    missing = [alternatives[0] for alternatives in required if not holds_any(folder / encoder, alternatives)]

    if weights and (folder / "modules.json").exists():
        encoder_settings = "config.json" if is_static else "sentence_bert_config.json"
        optional += ["config_sentence_transformers.json", hub_files.join_path(encoder, encoder_settings)]
        for class_name, path in hub_files.listed_modules(folder):
            config = hub_files.join_path(path, "config.json")
            if class_name not in ("Normalize", "StaticEmbedding") and not (folder / config).exists():
                missing.append(config)
    if (snapshot / ".gitattributes").exists():  # Only a download of the whole repository brings this file.
        return missing
    for name in optional:
        file = hub_files.join_path(model.subfolder, name)
        if try_to_load_from_cache(model.repo, file, revision=snapshot.name) is None:
            missing.append(name)
    return missing


def _may_be_embedder(folder: Path, model: HubName) -> bool:
    """Returns whether the model is from sentence-transformers, has one of its files, or has a class without a head."""
    if model.repo.startswith("sentence-transformers/"):
        return True
    if holds_any(folder, [*hub_files.SENTENCE_SETTINGS, hub_files.MODULE_FOLDER]):
        return True
    hf_config = hub_files.json_or_none(folder / "config.json")
    if not isinstance(hf_config, dict) or not hf_config.get("architectures"):
        return False
    return not re.search("For[A-Z]|LMHead", str(hf_config["architectures"]))
