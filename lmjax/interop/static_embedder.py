"""Reading and writing a static embedder: a tokenizer.json, and a table with a vector for each of its tokens.

model2vec and sentence-transformers' StaticEmbedding both average a text's vectors, and name the table differently.
model2vec also leaves out unknown tokens, and keeps its length and normalisation in a config.json.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from jaxtyping import Float
from safetensors.numpy import save

from lmjax.common.errors import require
from lmjax.interop.checks import check_finite, check_setting
from lmjax.interop.hf.tensor_layout import Tensors
from lmjax.interop.hf.weights import read_safetensors
from lmjax.io import limits
from lmjax.io.storage import write_json
from lmjax.models.static_config import StaticEmbedderConfig
from lmjax.tokenizers.single_files import report_errors_for
from lmjax.tokenizers.static_tokenizer import StaticTokenizer
from lmjax.tokenizers.tokenizer_settings import read_optional_json
from lmjax.tokenizers.vocabularies import read_vocabulary

_MODULE_TABLE = "embedding.weight"
_MODEL2VEC_TABLE = "embeddings"
_MODEL2VEC_MAX_LENGTH = 512  # model2vec's default, for a config.json that states none


class StaticCheckpoint(NamedTuple):
    """All that a static embedder's own folder holds, in lmjax's terms."""

    config: StaticEmbedderConfig
    table: Float[np.ndarray, "token width"]
    """Each token's vector. The last row is zeros, for the token that `StaticTokenizer` appends."""
    tokenizer: StaticTokenizer
    max_length: int | None
    normalize: bool | None = None
    """What model2vec's config.json says. A StaticEmbedding leaves that to the modules after it."""


def read_static_embedder(folder: Path) -> StaticCheckpoint:
    """Reads the folder that holds the table. A quantised table is expanded to one float32 vector for each token."""
    weights_path = folder / "model.safetensors"
    require(weights_path.exists(), f"{folder} has no model.safetensors, which holds a static embedder's vectors.")
    tensors = read_safetensors([weights_path])
    is_model2vec = _MODEL2VEC_TABLE in tensors
    tokenizer, truncation = _read_tokenizer(folder / "tokenizer.json", drops_unknown=is_model2vec)
    table = _expand_table(tensors, tokenizer.vocab_size - 1, weights_path)
    _zero_unread_rows(table, tokenizer)
    width = table.shape[1]

    if not is_model2vec:
        tokenizer = tokenizer.with_settings(truncation_side=truncation.get("direction", "right"))
        max_length = _length_limit(truncation.get("max_length"), folder / "tokenizer.json")
        return StaticCheckpoint(StaticEmbedderConfig(width=width), table, tokenizer, max_length)

    # model2vec reads only these two keys. The others record how the model was made.
    config_path = folder / "config.json"
    settings = read_optional_json(config_path)
    normalize = settings.get("normalize")
    check_setting("normalize", normalize, bool | None, config_path)
    max_length = _length_limit(settings.get("max_length", _MODEL2VEC_MAX_LENGTH), config_path)
    config = StaticEmbedderConfig(width=width, drops_unknown=True, characters_per_token=tokenizer.median_token_length())
    return StaticCheckpoint(config, table, tokenizer, max_length, normalize)


def write_static_embedder(folder: Path, model: StaticCheckpoint) -> None:
    """Writes the table and the tokenizer into a new folder, as the library that the model came from does."""
    table = np.array(model.table, np.float32)
    _zero_unread_rows(table, model.tokenizer)
    pipeline = model.tokenizer.published_pipeline()
    if model.max_length:
        pipeline.enable_truncation(model.max_length, direction=model.tokenizer.truncation_side)

    folder.mkdir()
    (folder / "tokenizer.json").write_text(pipeline.to_str(), "utf-8")
    table_name = _MODULE_TABLE
    if model.config.drops_unknown:
        table_name = _MODEL2VEC_TABLE
        settings = {
            "model_type": "model2vec",
            "architectures": ["StaticModel"],
            "hidden_dim": model.config.width,
            "normalize": bool(model.normalize),
            "max_length": model.max_length,
        }
        write_json(folder / "config.json", settings)
    (folder / "model.safetensors").write_bytes(save({table_name: table[:-1]}, metadata={"format": "pt"}))


