"""The trainings of one fine-tuning run: that of its own model, and those of a small classifier's two folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lmjax.common.arrays import Params
from lmjax.finetuning.classifier.start import TrainingStart
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.objective import FinetuningObjective
from lmjax.finetuning.plan import Plan
from lmjax.finetuning.splits import Splits
from lmjax.inference.evaluation import RawAnswers
from lmjax.inference.max_length import TruncationCounter
from lmjax.inference.predictor import Predictor
from lmjax.tasks.base.label_task import LabelTask
from lmjax.tasks.base.task import Task, Window


@dataclass(frozen=True)
class Trainings:
    """Makes the objective of each training. They all follow one recipe, and share one compiled step."""

    predictor: Predictor
    start: TrainingStart
    plan: Plan
    splits: Splits
    labelled: Sequence[Window]
    """The windows of all the training rows."""

    def fold_objective(self, labelled: Sequence[Window], config: FinetuneConfig) -> FinetuningObjective:
        """Returns the objective of a model that trains on some of the rows, and is not scored as it trains."""
        return self._objective(labelled, config, is_final=False)

    def final_objective(self, config: FinetuneConfig, out_of_fold: RawAnswers | None) -> FinetuningObjective:
        """Returns the objective of the model that is saved. `out_of_fold` has the folds' answers, if there are any."""
        return self._objective(self.labelled, config, is_final=True, calibrate=self._calibrator(out_of_fold))

    def _objective(
        self,
        labelled: Sequence[Window],
        config: FinetuneConfig,
        is_final: bool,
        calibrate: Callable[[Params], Task] | None = None,
    ) -> FinetuningObjective:
        windows, weights = self.start.prepare(labelled)
        return FinetuningObjective(
            self.predictor,
            windows,
            self.splits.dev if is_final else {},
            weights,
            config,
            calibrate=calibrate,
            recipe=self.plan.classifier,
            shape_like=self.labelled if self.splits.calibration == "folds" else (),
        )

    def _calibrator(self, out_of_fold: RawAnswers | None) -> Callable[[Params], Task] | None:
        """Returns the function that calibrates the task for some weights, or None if the dev split does that."""
        task = self.predictor.task
        if out_of_fold:
            calibrated_task = out_of_fold.tune(task)
            return lambda weights: calibrated_task
        if self.splits.calibration == "held_out":
            rows = self.splits.calibration_rows
            return lambda weights: self.predictor.raw_answers(weights, rows, TruncationCounter()).tune(task)
        if self.splits.calibration is None and isinstance(task, LabelTask):
            return lambda weights: task  # A run that an earlier version began ends as it would have there.
        return None
