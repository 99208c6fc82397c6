"""The training loop, which every kind of pretraining and fine-tuning runs.

An objective is a model together with its data and its loss. In each step, the loop

1. has the objective make the step's batch, such as masked rows from `lmjax/data/batching/pretraining_rows.py`;
2. gives the batch to a stepper, which holds the compiled step (`step.py`: loss, gradient, optimizer update);
3. logs, evaluates and saves a checkpoint, whenever those are due.
"""

import logging
import math
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from lmjax.common.arrays import LossTerms, Params
from lmjax.common.errors import RunError, Stopped
from lmjax.io.signals import collect_stop_signals
from lmjax.training import averaging, hosts
from lmjax.training.checkpoints import Checkpoints
from lmjax.training.config import TrainConfig
from lmjax.training.forward import mean_losses
from lmjax.training.host_status import HostStatus, HostStatusSync
from lmjax.training.objective import BaseObjective
from lmjax.training.optimizers import schedule_factor
from lmjax.training.progress import Progress
from lmjax.training.reporting import Reporter
from lmjax.training.sharding import to_host
from lmjax.training.stepper_choice import make_stepper

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_CHECKPOINTS = 300
_ASSUMED_STEPS = 1000  # A run whose budget is in minutes is assumed this long until its first step has been timed.


class FitResult(NamedTuple):
    """The trained weights, on the host, and the run's final step, loss, held-out scores and speed."""

    params: Params
    result: dict[str, Any]


def fit(
    objective: BaseObjective,
    config: TrainConfig,
    workdir: Path,
    checkpoint_folder: str | None = None,
    upload_metrics: Callable[[], None] = lambda: None,
) -> FitResult:
    """Trains for the config's steps, epochs or minutes, going on from the newest checkpoint if there is one.

    `checkpoint_folder` must be one that all hosts reach. `upload_metrics` is called before each checkpoint is saved.
    """
    checkpoint_folder = checkpoint_folder or str(workdir / "checkpoints")
    with ExitStack() as stack:
        stack.enter_context(explain_failures())
        # Signals are caught until the last checkpoint is written, so that a second one cannot cut its save short.
        stop_signals = stack.enter_context(collect_stop_signals())
        checkpoints = stack.enter_context(closing(Checkpoints(checkpoint_folder, config.keep_checkpoints)))
        trainer = Trainer(objective, config, checkpoints, upload_metrics)
        first_step = trainer.progress.step
        reporter = stack.enter_context(closing(Reporter(workdir, first_step)))
        trainer.train(reporter, stop_signals)
        trainer.stop_if_signalled(stop_signals)
        if config.minutes is not None:  # Such a run could not repeat its steps if it were killed from here on.
            trainer.save()
        params, scores = trainer.conclude(reporter)
        trainer.stop_if_signalled(stop_signals)
    progress = trainer.progress
    speed = progress.speed()
    speed["tokens_per_second"] = round(speed["tokens_per_second"], 1)
    result = {"step": progress.step, "resumed_from": first_step, "train_loss": progress.train_loss}
    return FitResult(params, result | scores | speed)


