"""Finds the files that `lmjax evaluate` reads and writes."""

from pathlib import Path

from lmjax.commands.evaluate_config import EvaluateConfig
from lmjax.common.errors import require
from lmjax.data.reading import ReadingContext
from lmjax.finetuning.examples import UNUSED_FILE
from lmjax.finetuning.split_files import DataFiles
from lmjax.io.outputs import output_path
from lmjax.tasks.base.task import Task


def find_split_files(task: Task, config: EvaluateConfig, reading: ReadingContext) -> list[Path]:
    """Returns the files of the split that `split` names. Files that belong to no split are noted in `reading`."""
    data = DataFiles(config.data, task, data_format=config.data_format)
    if config.split == "dev":
        files = data.split_or_all("dev", "Set `split`.")
    else:
        files = data.split(config.split)
        if not data.folder and len(data.files) == 1:
            files = data.files
        require(files, f"`data={config.data}` has no {config.split} split. Set `split`, or give the file.")
    for file in data.unused_files(files):
        reading.record_skip(UNUSED_FILE, str(file))
    return files


def new_report_folder(name: str | None) -> Path | None:
    """Returns the folder that `report` names, which must be new or empty, or None if no report is wanted."""
    if not name:
        return None
    folder = output_path(name, "report")
    if folder.exists():
        require(folder.is_dir() and not any(folder.iterdir()), f"`report={folder}` exists. Give a new folder.")
    return folder
