"""The one training loop."""

import logging
import math
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from lmjax.common.arrays import LossTerms, Params
from lmjax.common.errors import RunError, Stopped
from lmjax.io.signals import collect_stop_signals
from lmjax.training import hosts
from lmjax.training.checkpoints import Checkpoints, Progress
from lmjax.training.config import TrainConfig
from lmjax.training.forward import mean_losses
from lmjax.training.kernel_step import KernelStepper
from lmjax.training.mesh import training_mesh
from lmjax.training.objective import KernelObjective, Objective, RecurrentObjective, SparseObjective
from lmjax.training.optimizers import schedule_factor
from lmjax.training.reporting import Reporter
from lmjax.training.sharding import to_host
from lmjax.training.sparse_step import SparseStepper
from lmjax.training.step import GradientStepper

logger = logging.getLogger(__name__)

_CHECKPOINT_SECONDS = 300

AnyObjective = Objective | RecurrentObjective | SparseObjective | KernelObjective


class FitResult(NamedTuple):
    params: Params
    result: dict[str, Any]


def fit(
    objective: AnyObjective,
    config: TrainConfig,
    workdir: Path,
    checkpoint_folder: str | None = None,
    publish: Callable[[], None] = lambda: None,
) -> FitResult:
    """Trains until the budget is spent, going on from the newest checkpoint if there is one.

    `checkpoint_folder` is one that all hosts reach, by default in the workdir. `publish` is called before each save.
    """
    with ExitStack() as stack:
        stack.enter_context(_plain_errors())
        folder = checkpoint_folder or str(workdir / "checkpoints")
        # Signals are caught until the last checkpoint is written, so that a second one cannot cut its save short.
        signals = stack.enter_context(collect_stop_signals())
        checkpoints = stack.enter_context(closing(Checkpoints(folder, config.keep_checkpoints)))
        run = _Run(objective, config, checkpoints, publish)
        start = run.progress.step
        reporter = stack.enter_context(closing(Reporter(workdir, start)))
        run.train(reporter, signals)
        run.stop_if_asked(signals)
        if config.minutes is not None:  # If it is killed from here on, its steps could not be repeated.
            run.save()
        params, scores = run.conclude(reporter)
        run.stop_if_asked(signals)
    progress = run.progress
    speed = run.speed()
    speed["tokens_per_second"] = round(speed["tokens_per_second"], 1)
    result = {"step": progress.step, "resumed_from": start, "train_loss": progress.train_loss}
    return FitResult(params, result | scores | speed)


@contextmanager
def _plain_errors() -> Iterator[None]:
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


def make_stepper(
    objective: AnyObjective, config: TrainConfig, devices: list[jax.Device] | None = None, pretend: str | None = None
) -> Any:
    if isinstance(objective, KernelObjective):
        return KernelStepper(objective, config)
    mesh = training_mesh(config, objective.shapes, devices)
    if mesh.size > 1 and not devices:
        shards = mesh.shape["fsdp"]
        layout = f"each {shards} share one copy of the weights" if shards > 1 else "each has all the weights"
        logger.info(f"Of the {mesh.size} devices, {layout}.")
    if isinstance(objective, SparseObjective):
        return SparseStepper(objective, config, mesh, pretend)
    return GradientStepper(objective, config, mesh, pretend)


