"""Keeps texts' vectors on disk by the model's and the text's content, so that no text is embedded twice."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import batched
from lmjax.inference.max_length import without_truncation_warnings
from lmjax.inference.model import Model, backend_of
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.search.cache_keys import open_cache, tokenizer_key

logger = logging.getLogger(__name__)

_KEYS_PER_LOOKUP = 4096
# The texts that are embedded between two writes to the cache, and so the most work that an interruption loses.
_CPU_TEXTS_PER_WRITE = 512
_ACCELERATOR_TEXTS_PER_WRITE = 16_384
_SECONDS_BETWEEN_LOGS = 30


class VectorCache:
    """Gives a model's vectors for texts under one of its prompts, and embeds only those that it has not seen before.

    The vectors have the model's full width, so that they serve for any `dimensions`. A long text is truncated.
    """

    def __init__(self, model: Model, prompt_name: str | None, enabled: bool = True) -> None:
        self._model = model
        self._prompt_name = prompt_name
        self._width = (model.description.embedding or EmbedderConfig()).widths(model.config.width)[-1]
        key = _model_key(model, prompt_name) if enabled else []
        self._cache = open_cache("vectors", key, enabled)

    def vectors(
        self, keys: np.ndarray, read_text: Callable[[int], str]
    ) -> Iterator[tuple[list[int], Float[np.ndarray, "text width"]]]:
        """Streams indices into `keys` with their texts' vectors, in no particular order, until each has come once.

        `keys` holds the `text_key` of each text, and `read_text` returns the text at an index.
        """
        missing: list[int] = []
        for indices in batched(range(len(keys)), _KEYS_PER_LOOKUP):
            key_by_index = dict(zip(indices, keys[indices].tolist(), strict=True))
            stored = self._cache.get(list(key_by_index.values()))
            found = [index for index in indices if key_by_index[index] in stored]
            missing += [index for index in indices if key_by_index[index] not in stored]
            data = b"".join(stored[key_by_index[index]] for index in found)
            yield found, np.frombuffer(data, "<f4").reshape(len(found), self._width)

        for indices in self._batches_with_progress(missing, len(keys)):
            with without_truncation_warnings():
                texts = [read_text(index) for index in indices]
                vectors = self._model.embed(texts, prompt_name=self._prompt_name, dimensions=self._width)
            rows = [vector.astype("<f4").tobytes() for vector in vectors]
            self._cache.put(dict(zip(keys[indices].tolist(), rows, strict=True)))
            yield indices, vectors

    def _batches_with_progress(self, missing: Sequence[int], num_texts: int) -> Iterator[list[int]]:
        if not missing:
            return
        logger.info(f"Passages to embed: {len(missing):,}. Found in the cache: {num_texts - len(missing):,}.")
        batch_size = _CPU_TEXTS_PER_WRITE
        if backend_of(self._model).is_on_accelerator:
            batch_size = _ACCELERATOR_TEXTS_PER_WRITE
        last_log = time.monotonic()
        for start in range(0, len(missing), batch_size):
            if time.monotonic() - last_log > _SECONDS_BETWEEN_LOGS:
                logger.info(f"Embedded {start:,} of {len(missing):,} passages.")
                last_log = time.monotonic()
            yield list(missing[start : start + batch_size])


def _model_key(model: Model, prompt_name: str | None) -> list:
    """Returns all that a text's full vector depends on, besides the text."""
    plan = backend_of(model).embedder(model.description.embedding).plan(prompt_name=prompt_name)
    steps = replace(plan.embedding, prompts=(), default_prompt_name=None, similarity=None, truncate_dim=None)
    return [
        backend_of(model).embedder_fingerprint(),
        _changed_fields(model.config),
        _changed_fields(steps),
        tokenizer_key(model.tokenizer),
        plan.prompt,
        model.dtype,
    ]


def _changed_fields(value: Any) -> Any:
    """Returns a config's fields that differ from their defaults, so that a release with a new field keeps its keys."""
    if isinstance(value, tuple):
        return [_changed_fields(item) for item in value]
    if not is_dataclass(value):
        return value
    changed = [field.name for field in fields(value) if getattr(value, field.name) != field.default]
    return {name: _changed_fields(getattr(value, name)) for name in changed}
