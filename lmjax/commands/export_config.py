"""The settings of `lmjax export`."""

from typing import Literal, get_args

from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.inference.model import Matrix
from lmjax.interop.vector_files.writing import VectorFormat
from lmjax.tasks.base.options import ReadOptions

Format = Literal[VectorFormat, "hf", "onnx", "elmo"]


@settings
class ExportConfig(ReadOptions):
    """Writes a model in a format that other libraries read.

    An ONNX export is compared with its source, and is refused if quantising has damaged it.
    """

    model: str = ""
    """A workdir, a checkpoint, a saved model, a Hugging Face folder or hub name, ELMo's folder, or word vectors."""
    output: str = ""
    """The file to write, compressed if it ends in .gz, .bz2 or .xz; for hf, onnx and elmo, the folder."""
    format: Format | None = None
    """By default elmo for ELMo, for word vectors by the suffix (.txt, .vec, .bin, .glove), and else hf."""
    head: bool = True
    """Write the model's heads too, in the formats hf and onnx."""
    matrix: Matrix = "words"
    """Which word vectors to write: the words' own, or those that they have as contexts."""
    overwrite: bool = False
    """Replace the output if it exists."""
    int8: bool = False
    """onnx: quantise the encoder, which makes it faster on a CPU and a quarter of the size."""
    data: str | None = None
    """onnx: texts to check the export on, in place of built-in ones. With labels, both models are also scored."""
    max_loss: float = 1.0
    """onnx: the most points of the score on `data` that `int8` may cost."""
    task: str | None = None
    """onnx: how `data` is read, by default as for the model's own task; or the file of a task of your own."""

    def __post_init__(self) -> None:
        if self.format is not None:
            object.__setattr__(self, "format", self.format.replace("-", "_"))
            require(self.format in get_args(Format), f"`format` takes one of {', '.join(get_args(Format))}.")
        require(self.max_loss >= 0, f"`max_loss={self.max_loss:g}` must be 0 or more.")


READING_SETTINGS = tuple(vars(ReadOptions()))
"""The settings that say how `data` is read."""
