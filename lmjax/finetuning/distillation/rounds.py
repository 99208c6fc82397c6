"""Spends a run's budget on rounds. Each trains one student, scores it and times it.

A static table comes first, since nothing is faster. The transformers follow, as `shape_search.py` chooses them.
"""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lmjax.common.errors import Stopped
from lmjax.finetuning.distillation.config import DistillConfig
from lmjax.finetuning.distillation.objective import make_objective, train_student
from lmjax.finetuning.distillation.pruning import prune
from lmjax.finetuning.distillation.run_state import Round, RunRecord, RunState, best_of_each_shape
from lmjax.finetuning.distillation.scoring import Scorer
from lmjax.finetuning.distillation.shape_search import Attempt, first_shape, next_shape, shortfall
from lmjax.finetuning.distillation.speed import texts_per_second
from lmjax.finetuning.distillation.static_table import static_student, weigh_by_frequency
from lmjax.finetuning.distillation.student import Student
from lmjax.finetuning.distillation.targets import Targets
from lmjax.finetuning.distillation.teachers.base import Teacher
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.weights import count_parameters
from lmjax.tasks.base.task import Window
from lmjax.training.precision import fastest_dtype

logger = logging.getLogger(__name__)

_ROUNDS = 4
"""The time is shared out among so many rounds of transformers. Up to twice as many follow if they end early."""
_STATIC_SHARE = 0.05
"""The share of the budget that the static table trains for, if transformers may follow."""
_MIN_SECONDS = 1.0


@dataclass(frozen=True)
class SearchSpace:
    """The students that a run may train."""

    base: Student
    """The model that they are pruned from."""
    has_static: bool
    shapes: Sequence[TransformerConfig]


@dataclass
class Rounds:
    """Trains students until the fastest good one is known, or the budget is spent."""

    config: DistillConfig
    teacher: Teacher
    space: SearchSpace
    targets: Targets
    scorer: Scorer
    """The half of the held-out data that chooses."""
    timing_sample: Sequence[Any]
    trained_texts: bytes
    """The packed hashes of the training texts, which every saved model stores."""
    state: RunState
    record: RunRecord

    def run(self) -> None:
        """Trains and saves the students. There is at least one round, however short the budget."""
        if self.space.has_static and not self.record.rounds:
            self._train_static()
        is_table_good = any(each.shape_index is None for each in self.record.good_rounds(self.config.max_loss))
        if is_table_good or not self.space.shapes:
            return
        while plan := self._plan_round():
            self._train_transformer(*plan)

    def _train_static(self) -> None:
        started_at = time.monotonic()
        student = static_student(self.space.base)
        windows = self.targets.windows(self.teacher, student)
        if not self.space.base.is_static:
            student = weigh_by_frequency(student, [window.text for window in windows])
        seconds = _STATIC_SHARE * self.config.seconds
        if not self.space.shapes:
            seconds = self._seconds_left - self.record.overhead
        self._train(student, windows, "static table", None, seconds, started_at)

    def _plan_round(self) -> tuple[int, float] | None:
        """Returns the index of the next transformer's shape and its seconds of training, or None if the run is over."""
        done = [each for each in self.record.rounds if each.shape_index is not None]
        rounds_left = _ROUNDS - len(done)
        seconds = math.inf
        if self.config.seconds < math.inf:
            overhead = max((each.overhead for each in done), default=self.record.overhead)
            # A round is worth its overhead only if it trains for twice as long, or for as long if it is the last.
            rounds_left = max(min(rounds_left, int(self._seconds_left / (3 * overhead))), 1)
            seconds = self._seconds_left / rounds_left - overhead
            if self.record.rounds and (seconds < overhead or len(done) == 2 * _ROUNDS):
                return None
        if not rounds_left:
            return None

        if not done:
            base: Any = self.space.base.config
            teacher: Any = self.teacher.model.config
            return first_shape(self.space.shapes, base, teacher, is_tagger=self.teacher.reads_tokens), seconds
        attempts = [
            Attempt(each.shape_index, shortfall(each.score, self.record.choosing_score, self.config.max_loss))
            for each in done
            if each.shape_index is not None
        ]
        shape_index = next_shape(attempts, len(self.space.shapes), rounds_left)
        if shape_index is None:
            return None
        return shape_index, seconds

    def _train_transformer(self, shape_index: int, seconds: float) -> None:
        """Trains this shape's student further. A new one is pruned from the nearest larger student, or the base."""
        started_at = time.monotonic()
        candidates = {each.shape_index: each for each in best_of_each_shape(self.record.rounds)}
        source = next((candidates[index] for index in range(shape_index, -1, -1) if index in candidates), None)
        student = self.state.student(source) if source else self.space.base
        shape = self.space.shapes[shape_index]
        student = prune(student, shape, [window.text for window in self._transformer_windows])
        name = f"{shape.layers} x {shape.width}, MLP {shape.feed_forward}"
        self._train(student, self._transformer_windows, name, shape_index, seconds, started_at)

    def _train(
        self,
        student: Student,
        windows: Sequence[Window],
        name: str,
        shape_index: int | None,
        seconds: float,
        started_at: float,
    ) -> None:
        number = len(self.record.rounds) + 1
        logger.info(f"Round {number}: {name}.")
        train = replace(self.config.train, seed=(self.config.train.seed + number) % 2**32)
        if seconds < math.inf:
            train = replace(train, minutes=max(seconds, _MIN_SECONDS) / 60)
        dtype = self.config.dtype or fastest_dtype()
        objective, train = make_objective(self.teacher, student, self.targets, windows, train, dtype)
        training_started_at = time.monotonic()
        try:
            student = train_student(objective, train)
        except Stopped as stop:
            raise Stopped(
                f"Stopped in round {number}. The same command starts that round again.", stop.signal
            ) from None
        training_seconds = min(time.monotonic() - training_started_at, max(seconds, _MIN_SECONDS))

        model, score = self.scorer.calibrate_and_score(self.teacher.to_model(student, self.trained_texts))
        known_speeds = {each.shape_index: each.texts_per_second for each in self.record.rounds}
        speed = known_speeds.get(shape_index) or texts_per_second(
            self.teacher.inference_function(model), self.timing_sample
        )
        overhead = time.monotonic() - started_at - training_seconds
        new = Round(number, name, shape_index, count_parameters(model.weights), score, speed, overhead)
        self.state.add_round(self.record, new, model, student)
        logger.info(
            f"It scores {score:.1f} to the teacher's {self.record.choosing_score:.1f},"
            f" and is {speed / self.record.texts_per_second:.1f} times as fast."
        )

    @cached_property
    def _transformer_windows(self) -> list[Window]:
        return self.targets.windows(self.teacher, self.space.base)

    @property
    def _seconds_left(self) -> float:
        """The time for rounds. Some is kept back to score and save the chosen student."""
        return 0.98 * self.config.seconds - self.state.seconds - self.record.overhead / 2
