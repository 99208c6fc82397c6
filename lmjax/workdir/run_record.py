"""`run.json`, the record of a run's settings and data, as it is read before the run goes on."""

import tempfile
from pathlib import Path
from typing import Any

from lmjax.common.errors import require
from lmjax.data.reading import RULES_VERSION
from lmjax.io import buckets
from lmjax.io.model_files import read_json
from lmjax.io.workdir_names import CHECKPOINTS, RESULT, RUN

VERSION = 2


def read_record(path: Path) -> dict[str, Any]:
    """Reads a `run.json` of any released version as one of the current version."""
    record = read_json(path, VERSION)
    if record["version"] == 1:
        model = {"name": record.get("settings", {}).get("model"), "hash": record.get("contents", {}).get("model")}
        record["data"] = {"rules_version": 1, "first_model": model}
    data = record.get("data")
    require(isinstance(data, dict) and "rules_version" in data, f"{path} does not say how the run's data was read.")
    return record


def read_data_record(workdir: str | Path) -> dict[str, Any]:
    """Gives the record of how a workdir's run read its data, or the current rules if it saved no weights."""
    folder = buckets.Directory(str(workdir).rstrip("/"))
    if RUN not in folder.names() or not _has_weights(folder):
        return {"rules_version": RULES_VERSION}
    if not folder.is_remote:
        return read_record(Path(folder.location, RUN))["data"]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, RUN).write_bytes(folder.read_bytes(RUN))
        return read_record(Path(scratch, RUN))["data"]


def _has_weights(workdir: buckets.Directory) -> bool:
    checkpoints = buckets.Directory(f"{workdir.location}/{CHECKPOINTS}")
    steps = checkpoints.paths() if workdir.is_remote else checkpoints.names()
    return any(step[0].isdecimal() for step in steps) or RESULT in workdir.names()
