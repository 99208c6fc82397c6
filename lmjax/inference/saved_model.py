"""The saved-model format: lmjax.json, the tokenizer's files, and params/ written by Orbax. No pickle, no code."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from lmjax.common.arrays import Params
from lmjax.common.errors import UserError, require
from lmjax.config.validation import dataclass_from_json
from lmjax.interop.checks import check_sizes
from lmjax.interop.hf.families import get_family
from lmjax.io import limits
from lmjax.io.model_files import read_json, read_small_file
from lmjax.io.storage import atomic_write, write_json
from lmjax.models.embedder_config import POOLING_MODES, EmbedderConfig
from lmjax.models.encoder_config import ENCODER_CONFIGS, EncoderConfig, Pooling
from lmjax.models.static_config import StaticEmbedderConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.catalog import task_from_json, task_to_json
from lmjax.tokenizers.loading import load_tokenizer
from lmjax.tokenizers.static_tokenizer import StaticTokenizer
from lmjax.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    from jax.typing import DTypeLike

    from lmjax.models.encoders import Encoder

VERSION = 1
DESCRIPTION_FILE = "lmjax.json"
RECORD_FILE = "training.json"
TRAINED_TEXTS_FILE = "trained_texts.bin"
EMBEDDING_PARTS = ("embedding",)
"""The top-level keys of the weights that come from a sentence embedder's modules. The first release had none."""


@dataclass(frozen=True)
class ModelDescription:
    """All of a model but its tokenizer and its weights. It is stored as lmjax.json."""

    config: EncoderConfig
    vocab_size: int
    head: HeadConfig | None = None
    embedding: EmbedderConfig | None = None
    """How `embed` turns a text into a vector, if the model is a sentence embedder."""
    trained_texts: bytes = field(default=b"", repr=False)
    """An 8-byte hash of each text that fine-tuning trained on, so that `evaluate` can count such texts in its data."""

    def __post_init__(self) -> None:
        if self.config.family:
            get_family(self.config.family)  # It refuses an unknown name.

    @property
    def task_head(self) -> HeadConfig:
        """The task head. A model without one raises a `UserError`."""
        if self.head is None:
            raise UserError("This model has no task head. Give it one with `lmjax finetune`.")
        return self.head

    def build_encoder(self, dtype: "DTypeLike") -> "Encoder":
        """Returns the encoder's Flax module, which computes its matrix products in `dtype`."""
        from lmjax.models.encoders import make_encoder  # It imports JAX.

        return make_encoder(self.config, dtype, self.vocab_size)


def save_model(
    folder: Path,
    description: ModelDescription,
    tokenizer: Tokenizer,
    weights: Params,
    record: dict[str, Any] | None = None,
) -> None:
    """Writes a new folder that `lmjax.load` reads. The folder appears only once it is complete.

    `record` is the content of training.json, which a run leaves for the model's card.
    """
    from lmjax.inference.saved_weights import write_weights  # It imports JAX.

    require(not folder.exists(), f"{folder} exists. Remove it or choose another folder.")
    with atomic_write(folder) as draft:
        write_description(draft, description, tokenizer)
        write_weights(draft / "params", weights)
        if record:
            write_json(draft / RECORD_FILE, record)


def write_description(folder: Path, description: ModelDescription, tokenizer: Tokenizer) -> None:
    """Writes the tokenizer and then lmjax.json, so that a folder which has lmjax.json has its tokenizer too."""
    tokenizer.save(folder)
    if description.trained_texts:
        with atomic_write(folder / TRAINED_TEXTS_FILE) as draft:
            draft.write_bytes(description.trained_texts)
    kind = next(name for name, cls in ENCODER_CONFIGS.items() if isinstance(description.config, cls))
    content = {
        "version": VERSION,
        "encoder": {"kind": kind, **asdict(description.config)},
        "vocab_size": description.vocab_size,
        "head": None,
        "embedding": None,
    }
    if description.head:
        stored_task: Any = task_to_json(description.head.task)
        content["head"] = asdict(replace(description.head, task=stored_task))
    if description.embedding:
        content["embedding"] = asdict(description.embedding)
    write_json(folder / DESCRIPTION_FILE, content)


def read_description(folder: Path) -> ModelDescription:
    """Reads a folder's lmjax.json, and checks the types and sizes of its values."""
    path = folder / DESCRIPTION_FILE
    content = read_json(path, VERSION)
    try:
        description = ModelDescription(
            _read_encoder_config(content["encoder"]),
            int(content["vocab_size"]),
            _read_head(content["head"]),
            _read_embedding(content.get("embedding")),
        )
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, UserError):
            cause = str(error).rstrip(".")
        raise UserError(f"{path} describes no valid model ({cause}). If a newer lmjax saved it, upgrade.") from None
    check_sizes(description, path)
    if (folder / TRAINED_TEXTS_FILE).exists():
        description = replace(description, trained_texts=read_small_file(folder / TRAINED_TEXTS_FILE))
    return description


def read_model_tokenizer(folder: Path, description: ModelDescription) -> Tokenizer:
    """Reads the tokenizer that `write_description` wrote."""
    tokenizer = load_tokenizer(folder)
    if isinstance(description.config, StaticEmbedderConfig):
        return StaticTokenizer(tokenizer.as_pipeline(), description.config.drops_unknown).with_settings_of(tokenizer)
    return tokenizer


def check_vocabulary(tokenizer: Tokenizer, description: ModelDescription, source: str) -> None:
    """Refuses a tokenizer that has more tokens than the model has embeddings."""
    require(
        tokenizer.vocab_size <= description.vocab_size,
        f"{source}: the tokenizer has {tokenizer.vocab_size:,} tokens,"
        f" and the model has embeddings for {description.vocab_size:,}.",
    )


def _read_encoder_config(stored: dict[str, Any]) -> EncoderConfig:
    fields = dict(stored)
    kind = fields.pop("kind")
    require(kind in ENCODER_CONFIGS, "its kind of encoder is unknown")
    return ENCODER_CONFIGS[kind](**fields)  # A config checks the types of its own fields.


def _read_head(stored: dict[str, Any] | None) -> HeadConfig | None:
    if not stored:
        return None
    parsed = {"task": task_from_json(stored["task"]), "embedding": _read_embedding(stored.get("embedding"))}
    head = dataclass_from_json(HeadConfig, stored | parsed, "its head")
    require(not head.readout or head.readout.hidden, "its readout has no hidden size")
    if head.embedding:
        is_known = head.embedding.is_supported and head.pooling == head.embedding.pooling
    else:
        is_known = head.pooling in (None, *get_args(Pooling))
    require(is_known, f"its head's pooling cannot be {head.pooling!r:.60}")
    return head


def _read_embedding(stored: dict[str, Any] | None) -> EmbedderConfig | None:
    if not stored:
        return None
    if "layers" not in stored:  # The first release stored an embedder's length, but cut texts at the encoder's limit.
        stored = stored | {"max_length": None}
    embedding = dataclass_from_json(EmbedderConfig, stored, "its embedding")
    limits.check("layers", len(embedding.layers), DESCRIPTION_FILE, "the number of its embedding's layers")
    require(len(embedding.modes) <= len(POOLING_MODES), "its embedding has too many pooling modes")
    sizes = [embedding.max_length, embedding.truncate_dim]
    sizes += [layer.width for layer in embedding.layers if layer.kind == "dense"]
    require(all(size is None or size > 0 for size in sizes), "its embedding has a size that is not positive")
    return embedding
