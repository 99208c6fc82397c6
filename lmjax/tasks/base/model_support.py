"""The optional members of a `Task` that say which models can answer it, and how its head is reused and exported."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, cast

from lmjax.common.arrays import NamedArrays
from lmjax.metrics.entities import Scheme

if TYPE_CHECKING:
    from lmjax.tasks.base.task import Task
    from lmjax.tasks.base.text_format import TextFormat


class Tagging(NamedTuple):
    """Whether a tagger has a CRF, and the scheme in which its tags mark entities."""

    crf: bool
    scheme: Scheme


class TransformersHead(NamedTuple):
    """The head in Hugging Face's transformers that computes the same logits as a task's head."""

    kind: Literal[
        "single_label_classification",
        "multi_label_classification",
        "regression",
        "token_classification",
        "question_answering",
    ]
    output_names: tuple[str, ...]


class ModelSupport:
    """The part of `Task` that concerns other models. With these defaults, a task trains a new head of its own."""

    # What the head predicts.

    has_class_labels: ClassVar[bool] = True
    """Whether labels that are strings name classes, which are worth counting. They may instead be free texts."""
    is_tagger: ClassVar[bool] = False
    """Whether the head gives each word a tag."""
    is_multi_label: ClassVar[bool] = False
    """Whether a text may have several labels, each of which is decided by a sigmoid of its own."""

    @property
    def tagging(self) -> Tagging | None:
        """A tagger's settings. It is None for any other task."""
        return None

    @property
    def output_sizes(self) -> NamedArrays:
        """The size of the last axis of the head's outputs, or None for any size. An ONNX graph is checked by them."""
        return NamedArrays()

    @property
    def output_labels(self) -> tuple[str, ...]:
        """The label of each of the head's outputs. It is empty if the outputs stand for no labels."""
        return ()

    @property
    def target_scale(self) -> tuple[float, float] | None:
        """The mean and standard deviation by which a regressor standardises its targets. Other tasks have None."""
        return None

    @property
    def logit_scaling(self) -> tuple[float, float]:
        """The factor and the offset by which calibration changes the head's logits."""
        return (1.0, 0.0)

    @property
    def exported_scaling(self) -> tuple[float, float]:
        """The factor and the offset that give an export a classifier's calibrated logits, or a regressor's units."""
        if self.target_scale is None:
            return self.logit_scaling
        mean, std = self.target_scale
        return (std, mean)

    # Reusing a trained head.

    def with_head_of(self, trained: Task) -> Task | None:
        """Returns this task adapted to the head of a trained task, or None if that head cannot answer it."""
        if type(trained) is type(self):
            return self
        return None

    def with_calibration_of(self, trained: Task) -> Self:
        """Returns the task with what was tuned for the trained head, which holds only until that is trained again."""
        return self

    def shared_labels(self, trained: Task) -> dict[int, int]:
        """Maps the index of each label that a trained task has too, to its index among the trained head's outputs."""
        return {}

    def can_rescale_head_of(self, trained: Task) -> bool:
        """Returns whether a trained regressor's head can answer this task once it is rescaled to `target_scale`."""
        return False

    def unstandardized(self) -> Task:
        """Returns the task whose head predicts the targets in the data's own units."""
        return cast("Task", self)

    # Tasks whose code is in a user's file.

    is_user_defined: ClassVar[bool] = False
    """Whether the head and the loss come from a user's Python file, which a saved model does not hold."""

    def with_code_of(self, other: Task) -> Task:
        """Returns this task, as a saved model stored it, with the user's code that the other task has loaded."""
        return cast("Task", self)

    # Models that answer without the usual head.

    reads_sentence_embedding: ClassVar[bool] = False
    """Whether the head may read a sentence embedding model's own vector, in place of a pooling of the tokens."""
    can_be_cloze: ClassVar[bool] = False
    """Whether a masked language model can fill in the answer. The task then has `cloze_texts` and `answer_by_cloze`."""
    needs_decoder: ClassVar[bool] = False
    """Whether the task has no head, so that only an encoder-decoder can do it, through its `text_format`."""

    @property
    def text_format(self) -> TextFormat | None:
        """The prompts and answers by which an encoder-decoder such as T5 does the task, or None if it cannot."""
        return None

    @property
    def can_be_text(self) -> bool:
        """Whether the task has a `text_format`."""
        return self.text_format is not None

    # Exporting to Hugging Face's transformers.

    @property
    def transformers_head(self) -> TransformersHead | None:
        """The head of transformers that the task's head can be exported as, or None if there is none."""
        return None

    @property
    def exported_settings(self) -> dict[str, Any]:
        """The task's fields that an export stores in `config.json`, since transformers has no place for them."""
        return {}

    @property
    def steps_not_exported(self) -> list[str]:
        """The pre- and post-processing steps, such as "threshold", that lmjax has and transformers lacks."""
        return []
