"""What a sentence-transformers folder adds to a model: how its tokens' vectors become the text's."""

import json
from dataclasses import dataclass
from pathlib import Path

from lmjax.errors import UserError, require
from lmjax.storage import read_json, write_json, write_text

FILES = ("modules.json", "1_Pooling/config.json")
_FLAGS = {"mean": "mean_tokens", "cls": "cls_token", "max": "max_tokens", "last": "lasttoken"}


@dataclass(frozen=True)
class Embedding:
    pooling: str = "mean"
    """One of ours, or else what the folder asks for in words."""
    normalize: bool = False


def read_embedding(folder: Path) -> Embedding | None:
    path = folder / FILES[0]
    if not path.exists():
        return None
    try:
        modules = {module["type"].rpartition(".")[2]: module["path"] for module in json.loads(path.read_bytes())}
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UserError(f"{path} is no list of modules ({type(error).__name__}: {error}).") from None
    if "Pooling" not in modules:
        return None
    require(Path(modules["Pooling"]).name == modules["Pooling"] != "..", f"{path} names a folder outside the model's.")
    settings, ours = read_json(folder / modules["Pooling"] / "config.json"), {y: x for x, y in _FLAGS.items()}
    modes = [
        key.removeprefix("pooling_mode_") for key, on in settings.items() if key.startswith("pooling_mode_") and on
    ]
    steps = [ours.get(mode, mode) for mode in modes or [str(settings.get("pooling_mode", "mean"))]]
    steps += [name for name in modules if name not in ("Transformer", "Pooling", "Normalize")]
    return Embedding(" and ".join(steps), "Normalize" in modules)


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
