"""Reads the files that hold a tokenizer's entries: tokenizer.json, vocab.txt, vocab.json and SentencePiece's."""

import base64
import io
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers

from lmjax.common.errors import UserError, require
from lmjax.io import limits
from lmjax.io.model_files import load_json, read_small_file

EXPECTED_FILES = "tokenizer.json, vocab.txt, vocab.json with merges.txt, or a SentencePiece .model file"
MODEL_TYPE_BY_FILE = {"vocab.txt": "WordPiece", "vocab.json": "BPE", "*.model": "Unigram"}


class Vocabulary(NamedTuple):
    """A tokenizer's entries, without the normalization and splitting that come before them."""

    model_type: str
    """The class in `tokenizers.models` that the entries are for: "WordPiece", "BPE" or "Unigram"."""
    entries: Any
    """Each entry's id, or for a unigram model the entries in order with their scores."""
    merges: Any = ()
    """BPE's merges, in order."""
    charsmap: bytes = b""
    """SentencePiece's table for normalization."""
    control_symbols: tuple[str, ...] = ()
    """SentencePiece's special tokens."""
    pipeline: dict[str, Any] | None = None
    """The whole content of the file, if the file is a tokenizer.json."""
    unk_id: int | None = None
    """The id of SentencePiece's unknown token."""


def read_vocabulary(file: Path) -> Vocabulary:
    """Reads a vocabulary file, whose suffix and content show its format."""
    match file.suffix:
        case ".txt":
            return _read_wordpiece(file)
        case ".model":
            return _read_sentencepiece(file)
        case ".json":
            content = load_json(read_small_file(file), file)
            require(isinstance(content, dict), "it is not a JSON object")
            if isinstance(content.get("model"), dict):
                return _read_pipeline(content, file)
            return _read_bpe(content, file)
    raise UserError(f"expected {EXPECTED_FILES}")


def bpe_model(vocabulary: Vocabulary) -> tokenizers.models.BPE:
    """Builds the BPE model of a vocabulary, and refuses merges that do not fit its entries."""
    try:
        return tokenizers.models.BPE(vocabulary.entries, vocabulary.merges)
    except Exception as error:  # `tokenizers` raises plain Exception.
        raise UserError(f"its merges (merges.txt) are damaged, or belong to another vocabulary ({error})") from error


def _read_wordpiece(file: Path) -> Vocabulary:
    entries = _read_lines(file)
    last_id = {entry: token_id for token_id, entry in enumerate(entries)}
    ids = {}
    for token_id, entry in enumerate(entries):
        # A repeated entry means its last line. The earlier ones keep their ids, under names that no word can match.
        if last_id[entry] != token_id:
            entry = f"[repeated {token_id}]"
        ids[entry] = token_id
    return Vocabulary("WordPiece", ids)


def _read_bpe(ids: dict[str, Any], file: Path) -> Vocabulary:
    require(all(isinstance(token_id, int) for token_id in ids.values()), f"expected {EXPECTED_FILES}")
    _check_ids(ids, file)
    merges = file.with_name("merges.txt")
    require(merges.is_file(), f"it needs {merges} beside it")
    pairs = [tuple(line.split(" ")) for line in _read_lines(merges) if line and not line.startswith("#version")]
    return Vocabulary("BPE", ids, pairs)


def _read_sentencepiece(file: Path) -> Vocabulary:
    from google.protobuf.message import DecodeError
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    try:
        model = ModelProto.FromString(read_small_file(file))
    except DecodeError:
        model = ModelProto()
    require(model.pieces, "it is damaged, or not a SentencePiece model")
    return Vocabulary(
        "Unigram",
        [(entry.piece, entry.score) for entry in model.pieces],
        charsmap=model.normalizer_spec.precompiled_charsmap,
        control_symbols=tuple(entry.piece for entry in model.pieces if entry.type == entry.CONTROL),
        unk_id=model.trainer_spec.unk_id,
    )


def _read_pipeline(content: dict[str, Any], file: Path) -> Vocabulary:
    model = content["model"]
    entries = model.get("vocab")
    _check_ids(entries, file)
    if isinstance(entries, list):
        return Vocabulary("Unigram", list(map(tuple, entries)), charsmap=_find_charsmap(content), pipeline=content)
    if "merges" in model:
        merges = [tuple(pair.split(" ") if isinstance(pair, str) else pair) for pair in model["merges"]]
        return Vocabulary("BPE", entries, merges, pipeline=content)
    return Vocabulary(model.get("type", "WordPiece"), entries, pipeline=content)  # The oldest files name no type.


def _find_charsmap(pipeline: dict[str, Any]) -> bytes:
    normalizer = pipeline.get("normalizer") or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if step.get("precompiled_charsmap"):
            return base64.b64decode(step["precompiled_charsmap"])
    return b""


def _check_ids(ids: object, file: Path) -> None:
    """Refuses a huge id, since `tokenizers` allocates memory for every id below the highest."""
    if isinstance(ids, dict):
        limits.check("vocabulary", max(ids.values(), default=0), file, "the highest id")


def _read_lines(file: Path) -> list[str]:
    """Splits a file at line ends only. `splitlines` would also break at U+2028 and U+0085."""
    text = io.TextIOWrapper(io.BytesIO(read_small_file(file)), "utf-8-sig").read()
    return text.removesuffix("\n").split("\n")
