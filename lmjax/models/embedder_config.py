"""A sentence embedder's steps around its encoder: a prompt, pooling, dense layers and normalisation."""

from dataclasses import dataclass
from typing import Literal, cast, get_args

POOLING_MODES = ("cls", "max", "mean", "sqrt_mean", "weighted_mean", "last")
"""`sqrt_mean` is the sum over the square root of the length, and `weighted_mean` weighs each token by its position."""

EMPTY_PROMPTS = ("query", "document")
"""The names of prompts that every model has, as in sentence-transformers. They are empty by default."""

_DOCUMENT_PROMPTS = ("document", "passage", "corpus")
"""The names that a model may give its prompt for documents, in the order in which they are tried."""

Similarity = Literal["cosine", "dot", "euclidean", "manhattan"]

Activation = Literal["identity", "tanh", "sigmoid", "relu", "leaky_relu", "elu", "gelu", "silu", "softplus"]


@dataclass(frozen=True)
class EmbeddingLayer:
    """One step on a text's pooled vector. All fields but `kind` describe a dense layer."""

    kind: Literal["dense", "layer_norm", "normalize"]
    width: int = 0
    bias: bool = True
    activation: Activation = "identity"
    residual: bool = False
    """Whether its input is added to its output, through a projection if their widths differ."""


@dataclass(frozen=True)
class Prompt:
    """A text that is put before each input."""

    name: str
    text: str


@dataclass(frozen=True)
class EmbedderConfig:
    """How a model turns a text into one vector."""

    pooling: str = "mean"
    """One of `POOLING_MODES`, or several joined by `+`, whose vectors are concatenated."""
    normalize: bool = False
    """Whether the last step scales the vector to length 1."""
    max_length: int | None = None
    """The number of tokens to which a text is truncated, if that is less than the encoder's maximum."""
    layers: tuple[EmbeddingLayer, ...] = ()
    """The steps between the pooling and the last normalisation."""
    truncate_dim: int | None = None
    """How many of the finished vector's first elements `embed` gives. A task's head reads them all."""
    prompts: tuple[Prompt, ...] = ()
    default_prompt_name: str | None = None
    include_prompt: bool = True
    """Whether the prompt's tokens are pooled with the text's."""
    similarity: str | None = None
    """The name of the function by which the model's vectors are meant to be compared."""

    @property
    def modes(self) -> list[str]:
        return self.pooling.split("+")

    @property
    def is_supported(self) -> bool:
        """Whether lmjax implements all the model's steps. If it does not, `pooling` names the missing ones."""
        return all(mode in POOLING_MODES for mode in self.modes)

    @property
    def has_weights(self) -> bool:
        return any(layer.kind != "normalize" for layer in self.layers)

    @property
    def default_prompt(self) -> str:
        return next((prompt.text for prompt in self.prompts if prompt.name == self.default_prompt_name), "")

    @property
    def query_prompt_name(self) -> str:
        """The name of the prompt that a query gets. If the model defines no such prompt, it is empty."""
        return "query"

    @property
    def document_prompt_name(self) -> str:
        """The name of the prompt that a document gets: the first of the usual names that has a text."""
        defined = {prompt.name for prompt in self.prompts if prompt.text}
        return next((name for name in _DOCUMENT_PROMPTS if name in defined), "document")

    @property
    def similarity_function(self) -> Similarity:
        """How vectors are compared. As in sentence-transformers, it is the cosine unless another known one is named."""
        if self.similarity in get_args(Similarity):
            return cast(Similarity, self.similarity)
        return "cosine"

    def widths(self, encoder_width: int) -> list[int]:
        """Returns the size of the pooled vector, and then its size after each layer."""
        widths = [encoder_width * len(self.modes)]
        for layer in self.layers:
            widths.append(layer.width if layer.kind == "dense" else widths[-1])
        return widths

    def head_scale(self, encoder_width: int) -> float:
        """Returns the factor by which a task's head multiplies the vector first.

        The elements of a unit vector are so small that a linear head on them learns very slowly.
        The factor brings them to about 1, as a layer norm leaves them.
        """
        scale = 1.0
        widths = self.widths(encoder_width)
        for layer, width in zip(self.layers, widths[1:], strict=True):
            if layer.kind == "normalize":
                scale = width**0.5
            elif layer.kind == "layer_norm":
                scale = 1.0
        return widths[-1] ** 0.5 if self.normalize else scale
