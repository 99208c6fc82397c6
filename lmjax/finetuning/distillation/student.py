"""A student as it is trained: an encoder under a linear projection to the teacher's vectors."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import DTypeName, Params
from lmjax.inference.model import Model
from lmjax.models.encoders import make_encoder
from lmjax.models.static_config import StaticEmbedderConfig
from lmjax.models.task_heads import LinearHead
from lmjax.models.task_model import TaskModel
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.transformer_embeddings import NUM_CASES
from lmjax.tokenizers.tokenizer import Tokenizer


@dataclass(frozen=True)
class Student:
    """An encoder with mean pooling, and its projection. The weights are NumPy arrays."""

    config: TransformerConfig | StaticEmbedderConfig
    vocab_size: int
    tokenizer: Tokenizer
    encoder: Params
    projection: Params | None = None
    """The "kernel" and the "bias" that lead to the teacher's vectors. It is None until it has been fitted."""

    @property
    def is_static(self) -> bool:
        """Whether the encoder is a table of token vectors."""
        return not self.config.is_contextual

    def module(self, width: int, reads_tokens: bool, dtype: DTypeName, vocab_size: int | None = None) -> TaskModel:
        """Returns the module whose head is the projection to `width`, of each token's vector or of each text's."""
        encoder = make_encoder(self.config, dtype, vocab_size or self.vocab_size)
        if reads_tokens:
            return TaskModel(encoder, LinearHead(per_token=width), pooling=None, reads_tokens=True)
        return TaskModel(encoder, LinearHead(per_segment=width), pooling="mean")


def student_of(model: Model, projection: dict[str, np.ndarray] | None = None) -> Student:
    """Returns a transformer's encoder, or a static embedder's table, as a student."""
    config: Any = model.config.without_decoder()
    return Student(config, model.description.vocab_size, model.tokenizer, jax.device_get(model.params), projection)


def sees_capitals(tokenizer: Tokenizer) -> bool:
    """Returns whether a model with this tokenizer can tell "Bill" from "bill"."""
    capitalised, lower_case = tokenizer.encode(["Bill", "bill"])
    return tokenizer.has_case_feature or not np.array_equal(capitalised.ids, lower_case.ids)


def with_case_embedding(student: Student) -> Student:
    """Adds an embedding of each token's capitals to a transformer. It starts at zero, and so changes no output yet."""
    assert isinstance(student.config, TransformerConfig)
    case_table = np.zeros((NUM_CASES, student.config.embedding_dim), np.float32)
    return replace(
        student,
        config=replace(student.config, case_feature=True),
        tokenizer=student.tokenizer.with_case_feature(True),
        encoder=student.encoder | {"embeddings": student.encoder["embeddings"] | {"cases": case_table}},
    )


def fit_linear(
    inputs: Float[np.ndarray, "sample input"],
    outputs: Float[np.ndarray, "sample output"],
    prior: Float[np.ndarray, "input output"],
    prior_samples: float,
) -> Params:
    """Returns the "kernel" and "bias" of a ridge regression that shrinks the kernel towards `prior`.

    The penalty weighs about as much as `prior_samples` samples do.
    """
    input_mean = inputs.mean(axis=0)
    output_mean = outputs.mean(axis=0)
    centred = inputs - input_mean
    residuals = outputs - output_mean - centred @ prior
    penalty = prior_samples * np.square(centred).mean() + 1e-6
    gram = (centred.T @ centred).astype(np.float64) + penalty * np.eye(len(prior))
    kernel = (prior + np.linalg.solve(gram, centred.T @ residuals)).astype(np.float32)
    return {"kernel": kernel, "bias": (output_mean - input_mean @ kernel).astype(np.float32)}
