"""The trainings of one fine-tuning run: that of its own model, and those of a classifier's folds and teachers."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lmjax.finetuning.classifier.calibration import Calibrator
from lmjax.finetuning.classifier.self_training import count_pseudo_labels, pseudo_label
from lmjax.finetuning.classifier.start import TrainingStart
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.objective import FinetuningObjective
from lmjax.finetuning.plan import Plan
from lmjax.finetuning.schedule import plan_schedule
from lmjax.finetuning.splits import Splits
from lmjax.inference.trainable_predictor import TrainablePredictor
from lmjax.models.encoders import merge_trained_weights
from lmjax.tasks.base.task import Window
from lmjax.training.unsaved import fit_without_saving

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trainings:
    """Makes the objective of each training. They all follow one recipe, and share one compiled step."""

    predictor: TrainablePredictor
    start: TrainingStart
    plan: Plan
    splits: Splits
    labelled: Sequence[Window]
    """The windows of all the training rows."""

    def fold_objective(self, labelled: Sequence[Window], config: FinetuneConfig) -> FinetuningObjective:
        """Returns the objective of a model that trains on some of the rows, and is not scored as it trains."""
        return self._objective(self._with_pseudo_labels(labelled, config), {}, config, calibrator=None)

    def final_objective(self, config: FinetuneConfig, calibrator: Calibrator | None) -> FinetuningObjective:
        """Returns the objective of the model that is saved."""
        return self._objective(self._with_pseudo_labels(self.labelled, config), self.splits.dev, config, calibrator)

    def _with_pseudo_labels(self, labelled: Sequence[Window], config: FinetuneConfig) -> Sequence[Window]:
        """If there are unlabelled texts, trains a teacher on the labelled windows, and adds those that it labels."""
        unlabelled = self.start.unlabelled
        if not unlabelled:
            return labelled
        logger.info(f"Training a teacher, to label {len(unlabelled):,} texts.")
        train = replace(config.train, patience=None)
        if not self.plan.config.train.has_budget:  # The run's default epochs suit the larger set.
            without_patience = replace(self.plan, config=replace(self.plan.config, train=replace(train, epochs=None)))
            train = replace(train, epochs=plan_schedule(without_patience, len(self.labelled)).epochs)
        objective = self._objective(labelled, {}, replace(config, train=train), calibrator=None)
        teacher = merge_trained_weights(fit_without_saving(objective, train))
        examples = pseudo_label(
            self.predictor, teacher, unlabelled, count_pseudo_labels(len(labelled), len(unlabelled))
        )
        return [*labelled, *self.predictor.training_windows(examples)]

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
