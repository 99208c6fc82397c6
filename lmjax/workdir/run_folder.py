"""A run's workdir, which belongs to one run and is open in one process at a time."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lmjax.common.arrays import Params
from lmjax.common.errors import Stopped, UserError
from lmjax.inference.saved_model import (
    DESCRIPTION_FILE,
    TRAINED_TEXTS_FILE,
    ModelDescription,
    save_model,
    write_description,
)
from lmjax.inference.training_record import record_of_run
from lmjax.io.buckets import Directory
from lmjax.io.model_files import read_json
from lmjax.io.signals import collect_stop_signals
from lmjax.io.storage import remove, remove_partial_files, write_json
from lmjax.io.workdir_names import CHECKPOINTS, MODEL, RESULT, RUN
from lmjax.tokenizers.loading import load_tokenizer
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.training import hosts
from lmjax.training.config import TrainConfig
from lmjax.training.loop import FitResult, fit
from lmjax.training.objective import BaseObjective
from lmjax.training.reporting import LOSS_PLOT_FILE, METRICS_FILE, TENSORBOARD_FOLDER
from lmjax.workdir.local_copy import LocalFolder, open_folder
from lmjax.workdir.run_record import describe_differences, make_record, read_record

logger = logging.getLogger(__name__)

REPORT = "report"
_OUTPUTS = (MODEL, CHECKPOINTS, REPORT, RESULT, METRICS_FILE, TENSORBOARD_FOLDER, LOSS_PLOT_FILE)


class Workdir:
    """An open workdir, in which a run trains, saves checkpoints and leaves its model. `open_workdir` makes one.

    `name` is the workdir as the user gave it, which may be a bucket's URL. `path` is the local folder to write to.
    """

    def __init__(
        self, folder: LocalFolder, record: dict[str, Any], is_replacing: bool, before_training: Callable[[], None]
    ) -> None:
        """`record` is the content of run.json. `is_replacing` says that another run began here and saved nothing."""
        self.name = folder.name
        self.path = folder.path
        self._folder = folder
        self._record = record
        self._is_replacing = is_replacing
        self._before_training = before_training
        self._has_begun = False

    def record_defaults(self, chosen: dict[str, Any]) -> dict[str, Any]:
        """Records the defaults that lmjax chose for a new run, and returns them.

        A resumed run gets back the defaults that it began with, since a later release may choose others.
        """
        self._record["chosen"] = self._record.get("chosen") or chosen
        return self._record["chosen"]

    @property
    def result(self) -> dict[str, Any] | None:
        """The run's result if it has finished, and otherwise None."""
        if not ((self.path / RESULT).exists() and (self.path / MODEL).exists()):
            return None
        logger.info(f"The run in {self.name} has finished. This is its result.")
        return read_json(self.path / RESULT) | {"model": f"{self.name}/{MODEL}"}  # The workdir may have moved.

    @property
    def tokenizer(self) -> Tokenizer | None:
        """The tokenizer that a resumed run began with, or None for a new run."""
        if self._is_replacing or not (self.path / CHECKPOINTS / DESCRIPTION_FILE).exists():
            return None
        return load_tokenizer(self.path / CHECKPOINTS)

    def train(
        self, objective: BaseObjective, config: TrainConfig, description: ModelDescription, tokenizer: Tokenizer
    ) -> FitResult:
        """Trains from the start or from the newest checkpoint, and returns the parameters and the result."""
        self.begin(description, tokenizer)
        return fit(objective, config, self.path, f"{self.name}/{CHECKPOINTS}", self._folder.publish)

    def begin(self, description: ModelDescription, tokenizer: Tokenizer) -> None:
        """Records the run and its model's description, and lets the other hosts in. Any training must come after it."""
        if self._has_begun:
            return
        self._has_begun = True
        self.claim()
        if not (self.path / CHECKPOINTS / DESCRIPTION_FILE).exists():
            write_description(self.path / CHECKPOINTS, description, tokenizer)
        self._folder.publish()
        self._before_training()

    def claim(self) -> None:
        """Makes the folder this run's by writing run.json, and removes the partial files that a killed run left."""
        for name in (RUN, *_OUTPUTS):
            remove_partial_files(self.path, name)
        remove_partial_files(self.path / CHECKPOINTS)
        remove_partial_files(self.path / REPORT)
        if self._is_replacing:
            self._remove_description()
        if self._is_replacing or not (self.path / RUN).exists():
            write_json(self.path / RUN, self._record)

    def _remove_description(self) -> None:
        """Removes the replaced run's model description, so that this run writes its own description and tokenizer."""
        checkpoints = Directory(f"{self.name}/{CHECKPOINTS}")
        for name in (DESCRIPTION_FILE, TRAINED_TEXTS_FILE):
            if name in checkpoints.paths():
                checkpoints.delete(name)
            remove(self.path / CHECKPOINTS / name)

    def finish(
        self, result: dict[str, Any], description: ModelDescription, tokenizer: Tokenizer, weights: Params
    ) -> dict[str, Any]:
        """Saves the final model and result.json, and returns the result with the model's path."""
        result = result | {"model": f"{self.name}/{MODEL}"}
        if not hosts.is_primary():
            return result
        self._clear_model_folder()
        # A run counts as finished once it has both. The model goes last, because its folder appears atomically.
        write_json(self.path / RESULT, result)
        record = record_of_run(self._record["settings"], result)
        save_model(self.path / MODEL, description, tokenizer, weights, record.to_json())
        self._folder.publish()
        return result

    def _clear_model_folder(self) -> None:
        """Moves aside whatever lies where the model goes, since the user may have put it there."""
        is_file_or_link = (self.path / MODEL).is_file() or (self.path / MODEL).is_symlink()
        if is_file_or_link or Directory(f"{self.name}/{MODEL}").paths():
            aside = Directory(self.name).move_aside(MODEL, "replaced")
            logger.warning(f"{self.name}/{MODEL} was in the way of the run's model, and is moved to {aside}.")
        remove(self.path / MODEL)  # What is left is an empty folder, or a copy of the bucket's files.


