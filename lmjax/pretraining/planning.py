"""Works out whether a pretraining run fits on devices that are not at hand, and how long it would take."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from lmjax.common.arrays import DTypeName
from lmjax.config.presets import override
from lmjax.pretraining.config import PretrainConfig
from lmjax.pretraining.learning_rates import fill_learning_rates
from lmjax.pretraining.recipes.catalog import abstract_objective
from lmjax.training.planning.step_cost import StepCost, estimate_step_cost
from lmjax.training.planning.topologies import Topology

logger = logging.getLogger(__name__)

_MINUTES_PER_DAY = 1440
_SECONDS_PER_DAY = 86_400


class Phase(NamedTuple):
    """A part of a run in which the rows have one length."""

    progress: float
    """A point in the phase, as the share of the run that is done."""
    share: float
    """The phase's share of the run's steps."""
    cost: StepCost


@dataclass(frozen=True)
class RunPlan:
    """The cost of a step in each phase of a run."""

    config: PretrainConfig
    topology: Topology
    dtype: DTypeName
    phases: list[Phase]

    @property
    def largest(self) -> Phase:
        """The phase that needs the most memory."""
        return max(self.phases, key=lambda phase: phase.cost.bytes_per_device)

    def days(self, utilization: float, corpus_tokens: float) -> float | None:
        """Returns the run's duration at a share of the chips' peak FLOPs, or None if FLOPs cannot tell it."""
        chip = self.topology.chip
        if self.config.train.minutes:
            return self.config.train.minutes / _MINUTES_PER_DAY
        if chip is None or not self.largest.cost.is_dense:
            return None
        flops = self._num_steps(corpus_tokens) * sum(phase.share * phase.cost.model_flops for phase in self.phases)
        flops_per_second = chip.teraflops * 1e12 * len(self.topology.devices) * utilization
        return flops / flops_per_second / _SECONDS_PER_DAY

    def fewest_days(self, corpus_tokens: float) -> float | None:
        """Returns the run's duration at the bound on a GPU's speed, or None if there is no such bound."""
        step_seconds = 0.0
        for phase in self.phases:
            if not phase.cost.max_tokens_per_second:
                return None
            step_seconds += phase.share * phase.cost.tokens / phase.cost.max_tokens_per_second
        return self._num_steps(corpus_tokens) * step_seconds / _SECONDS_PER_DAY

    def _num_steps(self, corpus_tokens: float) -> float:
        train = self.config.train
        return train.steps or (train.epochs or 1) * corpus_tokens / self.phases[0].cost.tokens


def plan_run(config: PretrainConfig, topology: Topology, dtype: DTypeName) -> RunPlan:
    """Compiles the step of each of a run's phases, on random text."""
    phases = [
        Phase(progress, share, _step_cost(config, topology, dtype, progress))
        for progress, share in config.data.phase_shares().items()
    ]
    return RunPlan(config, topology, dtype, phases)


def find_settings_that_fit(plan: RunPlan) -> dict[str, Any] | None:
    """Compiles the largest phase with ever more savings of memory. Returns the first that fit, by field, or None."""
    phase = plan.largest
    logger.info(f"That does not fit: it needs {phase.cost.bytes_per_device / 2**30:.3g} GiB.")
    last_cost = phase.cost
    last_accumulation = plan.config.train.accumulation
    for changes in _memory_savings(plan):
        accumulation = changes.get("train.accumulation", last_accumulation)
        # Micro-batches at best divide the memory by their number, and leave the training state as it is.
        least_bytes = max(last_cost.bytes_per_device * last_accumulation / accumulation, last_cost.state_bytes)
        if accumulation > last_accumulation and least_bytes > plan.topology.usable_memory:
            continue
        described = " ".join(f"`{name}={str(value).lower()}`" for name, value in changes.items())
        logger.info(f"Trying {described}.")
        # A run that is left to choose ends up with `remat` where it must, so only that form is compiled.
        config = override(plan.config, {"train.remat": phase.cost.remat} | changes)
        last_cost = _step_cost(config, plan.topology, plan.dtype, phase.progress)
        last_accumulation = accumulation
        if last_cost.fits:
            return changes
    return None


def _step_cost(config: PretrainConfig, topology: Topology, dtype: DTypeName, progress: float) -> StepCost:
    objective = abstract_objective(config, dtype, len(topology.devices))
    return estimate_step_cost(objective, fill_learning_rates(config).train, topology, progress)


def _memory_savings(plan: RunPlan) -> Iterator[dict[str, Any]]:
    """Yields ever more of the settings that save memory and leave the run's results the same."""
    cost = plan.largest.cost
    num_devices = len(plan.topology.devices)
    changes: dict[str, Any] = {}
    if cost.supports_remat and not cost.remat:
        changes = {"train.remat": True}
        yield changes
    if cost.fsdp < num_devices:
        changes = changes | {"train.fsdp": num_devices}
        yield changes
    if not cost.is_dense:
        return
    rows_per_device = plan.config.train.batch // num_devices
    accumulation = plan.config.train.accumulation
    for candidate in range(accumulation + 1, rows_per_device + 1):
        is_large_enough_jump = candidate >= 2 * accumulation or candidate == rows_per_device
        if rows_per_device % candidate == 0 and is_large_enough_jump:
            accumulation = candidate
            yield changes | {"train.accumulation": accumulation}
