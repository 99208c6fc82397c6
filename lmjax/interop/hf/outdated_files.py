"""Moving aside what is left of an earlier model, in a folder into which another is exported."""

import filecmp
from itertools import count
from pathlib import Path

from lmjax.interop.allennlp import ELMO_FILES
from lmjax.interop.hf.model_card import CARD_FILE

_WEIGHTS = (
    "model*.safetensors",
    "model*.safetensors.index.json",
    "pytorch_model*.bin",
    "pytorch_model*.bin.index.json",
    "tf_model*.h5",
    "tf_model.h5.index.json",
    "flax_model*.msgpack",
    "flax_model.msgpack.index.json",
    "rust_model.ot",
    "model*.onnx",
    "onnx",
    "openvino",
    "adapter_config.json",
    "adapter_model.*",
)
_TOKENIZER = (
    "tokenizer.json",
    "added_tokens.json",
    "special_tokens_map.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "bpe.codes",
    "spiece.model",
    "spm.model",
    "sentencepiece*.model",
    "tokenizer.model",
    "chat_template.*",
    "processor_config.json",
    "preprocessor_config.json",
)
_SETTINGS = (
    "config.json",
    "generation_config.json",
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_*_config.json",
)
_PATTERNS = (*_WEIGHTS, *_TOKENIZER, *_SETTINGS, *ELMO_FILES)
"""The names that some library would read in place of the new model's files, or on top of them."""


def move_outdated_files(folder: Path, new_model: Path) -> list[Path]:
    """Moves the earlier model's card, and its files that `new_model` lacks, aside. It returns their new paths."""
    matches = {path for pattern in _PATTERNS for path in folder.glob(pattern)}
    outdated = sorted(path for path in matches if not (new_model / path.name).exists())
    card = folder / CARD_FILE
    if card.is_file() and not filecmp.cmp(card, new_model / CARD_FILE, shallow=False):  # The user may have written it.
        outdated.insert(0, card)
    if not outdated:
        return []
    candidates = (folder / f"replaced-{number}" for number in count(1))
    subfolder = next(path for path in candidates if not path.exists())
    subfolder.mkdir()
    return [path.rename(subfolder / path.name) for path in outdated]