class _Run:
    def __init__(
        self, objective: AnyObjective, config: TrainConfig, checkpoints: Checkpoints, publish: Callable[[], None]
    ) -> None:
        self.objective, self.config, self.checkpoints, self.publish = objective, config, checkpoints, publish
        self.stepper = make_stepper(objective, config)
        self.best: Params | None = None
        if checkpoints.newest is None:
            self.state, self.progress = self.stepper.init(), Progress()
        else:
            state, self.progress, self.best = checkpoints.restore(self.stepper.checkpoint_shapes)
            self.state = self.stepper.from_checkpoint(state)
            logger.info(f"Resuming from step {self.progress.step:,}.")
        self.unread: list[LossTerms] = []
        self.clock = hosts.Clock(0, 0, self.progress.seconds / max(self.progress.step, 1))
        self.saved_at = 0.0

    def total_steps(self) -> float:
        """The length of the run; for a budget in minutes, as estimated from the pace so far."""
        config = self.config
        if config.minutes is not None:
            if self.progress.out_of_time:
                return self.progress.step
            return config.minutes * 60 / self.clock.pace if self.clock.pace else 1000
        return config.steps or math.ceil((config.epochs or 1) * self.objective.steps_per_epoch)

    def batches(self) -> Iterator[tuple[Any, int]]:
        """Each remaining step's batch on the devices, and its tokens. A thread loads one step ahead."""

        def load(step: int, total: float) -> tuple[Any, int]:
            return self.stepper.load_batch(step, step / total)

        with ThreadPoolExecutor(1) as loader:
            upcoming = loader.submit(load, self.progress.step, self.total_steps())
            while self.progress.step < self.total_steps() and not self.out_of_patience():
                current, upcoming = upcoming, loader.submit(load, self.progress.step + 1, self.total_steps())
                yield current.result()

    def train(self, reporter: Reporter, signals: list[int]) -> None:
        config, progress = self.config, self.progress
        shared_clock, clock = hosts.SharedClock(self.clock), time.perf_counter()
        began = clock
        for placed, tokens in self.batches():
            progress.seconds += time.perf_counter() - clock
            self.add_peak_seconds(self.stepper.compile(self.state, placed))
            clock = time.perf_counter()
            share = schedule_factor(config, progress.step, self.total_steps())
            self.state, terms = self.stepper(self.state, placed, share)
            self.unread.append(terms)
            progress.step += 1
            progress.tokens += tokens

            now = time.perf_counter()
            pace = (progress.seconds + now - clock) / progress.step
            self.clock = shared_clock(hosts.Clock(max(signals, default=0), now - began, pace))
            stop = bool(self.clock.signal)
            save = self.save_is_due()
            evaluate = self.evaluation_is_due()
            last = progress.step >= self.total_steps()
            progress.out_of_time = last and config.minutes is not None
            show = last or reporter.wants_status()
            read = stop or save or evaluate or last or progress.step == 1 or progress.step % config.log_every == 0
            # The devices stay at most one step ahead of the host, so a signal is answered soon.
            jax.block_until_ready(self.unread[-1:] if read or show else self.unread[-2:-1])
            progress.seconds += time.perf_counter() - clock
            if read:
                self.log(reporter, share)
            if show:
                self.show(reporter, terms)
            if evaluate and not last and (config.patience or not stop) and self.evaluate(reporter):
                reporter.draw()
            if save:
                self.save()
            if stop:
                break
            clock = time.perf_counter()
        if self.unread:
            self.log(reporter, share)

    def add_peak_seconds(self, step_seconds: float | None) -> None:
        """Counts the time that the coming step would take at the chips' peak, which is None for an unknown chip."""
        progress = self.progress
        if not step_seconds:
            progress.peak_seconds = None
            return
        if progress.peak_seconds is None:
            # A checkpoint may have no count for its steps. Each is then taken to have cost as much as this one.
            progress.peak_seconds = progress.step * step_seconds
        progress.peak_seconds += step_seconds

    def speed(self) -> dict[str, float]:
        """The tokens a second and, on a known chip, the share of its peak FLOPs. Both cover all steps so far."""
        progress = self.progress
        speed = {"tokens_per_second": progress.tokens / progress.seconds}
        if progress.peak_seconds:
            speed["utilization"] = progress.peak_seconds / progress.seconds
        return speed

    def save(self) -> None:
        if self.checkpoints.newest != self.progress.step:
            try:
                self.publish()
            except OSError as error:
                logger.warning(f"The metrics are not uploaded yet: {error}")
            self.progress.total_steps = math.ceil(self.total_steps())
            self.checkpoints.save(self.stepper.to_checkpoint(self.state), self.progress, self.best)
        self.saved_at = self.clock.seconds

    def stop_if_asked(self, signals: list[int]) -> None:
        """A signal to one host stops them all."""
        if number := max(hosts.all_gather(signals[0] if signals else 0)):
            self.save()
            raise Stopped(f"Stopped and saved at step {self.progress.step:,}. The same command goes on.", number)

    @property
    def params(self) -> Params:
        return self.stepper.to_checkpoint(self.state).params

    def save_is_due(self) -> bool:
        if every := self.config.checkpoint_every:
            return self.progress.step % every == 0
        return self.clock.seconds - self.saved_at > _CHECKPOINT_SECONDS

    def evaluation_is_due(self) -> bool:
        every = self.config.eval_every or min(max(math.ceil(self.total_steps() / 5), 200), 10_000)
        return self.progress.step - self.progress.evaluated >= every

    def evaluate(self, reporter: Reporter) -> dict[str, float]:
        progress, scores = self.progress, self.objective.evaluate(self.params)
        self.require_finite(scores)
        if scores and not reporter.has_recorded(progress.step, scores):
            reporter.record(progress.step, scores)
        if scores and self.config.patience and progress.evaluated < progress.step:
            merit, progress.waited = self.objective.selection_metric(scores), progress.waited + 1
            if progress.best_merit is None or merit > progress.best_merit:
                progress.best_step, progress.best_merit, progress.waited = progress.step, merit, 0
                self.best = jax.tree.map(jnp.copy, self.params)  # the next step consumes the state
        progress.evaluated = progress.step
        return scores

    def out_of_patience(self) -> bool:
        return self.progress.waited >= (self.config.patience or math.inf)

    def conclude(self, reporter: Reporter) -> tuple[Params, dict[str, float]]:
        """The weights to keep, which are the last that the objective evaluates, and their scores."""
        progress = self.progress
        scores = {} if self.out_of_patience() else self.evaluate(reporter)
        if self.best is None:
            return jax.tree.map(to_host, self.params), scores
        if progress.best_step < progress.step:
            logger.info(f"Keeping the weights of step {progress.best_step:,}, which scored best.")
            scores = self.objective.evaluate(self.best)
        return jax.tree.map(to_host, self.best), scores | {"best_step": progress.best_step}

    def log(self, reporter: Reporter, share: float) -> None:
        """Records each term's mean over the steps since the last record."""
        progress, means = self.progress, mean_losses(self.unread)
        self.unread = []
        self.require_finite(means)
        self.checkpoints.check()
        progress.train_loss = means.pop(next(iter(self.objective.loss_weights)))
        rate = share * (self.config.learning_rate or 0)
        reporter.record(
            progress.step,
            {"train_loss": progress.train_loss, **means, "learning_rate": rate, **self.speed()},
        )

    def show(self, reporter: Reporter, terms: LossTerms) -> None:
        """Shows the step that was just taken, with its own loss."""
        progress = self.progress
        total = max(self.total_steps(), progress.step)
        main_term = next(iter(self.objective.loss_weights))
        loss = mean_losses([terms])[main_term]
        left = (total / progress.step - 1) * progress.seconds
        speed = self.speed()
        text = f"{speed['tokens_per_second']:,.0f} tokens/s"
        if "utilization" in speed:
            text += f"  {speed['utilization']:.0%} of peak FLOPs"
        reporter.show(progress.step, total, loss, text, left)

    def require_finite(self, values: dict[str, float]) -> None:
        if bad := [name for name, value in values.items() if not math.isfinite(value)]:
            newest = self.checkpoints.newest
            kept = "" if newest is None else f" The checkpoint of step {newest:,} is kept."
            raise RunError(
                f"The run diverged by step {self.progress.step:,}: {bad[0]} is {values[bad[0]]}.{kept}"
                " Start a new run with a lower `train.learning_rate`."
            )
