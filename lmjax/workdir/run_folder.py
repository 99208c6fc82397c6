"""A run's folder: held by one process at a time, and for one run only."""

import json
import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lmjax.common.arrays import Params
from lmjax.common.errors import Stopped, require
from lmjax.config.presets import flatten
from lmjax.data.reading import RULES_VERSION
from lmjax.inference.saved_model import (
    DESCRIPTION_FILE,
    TRAINED_TEXTS_FILE,
    ModelDescription,
    save_model,
    write_description,
)
from lmjax.io.buckets import Directory
from lmjax.io.model_files import read_json
from lmjax.io.signals import collect_stop_signals
from lmjax.io.storage import remove, remove_partial_files, write_json
from lmjax.io.workdir_names import CHECKPOINTS, MODEL, RESULT, RUN
from lmjax.tokenizers.loading import load_tokenizer
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.training import hosts
from lmjax.training.config import CHANGEABLE_ON_RESUME, TrainConfig
from lmjax.training.loop import AnyObjective, FitResult, fit
from lmjax.training.reporting import LOSS_PLOT_FILE, METRICS_FILE, TENSORBOARD_FOLDER
from lmjax.workdir.local_copy import LocalFolder, open_folder
from lmjax.workdir.run_record import VERSION, read_record

logger = logging.getLogger(__name__)

REPORT = "report"
_OUTPUTS = (MODEL, CHECKPOINTS, REPORT, RESULT, METRICS_FILE, TENSORBOARD_FOLDER, LOSS_PLOT_FILE)


def _as_json(content: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(content, default=str))


def _shown(value: Any) -> Any:
    return "unset" if value is None else value


