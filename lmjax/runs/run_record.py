"""`run.json`, the record of a run's settings and data, as it is read before the run goes on."""

import tempfile
from pathlib import Path
from typing import Any

from lmjax import buckets
from lmjax.data.reading import RULES_VERSION
from lmjax.model_files import read_json

RUN_FILE = "run.json"
VERSION = 2


def read_record(path: Path) -> dict[str, Any]:
    """Reads a `run.json` of any released version as one of the current version."""
    record = read_json(path, VERSION)
    if record["version"] == 1:
        record["data"] = {"rules_version": 1}
    return record


def recorded_data(workdir: str | Path) -> dict[str, Any]:
    """How the run in a workdir read its data. For a run that has not begun, it is the current rules' version alone."""
    new_run = {"rules_version": RULES_VERSION}
    if not buckets.is_remote(workdir):
        path = Path(workdir).expanduser() / RUN_FILE
        return read_record(path)["data"] if path.is_file() else new_run
    url = f"{str(workdir).rstrip('/')}/{RUN_FILE}"
    if not buckets.blobs(url):
        return new_run
    with tempfile.TemporaryDirectory() as scratch:
        buckets.Blob(url).download(Path(scratch, RUN_FILE))
        return read_record(Path(scratch, RUN_FILE))["data"]
