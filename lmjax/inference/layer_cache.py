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

from lmjax.common.arrays import Array, Inputs, Params
from lmjax.data.batching.packing import PackedBatch
from lmjax.inference.batching import BatchRunner
from lmjax.io.cache import cache_folder, digest, load_or_build, remove_entry
from lmjax.models.task_model import TaskModel, encode_layers
from lmjax.models.weights import fingerprint_weights
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.module import with_execution
from lmjax.tokenizers.tokenizer import TokenSequence

logger = logging.getLogger(__name__)

_FILE = "layers.bin"


@dataclass(frozen=True)
class LayerCache:
    layers: np.ndarray
    """[token, layer, width] The texts end to end."""
    starts: dict[str, int]

    def spread(self, packed: PackedBatch) -> np.ndarray:
        """`[row, token, layer, width]`, with zeros in the padding."""
        rows = np.zeros((*packed.shape[:2], *self.layers.shape[1:]), np.float32)
        for index, row, _, columns in packed.text_locations():
            start = self.starts[_name(packed.texts[index])]
            rows[row, columns] = self.layers[start : start + columns.stop - columns.start]
        return rows


def cache_layers(
    model: TaskModel, params: Params, texts: Iterable[TokenSequence], gigabytes: float
) -> LayerCache | None:
    """All the texts' layers, or None if they do not fit. To make room, what was used longest ago goes first."""
    named = dict(sorted({_name(text): text for text in texts}.items()))
    *starts, tokens = accumulate((len(text.ids) for text in named.values()), initial=0)
    encoder, parent = model.encoder, cache_folder() / "layers"
    shape = (tokens, encoder.config.layers + 1 if model.mixes_layers else 1, encoder.config.width)
    size = 4 * math.prod(shape)
    if size > gigabytes * 1e9:
        logger.info(f"The frozen layers take {size / 1e9:.2g} GB, over `cache_gb`, so each step computes its own.")
        return None

    def read(weights: Params, inputs: Inputs, execution: ExecutionConfig) -> Array:
        return nn.apply(encode_layers, with_execution(encoder, execution))(
            {"params": weights}, inputs, model.piece_length, model.mixes_layers
        )

    def build(folder: Path) -> None:
        _shrink(parent, gigabytes * 1e9 - size)
        if shutil.disk_usage(parent).free < 1.1 * size:
            raise OSError(f"its disk has no room for {size / 1e9:.2g} GB")
        logger.info(f"Computing the frozen layers of {tokens:,} tokens, {size / 1e9:.2g} GB, into {parent}.")
        folder.mkdir()
        runner = BatchRunner(read, encoder.config.max_length, segment_length=model.piece_length)
        with (folder / _FILE).open("wb") as file:
            for packed, layers in runner.run(params, list(named.values())):
                for index, row, _, columns in packed.text_locations():
                    file.seek(size // tokens * starts[index])
                    file.write(layers[row, columns].astype("<f4").tobytes())

    def open_(folder: Path) -> np.ndarray:
        layers = np.asarray(np.memmap(folder / _FILE, "<f4", "r", shape=shape))
        (folder / _FILE).touch()
        return layers

    key = [
        asdict(encoder.config),
        str(encoder.dtype),
        fingerprint_weights(params),
        model.piece_length,
        shape,
        digest([*named]),
    ]
    try:
        return LayerCache(load_or_build(parent, key, build, open_), dict(zip(named, starts, strict=True)))
    except OSError as error:
        logger.warning(f"The frozen layers cannot be kept in {parent} ({error}), so each step computes its own.")
        return None


def _name(text: TokenSequence) -> str:
    """A hash of what an encoder reads. ELMo reads spellings, whatever the vocabulary."""
    tokens = text.ids if text.spellings is None else text.spellings
    cases = b"" if text.cases is None else text.cases.tobytes()
    return hashlib.blake2b(tokens.tobytes() + text.token_types.tobytes() + cases, digest_size=16).hexdigest()


def _shrink(parent: Path, room: float) -> None:
    """A run that has mapped a file can still read it after its removal."""
    with suppress(FileNotFoundError):  # another run is making room too
        files = sorted(parent.glob(f"[!.]*/{_FILE}"), key=lambda file: -file.stat().st_mtime)
        for file, total in zip(files, accumulate(file.stat().st_size for file in files), strict=True):
            if total > room:
                remove_entry(file.parent)
