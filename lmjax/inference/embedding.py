"""Computing one vector for each text."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, get_args
from weakref import WeakValueDictionary

import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import Params
from lmjax.common.errors import require
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.batching import BatchRunner, TextChunk
from lmjax.inference.prompts import prompt_length
from lmjax.inference.saved_model import ModelDescription
from lmjax.inference.texts import tokenize_chunks
from lmjax.models.embedder_config import EMPTY_PROMPTS, EmbedderConfig
from lmjax.models.encoder_config import EncoderConfig
from lmjax.models.static_config import StaticEmbedderConfig
from lmjax.tokenizers.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

TextPooling = Literal["mean", "cls", "last", "max"]
_TEXT_POOLINGS = get_args(TextPooling)

_warned_about: WeakValueDictionary[int, ModelDescription] = WeakValueDictionary()
"""The loaded models that `warn_if_not_embedder` has warned about, by their descriptions' ids."""


@dataclass(frozen=True)
class EmbeddingPlan:
    """The steps from a text to its vector: the model's defaults, as the caller's options change them."""

    embedding: EmbedderConfig
    layer: int = -1
    """The encoder's layer that is pooled. It counts back from the last, at -1."""
    prompt: str = ""
    skipped_tokens: int = 0
    """The tokens at each text's start that the pooling leaves out."""
    normalize_truncated: bool = False
    """Whether the vector is scaled to length 1 after `truncate_dim` has cut it."""


@dataclass
class EmbeddingCounts:
    """How many texts a stream had, and how many of them were truncated or empty."""

    texts: int = 0
    truncated: int = 0
    empty: int = 0
    zeros: int = 0
    """The texts whose vectors are zeros: the empty ones, and those without a token that a table of vectors knows."""


def warn_if_not_embedder(description: ModelDescription) -> None:
    """Warns, once for each loaded model, if an encoder was never trained to give a text one vector.

    Word vectors get no warning, since their mean is what they are known for.
    """
    if description.embedding or not description.config.is_contextual or id(description) in _warned_about:
        return
    _warned_about[id(description)] = description
    logger.warning(
        "This model was not trained as an embedder, so a text's vector is the mean of its tokens', which compares"
        " texts poorly. Use a sentence embedder, such as sentence-transformers/all-MiniLM-L6-v2, or train this model"
        " into one with `lmjax finetune` and `task=embedding`."
    )


