"""Spares a run on a frozen encoder the encoder's forward pass, by computing its outputs once before training."""

from lmjax.finetuning.initial_model import InitialModel
from lmjax.finetuning.splits import Splits
from lmjax.inference.trainable_predictor import TrainablePredictor
from lmjax.tasks.base.task import Window
from lmjax.training import hosts


def cache_frozen_layers(
    predictor: TrainablePredictor,
    model: InitialModel,
    train_windows: list[Window],
    splits: Splits,
    max_gigabytes: float,
) -> None:
    """Has the predictor keep the encoder's layers for all the run's texts on disk, where that saves time."""
    has_pretrained_layers = model.description.config.is_contextual and "encoder" in model.weights
    if not (max_gigabytes and has_pretrained_layers) or hosts.is_multi_host():
        return
    texts = [window.text for window in train_windows]
    for examples in [*splits.dev.values(), splits.calibration_rows]:
        for _, windows_by_example in predictor.featurize_chunks(examples):
            for windows in windows_by_example:
                texts += [window.text for window in windows]
    predictor.cache_encoder_layers(model.weights["encoder"], texts, max_gigabytes)