@contextmanager
def open_workdir(
    name: str | Path,
    config: Any,
    contents: Mapping[str, str | None],
    may_change: Collection[str] = (),
    data: Mapping[str, Any] | None = None,
) -> Iterator[Workdir]:
    """Opens and locks the workdir of a new run, or of the same run to resume it. Another run's workdir is refused.

    `contents` has a hash of the files that each field names, and `may_change` lists fields that do not affect the
    result. `data` records how the files were read and split.

    Of several hosts, the primary one enters first, and the others once it has made the tokenizer and begins to train.
    A signal that comes after the last step lets the block end, so that the model and the report are saved. `Stopped`
    is raised after that.
    """
    with ExitStack() as signal_handlers:
        signals: list[int] = []
        with hosts.primary_host_first() as admit_other_hosts, open_folder(str(name)) as folder:

            def before_training() -> None:
                nonlocal signals
                admit_other_hosts()
                signals = signal_handlers.enter_context(collect_stop_signals())

            record = make_record(config, contents, data)
            is_replacing = False
            if (folder.path / RUN).exists():
                is_replacing = _compare_with_stored_run(folder, record, config, may_change)
            else:
                _require_no_outputs(folder)
            yield Workdir(folder, record, is_replacing, before_training)

        own_signal = signals[0] if signals else 0
        stop_signal = max(hosts.all_gather(own_signal))  # A signal to any host stops them all.
        if stop_signal:
            message = "Stopped after the run had finished and saved. The same command gives its result."
            raise Stopped(message, stop_signal)


def _compare_with_stored_run(
    folder: LocalFolder, record: dict[str, Any], config: Any, may_change: Collection[str]
) -> bool:
    """Returns whether this run replaces the stored one. That is allowed only if the stored run saved no weights.

    If they are the same run, the stored run's chosen defaults are copied into `record`.
    """
    path = folder.path
    stored = read_record(path / RUN)
    differences = describe_differences(stored, record, config, may_change)
    has_weights = (path / MODEL).exists() or (path / RESULT).exists() or any((path / CHECKPOINTS).glob("[0-9]*"))
    if differences and has_weights:
        starting_model_field = "init" if "init" in vars(config) else "model"
        raise UserError(
            f"{folder.name} holds a different run: {'; '.join(differences[:6])}.\nGive another `workdir`."
            f" To train a finished model further, give it to a new run as `{starting_model_field}`."
        )
    if (path / MODEL).exists() and not (path / MODEL / DESCRIPTION_FILE).exists():
        raise UserError(f"{folder.name}/{MODEL} is not a saved model, and the run would overwrite it. Move it away.")
    if differences:
        record["chosen"] = None
        return True
    record["chosen"] = stored.get("chosen")
    return not has_weights and stored["data"] != record["data"]


def _require_no_outputs(folder: LocalFolder) -> None:
    for name in _OUTPUTS:
        if (folder.path / name).exists():
            raise UserError(f"`workdir={folder.name}` holds {name}, which a run would overwrite. Give another folder.")
