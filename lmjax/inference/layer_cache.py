"""A frozen encoder's layers, computed once and kept on disk."""

import hashlib
import logging
import math
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import accumulate
from pathlib import Path

import flax.linen as nn
import numpy as np
from jaxtyping import Float

from lmjax.common.arrays import Array, Inputs, Params
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.jax_runner import JaxRunner
from lmjax.io.cache import cache_folder, digest, load_or_build, remove_entry
from lmjax.models.task_model import TaskModel, encode_layers
from lmjax.models.weights import fingerprint_weights
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.tokenizers.encoding import TokenSequence

logger = logging.getLogger(__name__)

_BYTES_PER_FLOAT = 4
_FILE = "layers.bin"


@dataclass(frozen=True)
class LayerCache:
    """The encoder's layers for a fixed set of texts, mapped from a file."""

    layers: Float[np.ndarray, "token layer width"]
    """The tokens of all texts, end to end."""
    starts: dict[str, int]
    """The index of each text's first token, by the text's hash."""

    def batch_layers(self, packed: PackedBatch) -> Float[np.ndarray, "row token layer width"]:
        """Returns the layers of a batch's texts where the batch has their tokens, with zeros in the padding."""
        batch = np.zeros((packed.shape.rows, packed.shape.length, *self.layers.shape[1:]), np.float32)
        for index, row, _, columns in packed.text_locations():
            start = self.starts[_hash_text(packed.texts[index])]
            num_tokens = columns.stop - columns.start
            batch[row, columns] = self.layers[start : start + num_tokens]
        return batch


def cache_layers(
    model: TaskModel, encoder_params: Params, texts: Iterable[TokenSequence], max_gigabytes: float
) -> LayerCache | None:
    """Returns the layers that the model's head reads for all the texts, or None if they cannot be kept.

    An earlier run's layers are reused. The cache stays within `max_gigabytes` by dropping what was used longest ago.
    """
    texts_by_hash = {_hash_text(text): text for text in texts}
    hashes = sorted(texts_by_hash)
    distinct_texts = [texts_by_hash[text_hash] for text_hash in hashes]
    *starts, num_tokens = accumulate((len(text.ids) for text in distinct_texts), initial=0)
    config = model.encoder.config
    num_layers = config.layers + 1 if model.mixes_layers else 1
    shape = (num_tokens, num_layers, config.width)
    size = _BYTES_PER_FLOAT * math.prod(shape)
    max_size = max_gigabytes * 1e9
    if size > max_size:
        logger.info(f"The frozen layers take {size / 1e9:.2g} GB, over `cache_gb`, so each step computes its own.")
        return None
    cache_root = cache_folder() / "layers"

    def build(folder: Path) -> None:
        _evict_least_recently_used(cache_root, max_size - size)
        if shutil.disk_usage(cache_root).free < 1.1 * size:
            raise OSError(f"its disk has no room for {size / 1e9:.2g} GB")
        logger.info(f"Computing the frozen layers of {num_tokens:,} tokens, {size / 1e9:.2g} GB, into {cache_root}.")
        folder.mkdir()
        bytes_per_token = _BYTES_PER_FLOAT * num_layers * config.width
        byte_offsets = [start * bytes_per_token for start in starts]
        _write_layers(folder / _FILE, model, encoder_params, distinct_texts, byte_offsets)

    def load(folder: Path) -> np.ndarray:
        layers = np.asarray(np.memmap(folder / _FILE, "<f4", "r", shape=shape))
        (folder / _FILE).touch()  # The file's time says when it was last used.
        return layers

    weights_hash = fingerprint_weights(encoder_params)
    key = [asdict(config), str(model.encoder.dtype), weights_hash, model.piece_length, shape, digest(hashes)]
    try:
        layers = load_or_build(cache_root, key, build, load)
    except OSError as error:
        logger.warning(f"The frozen layers cannot be kept in {cache_root} ({error}), so each step computes its own.")
        return None
    return LayerCache(layers, dict(zip(hashes, starts, strict=True)))


def _write_layers(
    path: Path, model: TaskModel, encoder_params: Params, texts: list[TokenSequence], byte_offsets: list[int]
) -> None:
    """Runs the encoder over the texts, and writes each text's layers at its offset in the file."""

    def encode(params: Params, inputs: Inputs, execution: ExecutionConfig) -> Array:
        apply = nn.apply(encode_layers, with_execution(model.encoder, execution))
        return apply({"params": params}, inputs, model.piece_length, model.mixes_layers)

    runner = JaxRunner(encode, model.encoder.config.max_length, piece_length=model.piece_length)
    with path.open("wb") as file:
        for packed, layers in runner.run(encoder_params, texts):
            for index, row, _, columns in packed.text_locations():
                file.seek(byte_offsets[index])
                file.write(layers[row, columns].astype("<f4").tobytes())


def _hash_text(text: TokenSequence) -> str:
    """Returns a hash of all that an encoder reads of a text. ELMo reads spellings, whatever the vocabulary."""
    tokens = text.ids if text.spellings is None else text.spellings
    text_hash = hashlib.blake2b(tokens.tobytes() + text.token_types.tobytes(), digest_size=16)
    if text.cases is not None:
        text_hash.update(text.cases.tobytes())
    return text_hash.hexdigest()


def _evict_least_recently_used(cache_root: Path, max_bytes: float) -> None:
    """Removes entries until the rest fit. A run that has mapped a file can still read it after its removal."""
    with suppress(FileNotFoundError):  # Another run may be removing entries too.
        newest_first = sorted(cache_root.glob(f"[!.]*/{_FILE}"), key=lambda file: file.stat().st_mtime, reverse=True)
        total_bytes = 0
        for file in newest_first:
            total_bytes += file.stat().st_size
            if total_bytes > max_bytes:
                remove_entry(file.parent)
