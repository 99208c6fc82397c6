"""The settings that are shared by the commands that apply a saved model."""

from lmjax.common.arrays import DTypeName
from lmjax.config.settings import settings
from lmjax.tasks.base.options import AnswerOptions, ReadOptions


@settings
class ModelOptions:
    """The model to load, and the precision to run it in."""

    model: str = ""
    """A workdir, a checkpoint, a saved model, a Hugging Face folder or hub name, or a word2vec or GloVe file."""
    dtype: DTypeName = "float32"
    """The type of the matrix products."""


@settings
class TaskModelOptions(AnswerOptions, ReadOptions, ModelOptions):
    """A fine-tuned model, and how the files that it is applied to are read."""

    task: str | None = None
    """How the data is read and answered; by default as for the model's own task."""
    max_length: int | None = None
    """The most tokens that the encoder reads at once; by default as in training."""
