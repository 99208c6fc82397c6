"""`TextClassifier`, which is `lmjax finetune --task=classify` as a scikit-learn estimator."""

import tempfile
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from lmjax.commands.finetune import finetune
from lmjax.common.errors import Stopped, require
from lmjax.config.presets import override
from lmjax.finetuning.config import FinetuneConfig
from lmjax.inference.loading import load
from lmjax.inference.model import Model
from lmjax.sklearn.inputs import class_names, column_names, encode_labels, text_matrix


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Fine-tunes an encoder to give each text, or each pair of texts, one label.

    A parameter that is None gets the value that `lmjax finetune` chooses for the model and the data.

    Args:
        model: A `Model`, or a name that `lmjax.load` takes.
        epochs: The passes over the training rows.
        learning_rate: The peak learning rate.
        batch_size: The examples in a step.
        max_length: The most tokens of a text that are read.
        freeze: Whether to train only the head.
        class_weight: With "balanced", each class weighs inversely to its frequency.
        random_state: The seed.
        settings: Any other fields of `FinetuneConfig`, by dotted name.
        workdir: A folder in which to keep the run, with its report and its model. By default none is left.

    Attributes:
        classes_: The sorted labels, in the order of the columns of `predict_proba`.
        class_prior_: Each class's share of the training rows, which is also its probability for an empty text.
        model_: The trained `Model`.
        result_: What `lmjax finetune` prints, such as the held-out accuracy.
    """

    def __init__(
        self,
        model: Model | str | Path,
        *,
        epochs: float | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        max_length: int | None = None,
        freeze: bool | None = None,
        class_weight: Literal["balanced"] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        settings: Mapping[str, Any] | None = None,
        workdir: str | Path | None = None,
    ) -> None:
        self.model = model
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_length = max_length
        self.freeze = freeze
        self.class_weight = class_weight
        self.random_state = random_state
        self.settings = settings
        self.workdir = workdir

    def fit(self, X: Any, y: Any) -> Self:
        """Trains on texts and their labels. An `X` of two columns holds pairs of texts."""
        texts = text_matrix(X)
        num_columns = texts.shape[1]
        require(num_columns in (1, 2), f"X has {num_columns} columns. Give one of texts, or two for pairs.")
        classes, class_indices = encode_labels(y, len(texts))
        names = class_names(list(classes))
        data = dict(zip(("text", "text_pair"), texts.T, strict=False))
        data["label"] = [names[index] for index in class_indices]

        self.model_, self.result_ = self._train(self._config(data, names))
        self.classes_ = classes
        self.class_prior_ = np.bincount(class_indices) / len(class_indices)
        self._class_names = names
        self._num_columns = num_columns
        self._column_names = column_names(X)
        return self

    def predict_proba(self, X: Any) -> Float[np.ndarray, "text label"]:
        """Returns each text's calibrated probability of each of `classes_`."""
        check_is_fitted(self)
        answers = self.model_.predict(self._inputs(X), top_k=0)
        probabilities = np.tile(self.class_prior_, (len(answers), 1))
        for row, answer in enumerate(answers):
            score_by_name = {entry["label"]: entry["score"] for entry in answer.get("top") or ()}
            if score_by_name:
                probabilities[row] = [score_by_name[name] for name in self._class_names]
        return probabilities

    def predict(self, X: Any) -> np.ndarray:
        """Returns each text's likeliest label."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags

    def _config(self, data: Mapping[str, Any], names: list[str]) -> FinetuneConfig:
        require(self.class_weight in (None, "balanced"), "`class_weight` takes 'balanced' or None.")
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        changes = {
            "task": "classify",
            "data": data,
            "labels": sorted(names),  # Otherwise, names that differ only in their case would be merged.
            "max_length": self.max_length,
            "freeze": self.freeze,
            "train.epochs": self.epochs,
            "train.learning_rate": self.learning_rate,
            "train.batch_size": self.batch_size,
            "train.seed": seed,
        }
        if "text_pair" in data:
            changes["text_pair"] = "text_pair"
        if self.class_weight:
            changes["class_weights"] = True
        return override(FinetuneConfig(), changes | dict(self.settings or {}))

    def _train(self, config: FinetuneConfig) -> tuple[Model, dict[str, Any]]:
        with tempfile.TemporaryDirectory(prefix="lmjax-") as scratch:
            source = self.model
            if isinstance(source, Model):
                source.save(Path(scratch, "source"))
                source = Path(scratch, "source")
            workdir = self.workdir or Path(scratch, "run")
            try:
                result = finetune(override(config, {"model": source, "workdir": workdir}))
            except Stopped as error:  # A search would count any other exception as one failed fit, and go on.
                raise KeyboardInterrupt from error
            model = load(result["model"])
        if not self.workdir:
            result = {key: value for key, value in result.items() if key not in ("model", "report")}
        return model, result

    def _inputs(self, X: Any) -> list[Any]:
        """Returns the texts, or the pairs of them, once it is checked that they are laid out as in `fit`."""
        texts = text_matrix(X)
        require(
            texts.shape[1] == self._num_columns or not len(texts),
            f"X has {texts.shape[1]} column(s), and the classifier was fitted on {self._num_columns}.",
        )
        if self._num_columns == 1:
            return texts[:, 0].tolist()
        names = column_names(X)
        require(
            not names or not self._column_names or names == self._column_names,
            f"X has the columns {names}, and the classifier was fitted on {self._column_names}, in that order.",
        )
        return list(map(tuple, texts))
