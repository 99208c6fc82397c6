"""The part of a `Model` that needs JAX: its Flax module, its weights on the devices, and its compiled programs."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Float

from lmjax.common.arrays import Array, DTypeName, Inputs, Params
from lmjax.common.errors import require
from lmjax.config.generation_settings import DEFAULT_MAX_TOKENS, DecodingOptions
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.batching import TextChunk
from lmjax.inference.compilation_cache import keep_compiled_programs
from lmjax.inference.fill_mask import MaskFiller
from lmjax.inference.generation import TextGenerator, choose_decoding
from lmjax.inference.jax_embedder import JaxEmbedder
from lmjax.inference.jax_runner import JaxRunner, is_accelerator
from lmjax.inference.make_predictor import make_predictor
from lmjax.inference.saved_model import ModelDescription
from lmjax.inference.stateful_elmo import StatefulElmo
from lmjax.inference.trainable_predictor import TrainablePredictor
from lmjax.models.elmo import Elmo
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.models.weights import check_shapes, fingerprint_weights
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.text_to_text import TextToText
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.training.forward import mesh_of
from lmjax.training.hosts import is_multi_host
from lmjax.training.mesh import make_mesh
from lmjax.training.sharding import copy_to_devices


class JaxBackend:
    """A `Backend` that runs a Flax module. It also does all that an ONNX model cannot, such as generating text."""

    def __init__(self, description: ModelDescription, tokenizer: Tokenizer, weights: Params, dtype: DTypeName) -> None:
        if not is_multi_host():  # If only some hosts find a program in their caches, the others can hang.
            keep_compiled_programs()
        self.tokenizer = tokenizer
        self.module = description.build_encoder(dtype)
        self.weights = copy_to_devices(weights, make_mesh())
        self._head = description.head
        self._max_length = description.config.max_length
        self._hidden_state_runner = JaxRunner(self._hidden_states, self._max_length)

    @property
    def is_on_accelerator(self) -> bool:
        return is_accelerator(mesh_of(self.weights))

    def predictor(self, head: HeadConfig) -> TrainablePredictor:
        return make_predictor(head, self.module, self.tokenizer)

    def check_head(self, head: HeadConfig, source: str) -> None:
        check_shapes(self.weights, self.predictor(head).parameter_spec.shapes, source)

    def embedder(self, config: EmbedderConfig | None) -> JaxEmbedder:
        return JaxEmbedder(self.module, self.tokenizer, config)

    def embedder_fingerprint(self) -> str:
        parts = [part for part in ("encoder", "embedding") if part in self.weights]
        return fingerprint_weights({part: self.weights[part] for part in parts})

    def host_weights(self) -> Params:
        return jax.device_get(self.weights)

    def hidden_states(
        self, chunks: Iterable[TextChunk], stateful: bool
    ) -> tuple[list[TokenSequence], list[Float[np.ndarray, "token layer width"]]]:
        """Returns the chunks' texts, and each one's vectors in every layer."""
        require(not stateful or isinstance(self.module, Elmo), "Only ELMo has a state to carry. Leave out stateful.")
        sequences: list[TokenSequence] = []
        hidden_states = []
        if stateful:
            sequences = [sequence for chunk in chunks for sequence in chunk.texts]
            hidden_states = self._stateful_elmo(self.weights["encoder"], sequences)
        else:
            for chunk, results in self._hidden_state_runner.stream(self.weights["encoder"], chunks, _split_by_text):
                sequences += chunk.texts
                hidden_states += results
        return sequences, hidden_states

    def fill_mask(self, text: str, top_k: int) -> list[dict[str, Any]]:
        """Returns the `top_k` likeliest tokens for each [MASK] in the text, with their probabilities."""
        require(top_k > 0, f"top_k must be positive, not {top_k}.")
        predictions = list(self.mask_filler(self.weights, self.mask_filler.tokenize_with_masks([text])))
        require(predictions, f"The text holds no [MASK] within the model's {self._max_length} tokens.")
        candidates = []
        for mask_index, prediction in enumerate(predictions):
            for token_id in np.argsort(-prediction.log_probs)[:top_k].tolist():
                token = self.tokenizer.decode([token_id]).strip()
                score = float(np.exp(prediction.log_probs[token_id]))
                candidates.append({"mask": mask_index, "token": token, "score": score})
        return candidates

    def generate(self, chunks: Iterable[TextChunk], options: DecodingOptions) -> Iterator[tuple[TextChunk, list[str]]]:
        """Yields each chunk of prompts with their texts. A model that learned long outputs may write long ones."""
        usual_max_tokens = DEFAULT_MAX_TOKENS
        if self._head and isinstance(self._head.task, TextToText):
            usual_max_tokens = self._head.task.max_answer_tokens
        decoding = choose_decoding(self.tokenizer, self.module.config, options, usual_max_tokens)
        return self._text_generator(self.weights, chunks, decoding, options.seed)

    def updated_weights(self, weights: Params) -> Params:
        """Returns all the weights, with new values for the parts that are given."""
        parts = ", ".join(self.weights)
        require(isinstance(weights, Mapping), f"with_weights takes a dict with some of the keys {parts}.")
        for part, tree in weights.items():
            require(
                part in self.weights,
                f"The model has no part {part!r}. The keys of its weights are {parts};"
                " give the module's parameters as {'encoder': params}.",
            )
            require(
                isinstance(tree, dict | FrozenDict),
                f"The part {part!r} must be a nested dict of arrays. Convert an NNX state with nnx.to_pure_dict.",
            )
        old_tensors = flatten_dict(self.weights, sep="/")
        new_tensors = flatten_dict(weights, sep="/")
        for name in new_tensors:
            require(name in old_tensors, f"The model has no tensor {name}. Are the weights from another architecture?")
        check_shapes(weights, {part: self.weights[part] for part in weights}, "The dict of new weights")
        tensors = old_tensors | {name: tensor.astype(old_tensors[name].dtype) for name, tensor in new_tensors.items()}
        return unflatten_dict(tensors, sep="/")

    # Each of these keeps its compiled programs between calls.

    @cached_property
    def mask_filler(self) -> MaskFiller:
        return MaskFiller(self.module, self.tokenizer, self.weights)

    @cached_property
    def _text_generator(self) -> TextGenerator:
        return TextGenerator(self.module, self.tokenizer, self.weights)

    @cached_property
    def _stateful_elmo(self) -> StatefulElmo:
        assert isinstance(self.module, Elmo)
        return StatefulElmo(self.module)

    def _hidden_states(
        self, params: Params, inputs: Inputs, execution: ExecutionConfig
    ) -> Float[Array, "row token layer width"]:
        layers: Any = with_execution(self.module, execution).apply({"params": params}, inputs)
        return jnp.stack(layers, axis=2)


def _split_by_text(batch: PackedBatch, hidden_states: np.ndarray, chunk: TextChunk) -> Iterable[np.ndarray]:
    return batch.per_token(hidden_states)