class Workdir:
    def __init__(
        self,
        folder: LocalFolder,
        config: Any,
        contents: Mapping[str, str | None],
        free: Collection[str],
        admit: Callable[[], None],
        hold_signals: Callable[[], None],
        data: Mapping[str, Any],
    ) -> None:
        """`contents` maps the settings that name files to a hash of those, so that files may move but not change.

        `admit` lets the other hosts in, and `hold_signals` puts off a stop until the workdir is closed.
        `data` records how the files were read and split.
        """
        self.name = folder.name
        self.path = path = folder.path
        self._folder = folder
        self._admit = admit
        self._hold_signals = hold_signals
        self._replaces = False
        record = {"version": VERSION, "settings": flatten(config), "contents": dict(contents), "data": dict(data)}
        self._run = _as_json(record)
        if (path / RUN).exists():
            free = {"workdir", *free, *contents, *(f"train.{name}" for name in CHANGEABLE_ON_RESUME)}
            if config.train.patience:  # the evaluations then decide where the run ends
                free.remove("train.eval_every")
            before = read_record(path / RUN)
            differences = self._differences(before, _as_json(flatten(config, defaults=True)), free)
            self._run["chosen"] = None if differences else before.get("chosen")
            # A run that failed before it saved any weights has nothing to lose.
            saved = (path / MODEL).exists() or (path / RESULT).exists() or any((path / CHECKPOINTS).glob("[0-9]*"))
            self._replaces = not saved and (bool(differences) or before["data"] != self._run["data"])
            require(
                self._replaces or not differences,
                f"{self.name} holds a different run: {'; '.join(differences[:6])}.\nGive another `workdir`."
                " To train a finished model further, give it to a new run as `init` or `model`.",
            )
            require(
                not (path / MODEL).exists() or (path / MODEL / DESCRIPTION_FILE).exists(),
                f"{self.name}/{MODEL} is not a saved model, and the run would overwrite it. Move it away.",
            )
        else:
            taken = next((name for name in _OUTPUTS if (path / name).exists()), None)
            require(
                taken is None, f"`workdir={self.name}` holds {taken}, which a run would overwrite. Give another folder."
            )

    def _differences(self, before: dict[str, Any], defaults: dict[str, Any], free: set[str]) -> list[str]:
        """A setting that is newer than the run had its default."""
        old, new = defaults | before["settings"], self._run["settings"]
        return [
            f"`{name}` was {_shown(value)} and is now {_shown(new.get(name, 'no flag'))}"
            for name, value in old.items()
            if name not in free and (name not in new or new[name] != value)
        ] + [
            f"`{name}` holds something else than it did"
            + f" (it was {old.get(name)})" * (old.get(name) != new.get(name))
            for name, digest in self._run["contents"].items()
            if before["contents"].get(name) != digest
        ]

    def record_defaults(self, chosen: dict[str, Any]) -> dict[str, Any]:
        """What lmjax chose for unset flags when the run began, which a later release may choose otherwise."""
        self._run["chosen"] = self._run.get("chosen") or chosen
        return self._run["chosen"]

    @property
    def result(self) -> dict[str, Any] | None:
        """The result, if the run has finished."""
        if not ((self.path / RESULT).exists() and (self.path / MODEL).exists()):
            return None
        logger.info(f"The run in {self.name} has finished. This is its result.")
        return read_json(self.path / RESULT) | {"model": f"{self.name}/{MODEL}"}  # the workdir may have moved

    @property
    def tokenizer(self) -> Tokenizer | None:
        """The tokenizer that the run began with."""
        folder = self.path / CHECKPOINTS
        return load_tokenizer(folder) if (folder / DESCRIPTION_FILE).exists() and not self._replaces else None

    def train(
        self, objective: AnyObjective, config: TrainConfig, description: ModelDescription, tokenizer: Tokenizer
    ) -> FitResult:
        """Starts or resumes the run."""
        self.claim()
        if not (self.path / CHECKPOINTS / DESCRIPTION_FILE).exists():
            write_description(self.path / CHECKPOINTS, description, tokenizer)
        self._folder.publish()
        self._admit()
        self._hold_signals()  # so that none falls between the last step and the saved model
        return fit(objective, config, self.path, f"{self.name}/{CHECKPOINTS}", self._folder.publish)

    def claim(self) -> None:
        """Marks the folder as this run's."""
        for name in (RUN, *_OUTPUTS):
            remove_partial_files(self.path, name)
        remove_partial_files(self.path / CHECKPOINTS)
        remove_partial_files(self.path / REPORT)
        if self._replaces:
            self._forget_description()
        if self._replaces or not (self.path / RUN).exists():
            write_json(self.path / RUN, self._run)

    def _forget_description(self) -> None:
        """Removes the description of a run that saved no weights. The next tokenizer is written over its own."""
        real = Directory(f"{self.name}/{CHECKPOINTS}")
        for name in (DESCRIPTION_FILE, TRAINED_TEXTS_FILE):
            if name in real.paths():
                real.delete(name)
            remove(self.path / CHECKPOINTS / name)

    def finish(
        self, result: dict[str, Any], description: ModelDescription, tokenizer: Tokenizer, weights: Params
    ) -> dict[str, Any]:
        """Saves the run's model and its result."""
        result = result | {"model": f"{self.name}/{MODEL}"}
        if not hosts.is_primary():
            return result
        self._clear_model_folder()
        # A run is finished once it has both, and the model appears in one step.
        write_json(self.path / RESULT, result)
        save_model(self.path / MODEL, description, tokenizer, weights)
        self._folder.publish()
        return result

    def _clear_model_folder(self) -> None:
        """Moves aside whatever lies where the model goes, since the user may have put it there."""
        if (
            Directory(f"{self.name}/{MODEL}").paths()
            or (self.path / MODEL).is_file()
            or (self.path / MODEL).is_symlink()
        ):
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
    """Opens a run's folder: on the first host, and on the others once that has made the vocabulary and tokens.

    A signal that comes after the last step lets the block end, so that the run's model and report are saved. It then
    raises `Stopped`.
    """
    with ExitStack() as held:
        signals: list[int] = []

        def hold_signals() -> None:
            nonlocal signals
            signals = held.enter_context(collect_stop_signals())

        with hosts.primary_host_first() as admit, open_folder(str(name)) as folder:
            data = data or {"rules_version": RULES_VERSION}
            yield Workdir(folder, config, contents, may_change, admit, hold_signals, data)
        own_signal = signals[0] if signals else 0
        if number := max(hosts.all_gather(own_signal)):  # A signal to any host stops them all.
            raise Stopped("Stopped after the run had finished and saved. The same command gives its result.", number)
