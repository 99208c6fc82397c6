"""The two functions that an ONNX export traces: one for lmjax's packed rows, and one for transformers' padded texts.

A packed row holds several texts, each of which is a segment. A slot is the place of one text's result in its row.
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from lmjax.common.arrays import AnyArray, Array, Inputs, NamedArrays, Params
from lmjax.inference.embedding import EmbeddingPlan
from lmjax.inference.head_predictor import HeadPredictor
from lmjax.inference.jax_embedder import JaxEmbedder
from lmjax.inference.saved_model import ModelDescription
from lmjax.interop.onnx.conversion import GraphInput, Program
from lmjax.models.sentence_embedding import ACTIVATION_FUNCTIONS
from lmjax.nn.execution import DEFAULT_EXECUTION
from lmjax.tasks.base.task import Task
from lmjax.tokenizers.static_tokenizer import StaticTokenizer
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.word_tokenizer import SPELLING_BYTES, WordTokenizer

_PACKED_AXES = ("row", "token")
_PADDED_AXES = ("batch_size", "sequence_length")  # optimum finds the shapes of the outputs by these names.


class _TracedInputs(Inputs):
    """Inputs whose `max_segments` may be a symbolic size, which `jnp.arange` takes and `np.arange` does not."""

    def segment_masks(self, max_segments: int) -> AnyArray:
        return self.segments[:, None, :] == jnp.arange(max_segments)[:, None] + 1


class ExportedModel:
    """A model's head or its embedder, in float32, as functions of the arrays that the ONNX graphs take."""

    def __init__(self, description: ModelDescription, tokenizer: Tokenizer) -> None:
        self._head = description.head
        self._tokenizer = tokenizer
        self._encoder = description.build_encoder("float32")
        self._has_token_types = description.config.token_types > 1
        self._embedder = JaxEmbedder(self._encoder, tokenizer, description.embedding)

    def packed_program(self) -> Program:
        """Returns what lmjax runs: the head's outputs before calibration, or else each text's vector."""
        inputs = {name: GraphInput(np.int32, _PACKED_AXES) for name in ("segments", "ids", "positions", "token_types")}
        inputs |= self._optional_inputs(np.int32, _PACKED_AXES)
        inputs["slots"] = GraphInput(bool, ("row", "slot"))  # Only its shape is read.
        inputs["skipped_tokens"] = GraphInput(np.int32, ())  # Pooling leaves out so many tokens of a prompt.
        return Program(self._run_packed, inputs)

    def padded_program(self) -> Program:
        """Returns what other libraries run, with the inputs and outputs of transformers' models."""
        inputs = {
            "input_ids": GraphInput(np.int64, _PADDED_AXES, is_required=True),
            "attention_mask": GraphInput(np.int64, _PADDED_AXES, is_required=True),
        }
        if self._has_token_types or (self._head and self._head.readout):
            inputs["token_type_ids"] = GraphInput(np.int64, _PADDED_AXES)
        return Program(self._run_padded, inputs | self._optional_inputs(np.int64, _PADDED_AXES))

    def _optional_inputs(self, dtype: type, axes: tuple[str, ...]) -> dict[str, GraphInput]:
        """Returns the inputs that only some tokenizers and some tasks give."""
        inputs = {}
        if self._tokenizer.has_case_feature:
            inputs["cases"] = GraphInput(dtype, axes)
        if isinstance(self._tokenizer, WordTokenizer) and self._tokenizer.spelled:
            inputs["spellings"] = GraphInput(np.uint8, (*axes, SPELLING_BYTES))
        if self._head:
            inputs |= {f"features/{name}": GraphInput(dtype, axes) for name in self._head.task.head_inputs}
        return inputs

    def _run_packed(self, weights: Params, arrays: dict[str, Any]) -> dict[str, Array]:
        inputs = _TracedInputs(**{name: arrays[name] for name in Inputs._fields if name in arrays})
        num_slots = arrays["slots"].shape[1]
        if self._head is None:
            embedding = replace(self._embedder.plan().embedding, normalize=False, truncate_dim=None)
            skipped_tokens = 0 if embedding.include_prompt else arrays["skipped_tokens"]
            plan = EmbeddingPlan(embedding, skipped_tokens=skipped_tokens)
            return {"segment/vectors": self._embed(weights, inputs, num_slots, plan)}

        outputs = self._apply_head(weights, inputs, num_slots, arrays)
        if self._head.activation:
            activation = ACTIVATION_FUNCTIONS[self._head.activation]
            outputs = outputs._replace(segment={name: activation(x) for name, x in outputs.segment.items()})
        return {f"{kind}/{name}": x for kind, named in outputs._asdict().items() for name, x in named.items()}

    def _run_padded(self, weights: Params, arrays: dict[str, Any]) -> dict[str, Array]:
        inputs = self._inputs_from_padded(arrays)
        outputs = {}
        # sentence-transformers runs the encoder alone, and then its own modules for the pooling and the head.
        if self._encoder.config.is_contextual and (self._head is None or self._head.embedding):
            layers: Any = self._encoder.apply({"params": weights["encoder"]}, inputs)
            outputs["last_hidden_state"] = layers[-1]
        if self._head is None:
            return outputs | {"sentence_embedding": self._embed(weights, inputs, 1, self._embedder.plan())[:, 0]}
        return outputs | _transformers_outputs(self._head.task, self._apply_head(weights, inputs, 1, arrays))

    def _inputs_from_padded(self, arrays: dict[str, Any]) -> Inputs:
        """Returns the encoder's inputs for texts that are padded on either side."""
        ids = arrays["input_ids"]
        is_text = arrays["attention_mask"] > 0
        if isinstance(self._tokenizer, StaticTokenizer) and self._tokenizer.dropped_id is not None:
            is_text &= ids != self._tokenizer.dropped_id
        segments = is_text.astype(jnp.int32)
        positions = (jnp.cumsum(segments, axis=1) - 1) * segments
        token_types = arrays.get("token_type_ids", jnp.zeros_like(ids))
        return _TracedInputs(ids, segments, positions, token_types, arrays.get("spellings"), arrays.get("cases"))

    def _embed(self, weights: Params, inputs: Inputs, num_slots: int, plan: EmbeddingPlan) -> Array:
        return self._embedder.embed_rows(weights, inputs, DEFAULT_EXECUTION, plan, max_segments=num_slots)

    def _apply_head(self, weights: Params, inputs: Inputs, num_slots: int, arrays: dict[str, Any]) -> Any:
        assert self._head is not None
        module = HeadPredictor(self._head, self._encoder, self._tokenizer).module
        features = {name: arrays[f"features/{name}"] for name in self._head.task.head_inputs}
        return module.apply({"params": weights}, inputs, num_slots, features)


def _transformers_outputs(task: Task, outputs: NamedArrays) -> dict[str, Array]:
    """Names a head's outputs as transformers does. A text's logits are calibrated, or in a regressor's units."""
    if task.transformers_head and task.transformers_head.kind == "question_answering":
        logits = outputs.token["logits"]
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}

    named = {name: x[:, 0] for name, x in outputs.segment.items()}
    if "logits" in named:
        factor, offset = task.exported_scaling
        named["logits"] = named["logits"] * factor + offset
    for name, x in outputs.token.items():
        named[f"token_{name}" if name in named else name] = x
    return named | dict(outputs.shared)
