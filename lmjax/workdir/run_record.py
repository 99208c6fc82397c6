"""The file run.json, which records a run's settings and data so that only the same run is resumed in a workdir.

Its keys:
    version   the format's version
    settings  each field of the run's config, by dotted name
    contents  for each field that names files, a hash of the files, which may then move but not change
    data      how the files were read and split
    chosen    the defaults that lmjax chose for unset fields when the run began
"""

import json
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lmjax.common.errors import require
from lmjax.config.presets import flatten
from lmjax.data.reading import RULES_VERSION
from lmjax.io.buckets import Directory
from lmjax.io.model_files import read_json
from lmjax.io.workdir_names import CHECKPOINTS, RESULT, RUN
from lmjax.training.config import CHANGEABLE_ON_RESUME

VERSION = 2


def make_record(config: Any, file_hashes: Mapping[str, str | None], data: Mapping[str, Any] | None) -> dict[str, Any]:
    """Returns the record of a run that begins now, as it would be read back from run.json."""
    record = {
        "version": VERSION,
        "settings": flatten(config),
        "contents": dict(file_hashes),
        "data": dict(data or {"rules_version": RULES_VERSION}),
    }
    return _json_round_trip(record)


def read_record(path: Path) -> dict[str, Any]:
    """Reads a run.json of any released version as one of the current version."""
    record = read_json(path, VERSION)
    if record["version"] == 1:
        # A resumed fine-tuning run needs the hash that the first release computed of its starting model.
        model = {"name": record.get("settings", {}).get("model"), "hash": record.get("contents", {}).get("model")}
        record["data"] = {"rules_version": 1, "first_model": model}
    data = record.get("data")
    require(isinstance(data, dict) and "rules_version" in data, f"{path} does not say how the run's data was read.")
    return record


def describe_differences(
    stored: dict[str, Any], current: dict[str, Any], config: Any, may_change: Collection[str]
) -> list[str]:
    """Returns a phrase for each setting or file that makes the `current` run differ from the `stored` one.

    `config` is the current run's, and `may_change` names further fields that do not affect its result.
    """
    ignored = {"workdir", *may_change, *current["contents"], *(f"train.{name}" for name in CHANGEABLE_ON_RESUME)}
    if config.train.patience:  # With early stopping, the evaluations decide where the run ends.
        ignored.remove("train.eval_every")
    # A field that is newer than the stored run counts as having had its default.
    old_settings = _json_round_trip(flatten(config, defaults=True)) | stored["settings"]
    new_settings = current["settings"]

    differences = []
    for name, old_value in old_settings.items():
        if name in ignored:
            continue
        if name not in new_settings:
            differences.append(f"`{name}` was {_describe(old_value)} and is no longer a setting")
        elif new_settings[name] != old_value:
            differences.append(f"`{name}` was {_describe(old_value)} and is now {_describe(new_settings[name])}")
    for name, file_hash in current["contents"].items():
        if stored["contents"].get(name) == file_hash:
            continue
        difference = f"`{name}` holds something else than it did"
        if old_settings.get(name) != new_settings.get(name):
            difference += f" (it was {old_settings.get(name)})"
        differences.append(difference)
    return differences


def read_data_record(workdir: str | Path) -> dict[str, Any]:
    """Returns how the run in a workdir read and split its data, or the current rules if it has saved no weights."""
    return _read_started_run(workdir).get("data") or {"rules_version": RULES_VERSION}


def read_chosen_defaults(workdir: str | Path) -> dict[str, Any] | None:
    """Returns the defaults that the run in a workdir began with, or None if it has saved no weights."""
    return _read_started_run(workdir).get("chosen")


def read_stored_settings(workdir: str | Path) -> dict[str, Any]:
    """Returns the settings of the run in a workdir by dotted name, or an empty dict if it has saved no weights."""
    return _read_started_run(workdir).get("settings", {})


def _read_started_run(workdir: str | Path) -> dict[str, Any]:
    """Returns a workdir's record, without locking it. It is empty unless the run has saved weights."""
    directory = Directory(str(workdir).rstrip("/"))
    if RUN not in directory.names() or not _has_weights(directory):
        return {}
    if not directory.is_remote:
        return read_record(Path(directory.location, RUN))
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, RUN).write_bytes(directory.read_bytes(RUN))
        return read_record(Path(scratch, RUN))


def _has_weights(workdir: Directory) -> bool:
    if RESULT in workdir.names():
        return True
    checkpoints = Directory(f"{workdir.location}/{CHECKPOINTS}")
    names = checkpoints.paths() if workdir.is_remote else checkpoints.names()  # A bucket has no folders to list.
    return any(name[0].isdecimal() for name in names)


def _json_round_trip(content: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(content, default=str))


def _describe(value: Any) -> str:
    if value is None:
        return "unset"
    return str(value)
