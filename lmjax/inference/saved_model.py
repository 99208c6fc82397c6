"""The saved-model format: `lmjax.json`, the tokenizer's files, and `params/` written by Orbax. No pickle, no code."""

from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, cast, get_args

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from jax.typing import DTypeLike

from lmjax.common.arrays import Params
from lmjax.common.errors import UserError, require
from lmjax.interop.checks import check_finite, check_orbax_names, check_orbax_shapes, check_settings
from lmjax.io import limits
from lmjax.io.model_files import read_json, read_small_file
from lmjax.io.storage import atomic_write, write_json
from lmjax.models.baselines import ReadoutConfig
from lmjax.models.encoders import ENCODER_CONFIGS, Encoder, EncoderConfig, make_encoder
from lmjax.models.pooling import Pooling
from lmjax.models.sentence_embedding import POOLING_MODES, EmbedderConfig, EmbeddingLayer, Prompt
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.catalog import task_from_json, task_to_json
from lmjax.tokenizers.tokenizer import Tokenizer

VERSION = 1
DESCRIPTION_FILE = "lmjax.json"
TRAINED_TEXTS_FILE = "trained_texts.bin"
EMBEDDING_PARTS = ("embedding",)
"""The parts of the weights that come from a sentence embedder's modules. The first release loaded none of them."""


@dataclass(frozen=True)
class ModelDescription:
    """All of a model but its tokenizer and its weights."""

    config: EncoderConfig
    vocab_size: int
    head: HeadConfig | None = None
    embedding: EmbedderConfig | None = None
    """How `embed` turns a text into a vector, if the model names its own way."""
    trained_texts: bytes = field(default=b"", repr=False)
    """Eight bytes of a hash for each text that fine-tuning trained on, by which `evaluate` knows those texts."""

    @property
    def task_head(self) -> HeadConfig:
        if self.head is None:
            raise UserError("This model has no task head. Give it one with `lmjax finetune`.")
        return self.head

    def build_encoder(self, dtype: DTypeLike) -> Encoder:
        return make_encoder(self.config, dtype, self.vocab_size)


def write_description(folder: Path, description: ModelDescription, tokenizer: Tokenizer) -> None:
    """The description goes last, so a folder that has one has its tokenizer too."""
    tokenizer.save(folder)
    if description.trained_texts:
        with atomic_write(folder / TRAINED_TEXTS_FILE) as draft:
            draft.write_bytes(description.trained_texts)
    head, kind = (
        description.head,
        next(name for name, cls in ENCODER_CONFIGS.items() if isinstance(description.config, cls)),
    )
    content = {
        "version": VERSION,
        "encoder": {"kind": kind, **asdict(description.config)},
        "vocab_size": description.vocab_size,
        "head": None if head is None else asdict(replace(head, task=cast(Any, task_to_json(head.task)))),
        "embedding": description.embedding and asdict(description.embedding),
    }
    write_json(folder / DESCRIPTION_FILE, content)


def read_description(folder: Path) -> ModelDescription:
    path = folder / DESCRIPTION_FILE
    content = read_json(path, VERSION)
    try:
        encoder = dict(content["encoder"])
        kind = encoder.pop("kind")
        require(kind in ENCODER_CONFIGS, "its kind of encoder is unknown")
        head = _read_head(content["head"])
        embedding = _read_embedding(content.get("embedding"))
        description = ModelDescription(ENCODER_CONFIGS[kind](**encoder), int(content["vocab_size"]), head, embedding)
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        cause = str(error).rstrip(".") if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise UserError(f"{path} describes no valid model ({cause}). If a newer lmjax saved it, upgrade.") from None
    check_settings(description, path)
    if (folder / TRAINED_TEXTS_FILE).exists():
        description = replace(description, trained_texts=read_small_file(folder / TRAINED_TEXTS_FILE))
    return description


def _read_head(stored: dict[str, Any] | None) -> HeadConfig | None:
    if not stored:
        return None
    readout = stored.get("readout")
    if readout:
        readout = ReadoutConfig(**readout)
    require(not readout or readout.hidden, "its readout has no hidden size")
    embedding = _read_embedding(stored.get("embedding"))
    head = HeadConfig(**{**stored, "task": task_from_json(stored["task"]), "readout": readout, "embedding": embedding})
    if embedding:
        is_known = embedding.is_supported and head.pooling == embedding.pooling
    else:
        is_known = head.pooling in (None, *get_args(Pooling))
    require(is_known, f"its head's pooling cannot be {head.pooling!r:.60}")
    return head


def _read_embedding(stored: dict[str, Any] | None) -> EmbedderConfig | None:
    if not stored:
        return None
    if "layers" not in stored:  # The first release stored an embedder's length, but cut texts at the encoder's limit.
        stored = stored | {"layers": (), "max_length": None}
    layers = tuple(EmbeddingLayer(**layer) for layer in stored["layers"])
    limits.check("layers", len(layers), DESCRIPTION_FILE, "the number of its embedding's layers")
    prompts = tuple(Prompt(**prompt) for prompt in stored.get("prompts", ()))
    embedding = EmbedderConfig(**{**stored, "layers": layers, "prompts": prompts})
    require(len(embedding.modes) <= len(POOLING_MODES), "its embedding has too many pooling modes")
    sizes = [embedding.max_length, embedding.truncate_dim, *(layer.width for layer in layers if layer.kind == "dense")]
    require(all(size is None or size > 0 for size in sizes), "its embedding has a size that is not positive")
    return embedding


def save_model(folder: Path, description: ModelDescription, tokenizer: Tokenizer, weights: Params) -> None:
    """By Orbax's handler alone. Its checkpointers count their saves, and every host must have the same count."""
    import orbax.checkpoint as ocp
    from etils import epath

    require(not folder.exists(), f"{folder} exists. Remove it or choose another folder.")
    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    with (
        atomic_write(folder) as draft,
        closing(ocp.StandardCheckpointHandler(multiprocessing_options=alone)) as handler,
    ):
        write_description(draft, description, tokenizer)
        (path := epath.Path(draft.resolve() / "params")).mkdir()
        handler.save(path, args=ocp.args.StandardSave(jax.device_get(weights)))
        handler.finalize(path)


def read_weights(folder: Path) -> Params:
    """As NumPy arrays, whatever devices they were saved from."""
    import orbax.checkpoint as ocp
    from etils import epath

    try:
        check_orbax_names(folder)
        with closing(ocp.PyTreeCheckpointHandler()) as handler:
            path = epath.Path(folder.resolve())
            check_orbax_shapes(tree := handler.metadata(path).tree, folder)
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
            weights = handler.restore(path, args=ocp.args.PyTreeRestore(restore_args=as_numpy))
        check_finite(flatten_dict(weights, sep="/"), folder)
        return weights
    except UserError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds
        raise UserError(f"The weights in {folder} are missing or damaged ({str(error)[:150]}).") from error