class Embedder:
    """Turns texts into vectors. `JaxEmbedder` or `OnnxEmbedder` computes them. A sentence embedder has a `config`."""

    _runner: BatchRunner
    """Given the plan as its static argument, it returns a batch's finished vectors, as `[row, slot, width]`."""

    def __init__(self, encoder_config: EncoderConfig, tokenizer: Tokenizer, config: EmbedderConfig | None) -> None:
        self._encoder_config = encoder_config
        self._tokenizer = tokenizer
        self._config = config or EmbedderConfig(max_length=tokenizer.model_max_length)

    def plan(
        self,
        pooling: TextPooling | None = None,
        layer: int = -1,
        normalize: bool | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
    ) -> EmbeddingPlan:
        """Returns the model's steps from a text to its vector, as the caller's options change them.

        Another pooling or layer leaves out the model's dense layers, which were trained on its own pooling.
        `dimensions` keeps a vector's first elements, and scales them to length 1 again if the whole vector was.
        """
        embedding = self._config
        num_layers = self._encoder_config.layers + 1  # The embeddings count as layer 0.
        choices = ", ".join(_TEXT_POOLINGS)
        require(pooling in (None, *_TEXT_POOLINGS), f"`pooling` must be one of {choices}, not {pooling!r}.")
        require(
            pooling or embedding.is_supported,
            f"The model was saved without its own pooling ({embedding.pooling})."
            f" Load the original folder, or give `pooling`, one of {choices}.",
        )
        require(
            pooling in (None, "mean") or self._encoder_config.is_contextual,
            "Word vectors and static embedders are pooled by their mean. Use `pooling=mean`.",
        )
        require(
            -num_layers <= layer < num_layers, f"`layer={layer}` is outside this model's layers, 0 to {num_layers - 1}."
        )
        if layer >= 0:
            layer -= num_layers
        if pooling not in (None, embedding.pooling) or layer != -1:
            embedding = replace(embedding, pooling=pooling or embedding.pooling, layers=(), truncate_dim=None)
        if normalize is not None:
            embedding = replace(embedding, normalize=normalize)
        prompt = self._prompt(prompt_name)
        skipped_tokens = 0
        if not embedding.include_prompt:
            skipped_tokens = prompt_length(prompt, self._tokenizer)
        normalize_truncated = bool(normalize and embedding.truncate_dim)
        if dimensions is not None:
            full_width = embedding.widths(self._encoder_config.width)[-1]
            require(
                isinstance(dimensions, int | np.integer) and 0 < dimensions <= full_width,
                f"`dimensions={dimensions!r}` must be a whole number from 1 to {full_width}, this model's width.",
            )
            embedding = replace(embedding, truncate_dim=int(dimensions))
            normalize_truncated = embedding.normalize
        return EmbeddingPlan(embedding, layer, prompt, skipped_tokens, normalize_truncated)

    def width(self, plan: EmbeddingPlan) -> int:
        """Returns the size of the vectors."""
        full_width = plan.embedding.widths(self._encoder_config.width)[-1]
        return min(full_width, plan.embedding.truncate_dim or full_width)

    def stream(
        self, weights: Params, texts: Iterable[str], plan: EmbeddingPlan, counts: EmbeddingCounts
    ) -> Iterator[Float[np.ndarray, "text width"]]:
        """Yields float32 vectors for some thousands of texts at a time, in their order.

        A text that is empty, or all white space, gets zeros. `counts` is updated as the vectors are yielded.
        """
        empty_flags: deque[bool] = deque()  # The texts are read on another thread, ahead of their vectors.

        def add_prompts() -> Iterator[str]:
            for text in texts:
                is_empty = not text or text.isspace()
                empty_flags.append(is_empty)
                yield "" if is_empty else plan.prompt + text

        for vectors, num_truncated in self._embed_chunks(weights, add_prompts(), plan):
            are_empty = [empty_flags.popleft() for _ in range(len(vectors))]
            if any(are_empty):
                vectors[are_empty] = 0
            counts.texts += len(vectors)
            counts.zeros += len(vectors) - int(np.count_nonzero(vectors.any(axis=1)))
            counts.empty += sum(are_empty)
            counts.truncated += num_truncated
            yield vectors

    def _embed_chunks(
        self, weights: Params, texts: Iterable[str], plan: EmbeddingPlan
    ) -> Iterator[tuple[np.ndarray, int]]:
        """Yields each chunk's vectors, and how many of its texts were cut."""

        def unpack(packed: PackedBatch, vectors: np.ndarray, chunk: TextChunk) -> np.ndarray:
            return packed.per_text(vectors)

        chunks = tokenize_chunks(
            self._tokenizer, texts, self._max_length(plan), self._max_characters(plan), needs_offsets=False
        )
        for chunk, rows in self._runner.stream(weights, chunks, unpack, plan):
            yield np.array(rows, np.float32), sum(text.truncated for text in chunk.texts)

    def _max_length(self, plan: EmbeddingPlan) -> int:
        encoder_limit = self._encoder_config.max_length
        return min(plan.embedding.max_length or encoder_limit, encoder_limit)

    def _max_characters(self, plan: EmbeddingPlan) -> int | None:
        """Returns the most characters that are read of a text. Only model2vec's static embedders have such a limit."""
        config = self._encoder_config
        if isinstance(config, StaticEmbedderConfig) and config.characters_per_token and plan.embedding.max_length:
            return config.characters_per_token * self._max_length(plan)
        return None

    def _prompt(self, name: str | None) -> str:
        if name is None:
            return self._config.default_prompt
        prompts = dict.fromkeys(EMPTY_PROMPTS, "") | {prompt.name: prompt.text for prompt in self._config.prompts}
        require(name in prompts, f"`prompt_name` must be one of {', '.join(prompts)} for this model, not {name!r}.")
        return prompts[name]
