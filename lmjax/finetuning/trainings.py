"""The trainings of one fine-tuning run: that of its own model, and those of a small classifier's two folds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lmjax.finetuning.classifier.calibration import Calibrator
from lmjax.finetuning.classifier.start import TrainingStart
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.objective import FinetuningObjective
from lmjax.finetuning.plan import Plan
from lmjax.finetuning.splits import Splits
from lmjax.inference.predictor import Predictor
from lmjax.tasks.base.task import Window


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
        return self._objective(labelled, {}, config, calibrator=None)

    def final_objective(self, config: FinetuneConfig, calibrator: Calibrator | None) -> FinetuningObjective:
        """Returns the objective of the model that is saved."""
        return self._objective(self.labelled, self.splits.dev, config, calibrator)

    def _objective(
        self,
        labelled: Sequence[Window],
        dev_splits: Mapping[str, Iterable[Any]],
        config: FinetuneConfig,
        calibrator: Calibrator | None,
    ) -> FinetuningObjective:
        windows, weights = self.start.prepare(labelled)
        return FinetuningObjective(
            self.predictor,
            windows,
            dev_splits,
            weights,
            config,
            calibrator=calibrator,
            recipe=self.plan.classifier,
            shape_like=self.labelled if self.splits.calibration == "folds" else (),
        )
