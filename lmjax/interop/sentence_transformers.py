"""What a sentence-transformers folder adds to a model: how its tokens' vectors become the text's."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

from lmjax import limits
from lmjax.errors import UserError, require
from lmjax.interop.checks import check_setting
from lmjax.model_files import load_json, named_path, read_json, read_whole
from lmjax.storage import write_json, write_text

logger = logging.getLogger(__name__)

FILES = ("modules.json", "1_Pooling/config.json", "sentence_bert_config.json")
_FLAGS = {"mean": "mean_tokens", "cls": "cls_token", "max": "max_tokens", "last": "lasttoken"}


@dataclass(frozen=True)
class Embedding:
    pooling: str = "mean"
    """One of ours, or else what the folder asks for in words."""
    normalize: bool = False
    max_length: int | None = None
    """The tokens at which a text is cut, if the model names fewer than its encoder takes."""


def read_embedding(folder: Path) -> Embedding | None:
    path = folder / FILES[0]
    if not path.exists():
        return None
    listed = load_json(read_whole(path), path)
    try:
        modules = {module["type"].rpartition(".")[2]: module["path"] for module in listed}
    except (TypeError, KeyError, AttributeError) as error:
        raise UserError(f"{path} is no list of modules ({type(error).__name__}: {error}).") from None
    if others := [name for name in modules if name not in ("Transformer", "Pooling", "Normalize")]:
        logger.warning(f"{path} lists {' and '.join(others)}, which lmjax does not apply. Only the encoder is read.")
    steps = _poolings(named_path(path, f"{modules['Pooling'] or '.'}/config.json")) if "Pooling" in modules else []
    if not steps + others:
        return None
    return Embedding(" and ".join(steps + others), "Normalize" in modules, _max_length(folder / FILES[2]))


def _poolings(path: Path) -> list[str]:
    settings, ours = read_json(path), {theirs: name for name, theirs in _FLAGS.items()}
    switches = {key: on for key, on in settings.items() if key.startswith("pooling_mode_")}
    for key, on in switches.items():
        check_setting(key, on, bool | None, path)
    modes = [key.removeprefix("pooling_mode_") for key, on in switches.items() if on]
    return [ours.get(mode, mode) for mode in modes or [str(settings.get("pooling_mode", "mean"))]]


def _max_length(path: Path) -> int | None:
    length = read_json(path).get("max_seq_length") if path.exists() else None
    require(length is None or (type(length) is int and length > 0), f"{path}: max_seq_length cannot be {length!r:.60}.")
    return length if length and length <= limits.current().dimension else None  # 10**30 stands for no limit


def write_embedding(folder: Path, embedding: Embedding, width: int) -> None:
    require(
        embedding.pooling in _FLAGS, f"The model's pooling ({embedding.pooling}) was not read, so it cannot be written."
    )
    paths = {"Transformer": "", "Pooling": "1_Pooling"} | ({"Normalize": "2_Normalize"} if embedding.normalize else {})
    modules = [
        {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{name}"}
        for number, (name, path) in enumerate(paths.items())
    ]
    write_text(folder / FILES[0], [json.dumps(modules, indent=2)])
    modes = {f"pooling_mode_{flag}": ours == embedding.pooling for ours, flag in _FLAGS.items()}
    write_json(folder / FILES[1], {"word_embedding_dimension": width, **modes})
    write_json(folder / FILES[2], {"max_seq_length": embedding.max_length, "do_lower_case": False})