def _read_tokenizer(path: Path, drops_unknown: bool) -> tuple[StaticTokenizer, dict[str, Any]]:
    """Returns the tokenizer, and the file's settings for truncation."""
    require(path.exists(), f"{path.parent} has no tokenizer.json, which a static embedder needs.")
    with report_errors_for(path):
        steps = read_vocabulary(path).pipeline
        require(steps, "it describes no tokenizer")
        pipeline = tokenizers.Tokenizer.from_str(json.dumps(steps))
        truncation = pipeline.truncation or {}
        tokenizer = StaticTokenizer(pipeline, drops_unknown)
        require(tokenizer.specials.pad == tokenizer.vocab_size - 1, "its tokens are not numbered consecutively")
    return tokenizer, truncation


def _expand_table(tensors: Tensors, num_tokens: int, path: Path) -> Float[np.ndarray, "token width"]:
    """Returns each token's vector, and then a row of zeros.

    In model2vec, tokens may share a row through "mapping", and each multiplies its row by its entry in "weights".
    """
    table_name = _MODEL2VEC_TABLE if _MODEL2VEC_TABLE in tensors else _MODULE_TABLE
    for name in tensors:
        require(
            name in (table_name, "mapping", "weights"),
            f"{path} holds the tensor {name:.80}, which is no part of a static embedder with dense vectors.",
        )
    require(table_name in tensors, f"{path} lacks the tensor {_MODULE_TABLE} or {_MODEL2VEC_TABLE}.")
    stored = tensors[table_name]
    require(stored.ndim == 2 and stored.size, f"{path}: {table_name} has shape {stored.shape}, and must be a matrix.")
    limits.check("dimension", stored.shape[1], path, "the vectors' width")
    for name, tensor in tensors.items():
        if name != table_name:
            require(tensor.ndim == 1, f"{path}: {name} has shape {tensor.shape}, and must have one entry a token.")
        if name != table_name or "mapping" not in tensors:
            require(
                len(tensor) >= num_tokens,
                f"{path}: {name} has {len(tensor):,} rows, and tokenizer.json has {num_tokens:,} tokens.",
            )

    rows = tensors.get("mapping", np.arange(num_tokens))[:num_tokens]
    require(
        np.issubdtype(rows.dtype, np.integer) and rows.min() >= 0 and rows.max() < len(stored),
        f"{path}: mapping must hold row numbers of {table_name}, from 0 to {len(stored) - 1:,}.",
    )
    limits.check_unpacked(num_tokens * stored[0].nbytes, path.stat().st_size, path)
    table = np.zeros((num_tokens + 1, stored.shape[1]), np.float32)
    table[:-1] = stored[rows]
    if "weights" in tensors:
        table[:-1] *= tensors["weights"][:num_tokens, None].astype(np.float32)
    check_finite({table_name: table}, path)
    return table


def _zero_unread_rows(table: np.ndarray, tokenizer: StaticTokenizer) -> None:
    """Zeroes the vector of a token that is left out. Where it is averaged in after all, it then turns no vector."""
    if tokenizer.dropped_id is not None:
        table[tokenizer.dropped_id] = 0


def _length_limit(stated: Any, path: Path) -> int | None:
    """Returns the stated limit on a text's tokens, or None if there is none below lmjax's own."""
    if stated is None:
        return None
    require(type(stated) is int and stated > 0, f"{path}: max_length cannot be {stated!r:.60}.")
    if stated > StaticEmbedderConfig.max_length:
        return None
    return stated
