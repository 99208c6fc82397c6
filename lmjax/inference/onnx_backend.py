"""The part of a `Model` that an exported ONNX graph computes. Nothing here imports JAX."""

import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import Batch, Inputs, NamedArrays, Params
from lmjax.common.errors import UserError, require
from lmjax.inference.embedding import Embedder, EmbeddingPlan, TextPooling
from lmjax.inference.onnx_runner import GRAPH, OnnxRunner, RunGraph
from lmjax.inference.predictor import Predictor
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.models.encoder_config import EncoderConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tokenizers.tokenizer import Tokenizer

VECTORS_OUTPUT = "segment/vectors"
"""The one output of a graph without a head."""

_NO_FEATURES = NamedArrays()


class OnnxBackend:
    """A `Backend` that runs an ONNX graph.

    Its `weights` hold the graph under the key `GRAPH`. A zero-shot classifier adds "head", a linear layer on the
    graph's vectors.
    """

    is_on_accelerator = False

    def __init__(self, description: ModelDescription, tokenizer: Tokenizer, weights: Params) -> None:
        self.weights = weights
        self._encoder_config = description.config
        self._tokenizer = tokenizer

    def predictor(self, head: HeadConfig) -> Predictor:
        return OnnxPredictor(head, self._tokenizer)

    def check_head(self, head: HeadConfig, source: str) -> None:
        """Accepts any head, since the graph holds the trained head, and the user's Flax module is never built."""

    def embedder(self, config: EmbedderConfig | None) -> Embedder:
        require(
            VECTORS_OUTPUT in self.weights[GRAPH].session.output_shapes,
            "This ONNX model gives its task's answers, and no vectors. To embed texts, export the model again with"
            " `lmjax export --format=onnx --head=false`.",
        )
        return OnnxEmbedder(self._encoder_config, self._tokenizer, config)

    def embedder_fingerprint(self) -> str:
        return self.weights[GRAPH].fingerprint

    def host_weights(self) -> Params:
        return self.weights


class OnnxPredictor(Predictor):
    """Answers with a graph of an encoder and a task's head. It computes no loss."""

    def __init__(self, head: HeadConfig, tokenizer: Tokenizer) -> None:
        super().__init__(head, tokenizer)
        self._runner = OnnxRunner(self._outputs_without_loss)

    def _outputs_without_loss(
        self, params: Params, batch: Batch, run_graph: RunGraph, labelled: bool
    ) -> tuple[NamedArrays, None]:
        outputs = run_graph(batch["inputs"], batch["features"], self._skipped_tokens)
        if "head" in params:
            # A zero-shot classifier's head reads unit vectors times `EmbedderConfig.head_scale`, the width's root.
            vectors = outputs.segment["vectors"]
            scaled_vectors = _l2_normalize(vectors) * vectors.shape[-1] ** 0.5
            linear = params["head"]["segment"]
            outputs = NamedArrays(segment={"logits": scaled_vectors @ linear["kernel"] + linear["bias"]})
        return outputs, None


class OnnxEmbedder(Embedder):
    """Embeds with a graph that has the model's pooling and dense layers. It normalises and truncates in NumPy."""

    def __init__(self, encoder_config: EncoderConfig, tokenizer: Tokenizer, config: EmbedderConfig | None) -> None:
        super().__init__(encoder_config, tokenizer, config)
        self._runner = OnnxRunner(_embed_rows)

    def plan(
        self,
        pooling: TextPooling | None = None,
        layer: int = -1,
        normalize: bool | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
    ) -> EmbeddingPlan:
        plan = super().plan(pooling, layer, normalize, prompt_name, dimensions)
        if plan.layer != -1 or plan.embedding.pooling != self._config.pooling:
            raise UserError(
                f"An ONNX model pools only its last layer, and only by {self._config.pooling}."
                " Leave out `pooling` and `layer`, or use the model that it was exported from."
            )
        return plan


def _embed_rows(
    params: Params, inputs: Inputs, run_graph: RunGraph, plan: EmbeddingPlan
) -> Float[np.ndarray, "row slot width"]:
    vectors = run_graph(inputs, _NO_FEATURES, plan.skipped_tokens).segment["vectors"]
    if plan.embedding.normalize:
        vectors = _l2_normalize(vectors)
    vectors = vectors[..., : plan.embedding.truncate_dim]
    if plan.normalize_truncated:
        return _l2_normalize(vectors)
    return vectors


def _l2_normalize(vectors: np.ndarray) -> np.ndarray:
    """Scales each vector to length 1. A vector of zeros stays as it is."""
    lengths = np.sqrt(np.vecdot(vectors, vectors))
    return vectors / np.maximum(lengths, 1e-12)[..., None]