class Trainer:
    """Holds a run's weights, optimizer state and counters, and advances them."""

    def __init__(
        self,
        objective: BaseObjective,
        config: TrainConfig,
        checkpoints: Checkpoints,
        upload_metrics: Callable[[], None],
        max_steps: float = math.inf,
    ) -> None:
        """A run whose budget is in minutes ends after `max_steps`, if those come first."""
        self.max_steps = max_steps
        self.objective = objective
        self.config = config
        self.checkpoints = checkpoints
        self.upload_metrics = upload_metrics
        self.stepper = make_stepper(objective, config)
        self.best_params: Params | None = None
        self.mean_params: Params | None = None
        if checkpoints.newest is None:
            self.state = self.stepper.init()
            self.progress = Progress()
        else:
            restored = checkpoints.restore(self.stepper.checkpoint_shapes)
            state, self.progress, self.best_params, self.mean_params = restored
            self.state = self.stepper.from_checkpoint(state)
            logger.info(f"Resuming from step {self.progress.step:,}.")
        self.status = HostStatus(0, 0, seconds_per_step=self.progress.seconds / max(self.progress.step, 1))
        self._unlogged_losses: list[LossTerms] = []
        self._seconds_at_last_save = 0.0

    def train(self, reporter: Reporter, stop_signals: list[int]) -> None:
        """Takes steps until the run is complete, stops early, or a signal appears in `stop_signals`."""
        config = self.config
        progress = self.progress
        status_sync = HostStatusSync(self.status)
        train_start = timer_start = time.perf_counter()
        for batch, num_tokens in self._batches():
            progress.seconds += time.perf_counter() - timer_start
            progress.add_peak_seconds(self.stepper.compile(self.state, batch))
            timer_start = time.perf_counter()

            learning_rate_factor = schedule_factor(config, progress.step, self._total_steps())
            self.state, losses = self.stepper(self.state, batch, learning_rate_factor)
            self._unlogged_losses.append(losses)
            progress.step += 1
            progress.tokens += num_tokens

            now = time.perf_counter()
            seconds_per_step = (progress.seconds + now - timer_start) / progress.step
            local_status = HostStatus(max(stop_signals, default=0), now - train_start, seconds_per_step)
            self.status = status_sync.update(local_status)
            is_last = progress.step >= self._total_steps()
            progress.out_of_time = is_last and config.minutes is not None
            if averaging.is_snapshot_due(config, progress, self._total_steps()):
                self.mean_params = averaging.add_to_mean(self.mean_params, self._params(), progress.num_averaged)
                progress.num_averaged += 1
            should_stop = bool(self.status.stop_signal)
            should_save = self._is_save_due()
            should_evaluate = self._is_evaluation_due()
            should_log = is_last or should_stop or should_save or should_evaluate or self._is_log_due()
            should_show = is_last or reporter.is_status_due()

            if should_log or should_show:
                jax.block_until_ready(losses)
            else:  # The devices stay at most one step ahead of the host, so that a signal is answered soon.
                jax.block_until_ready(self._unlogged_losses[-2:-1])
            progress.seconds += time.perf_counter() - timer_start

            if should_log:
                self._log(reporter, learning_rate_factor)
            if should_show:
                reporter.show_status(progress, self._total_steps(), mean_losses([losses])[self._main_loss_name])
            # Early stopping must not miss an evaluation, even when the run is interrupted.
            if should_evaluate and not is_last and (config.patience or not should_stop):
                scores = self._evaluate(reporter)
                if scores:
                    reporter.draw()
            if should_save:
                self.save()
            if should_stop:
                break
            timer_start = time.perf_counter()
        if self._unlogged_losses:
            self._log(reporter, learning_rate_factor)

    def conclude(self, reporter: Reporter) -> tuple[Params, dict[str, float]]:
        """Returns the weights to keep and their held-out scores. The objective's last evaluation is of these."""
        progress = self.progress
        scores = {}
        if not self._is_out_of_patience():
            scores = self._evaluate(reporter)
        if self.mean_params is not None:
            logger.info(f"Keeping the mean of the weights at {progress.num_averaged + 1} points of the run.")
            mean_params = averaging.add_to_mean(self.mean_params, self._params(), progress.num_averaged)
            return jax.tree.map(to_host, mean_params), self.objective.evaluate(mean_params)
        if self.best_params is None:
            return jax.tree.map(to_host, self._params()), scores
        if progress.best_step < progress.step:
            logger.info(f"Keeping the weights of step {progress.best_step:,}, which scored best.")
            scores = self.objective.evaluate(self.best_params)
        return jax.tree.map(to_host, self.best_params), scores | {"best_step": progress.best_step}

    def save(self) -> None:
        """Starts to write a checkpoint in the background, unless this step has one."""
        if self.checkpoints.newest != self.progress.step:
            try:
                self.upload_metrics()
            except OSError as error:
                logger.warning(f"The metrics are not uploaded yet: {error}")
            self.progress.total_steps = math.ceil(self._total_steps())
            state = self.stepper.to_checkpoint(self.state)
            self.checkpoints.save(state, self.progress, self.best_params, self.mean_params)
        self._seconds_at_last_save = self.status.elapsed_seconds

    def stop_if_signalled(self, stop_signals: list[int]) -> None:
        """Saves and raises `Stopped` on every host, if any host has had a signal."""
        own_signal = stop_signals[0] if stop_signals else 0
        signal_number = max(hosts.all_gather(own_signal))
        if signal_number:
            self.save()
            message = f"Stopped and saved at step {self.progress.step:,}. The same command goes on."
            raise Stopped(message, signal_number)

    def _batches(self) -> Iterator[tuple[Any, int]]:
        """Yields each remaining step's batch, on the devices, and its number of tokens. A thread loads a step ahead."""
        with ThreadPoolExecutor(1) as loader:

            def start_loading(step: int) -> Future:
                return loader.submit(self.stepper.load_batch, step, step / self._total_steps())

            upcoming = start_loading(self.progress.step)
            while self.progress.step < self._total_steps() and not self._is_out_of_patience():
                current = upcoming
                upcoming = start_loading(self.progress.step + 1)
                yield current.result()

    def _total_steps(self) -> float:
        """Returns the length of the run. For a budget in minutes, that is an estimate from the speed so far."""
        config = self.config
        if config.minutes is None:
            return config.total_steps(self.objective.steps_per_epoch)
        if self.progress.out_of_time:
            return self.progress.step
        if not self.status.seconds_per_step:
            return min(_ASSUMED_STEPS, self.max_steps)
        return min(config.minutes * 60 / self.status.seconds_per_step, self.max_steps)

    def _params(self) -> Params:
        return self.stepper.to_checkpoint(self.state).params

    @property
    def _main_loss_name(self) -> str:
        return next(iter(self.objective.loss_weights))

    def _is_log_due(self) -> bool:
        return self.progress.step == 1 or self.progress.step % self.config.log_every == 0

    def _is_save_due(self) -> bool:
        if self.config.checkpoint_every:
            return self.progress.step % self.config.checkpoint_every == 0
        return self.status.elapsed_seconds - self._seconds_at_last_save > _SECONDS_BETWEEN_CHECKPOINTS

    def _is_evaluation_due(self) -> bool:
        interval = self.config.eval_every or min(max(math.ceil(self._total_steps() / 5), 200), 10_000)
        return self.progress.step - self.progress.last_eval_step >= interval

    def _is_out_of_patience(self) -> bool:
        return self.progress.evals_since_best >= (self.config.patience or math.inf)

    def _log(self, reporter: Reporter, learning_rate_factor: float) -> None:
        """Records each loss's mean over the steps since the last record."""
        means = mean_losses(self._unlogged_losses)
        self._unlogged_losses = []
        self._require_finite(means)
        self.checkpoints.raise_if_save_failed()
        train_loss = self.progress.train_loss = means.pop(self._main_loss_name)
        learning_rate = learning_rate_factor * (self.config.learning_rate or 0)
        metrics = {"train_loss": train_loss, **means, "learning_rate": learning_rate, **self.progress.speed()}
        reporter.record(self.progress.step, metrics)

    def _evaluate(self, reporter: Reporter) -> dict[str, float]:
        """Scores the current weights on held-out data. With early stopping, it keeps a copy of the best so far."""
        progress = self.progress
        scores = self.objective.evaluate(self._params())
        self._require_finite(scores)
        if scores and not reporter.has_recorded(progress.step, scores):
            reporter.record(progress.step, scores)
        if scores and self.config.patience and progress.last_eval_step < progress.step:
            metric = self.objective.selection_metric(scores)
            progress.evals_since_best += 1
            if progress.best_metric is None or metric > progress.best_metric:
                progress.best_step = progress.step
                progress.best_metric = metric
                progress.evals_since_best = 0
                self.best_params = jax.tree.map(jnp.copy, self._params())  # The next step overwrites the state.
        progress.last_eval_step = progress.step
        return scores

    def _require_finite(self, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            if not math.isfinite(value):
                message = f"The run diverged by step {self.progress.step:,}: {name} is {value}."
                if self.checkpoints.newest is not None:
                    message += f" The checkpoint of step {self.checkpoints.newest:,} is kept."
                raise RunError(f"{message} Start a new run with a lower `train.learning_rate`.")


@contextmanager
def explain_failures() -> Iterator[None]:
    """Turns a full disk, a lack of device memory and a lost host into errors that say what to do."""
    try:
        yield
    except OSError as error:
        raise RunError(f"The run's files cannot be written ({error}). Its checkpoints are intact.") from error
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise RunError(
                f"The devices ran out of memory ({str(error).splitlines()[0][:200]})."
                " Give `train.remat`, or a higher `train.accumulation` or `train.fsdp`; the run stays the same."
            ) from error
        if hosts.is_multi_host() and re.search("Gloo|NCCL|UNAVAILABLE|DEADLINE_EXCEEDED", str(error)):
            raise hosts.lost_host_error(error) from error
        raise
