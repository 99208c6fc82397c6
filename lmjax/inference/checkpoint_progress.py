"""Saying how far a run had come when it saved the checkpoint that is being loaded."""

import logging
from contextlib import suppress
from pathlib import Path

from lmjax.common.errors import UserError
from lmjax.io.model_files import read_json
from lmjax.io.workdir_names import CHECKPOINTS, RUN

logger = logging.getLogger(__name__)

PROGRESS_FILE = "progress/metadata"


def log_checkpoint_use(name: str, checkpoint: Path) -> None:
    """Logs that the model `name` is loaded from a checkpoint. It warns unless the user named that checkpoint."""
    progress = describe_progress(checkpoint)
    if Path(name).name == checkpoint.name:
        logger.info(f"{name} is the checkpoint of {progress}.")
    elif Path(name).name == CHECKPOINTS:
        logger.warning(f"Using the newest checkpoint in {name}, of {progress}.")
    else:
        logger.warning(f"The run in {name} has not finished. Using its checkpoint of {progress}.")


def describe_progress(checkpoint: Path) -> str:
    """Returns words such as "step 400 of 1,000" for the folder WORKDIR/checkpoints/STEP."""
    step = f"step {int(checkpoint.name):,}"
    with suppress(UserError, KeyError, TypeError, ValueError):
        return f"{step} of {read_json(checkpoint / PROGRESS_FILE)['total_steps']:,.0f}"
    with suppress(UserError, KeyError, TypeError, ValueError):  # Not every checkpoint has a total.
        record = read_json(checkpoint.parent.parent / RUN)
        settings = record["settings"] | (record.get("chosen") or {})
        if settings.get("train.steps"):
            return f"{step} of {settings['train.steps']:,}"
        for unit in ("epochs", "minutes"):
            if budget := settings.get(f"train.{unit}"):
                return f"{step} of a run of {budget:g} {unit}"
    return step
