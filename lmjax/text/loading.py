"""Reads tokenizers from lmjax's and Hugging Face's files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import pre_tokenizers

from lmjax import limits
from lmjax.errors import UserError, require
from lmjax.model_files import load_json, named_path, read_json, read_whole
from lmjax.text import word_tokenizer
from lmjax.text.pipeline_tokenizer import PipelineTokenizer
from lmjax.text.pipelines import byte_pipeline, wordpiece_pipeline
from lmjax.text.sentencepiece_tokenizer import SentencePieceTokenizer
from lmjax.text.tokenizer import SETTINGS_FILE, SPECIAL_NAMES, Frame, Tokenizer, special_names

Settings = dict[str, Any]

_PATTERNS = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
_EXPECTED = "tokenizer.json, vocab.txt, vocab.json with merges.txt, or a SentencePiece .model file"
_NORMALIZER_FIELDS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def load_tokenizer(path: Path, lowercase: bool | None = None, defaults: Settings | None = None) -> Tokenizer:
    """Reads a saved or Hugging Face folder, or one of its files without the settings beside it.

    `lowercase` matters only for a vocab.txt given as a file; None infers it from the entries. `defaults` are the
    special tokens and the frame of a model's family, which transformers keeps in its code.
    """
    require(path.exists(), f"There is no tokenizer at {path}: no such file or folder.")
    if path.is_dir():
        settings = _read_settings(path)
        settings |= {name: value for name, value in (defaults or {}).items() if settings.get(name) is None}
        file = _find_file(path, settings)
    else:
        file, settings = path, {"do_lower_case": lowercase} if path.suffix == ".txt" else {}
    with _reading(file):
        tokenizer = _load(file, settings)
        stated = tokenizer.own_framing if defaults is not None and isinstance(tokenizer, PipelineTokenizer) else None
        framing = stated or Frame(*settings.get("frame", ()))
        require(all(count in (0, 1, 2) for count in framing), "its frame of special tokens is not supported")
        return tokenizer.with_framing(framing).with_case_marks(settings.get("marks_case") is True)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # `tokenizers` raises plain Exception, and its panics are not even that.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise UserError(f"Cannot read a tokenizer from {file}: {error}") from error


def _read_object(file: Path) -> Settings:
    """A JSON object, empty if the file is absent."""
    return read_json(file) if file.exists() else {}


def _read_settings(folder: Path) -> Settings:
    settings = _read_object(folder / SETTINGS_FILE)
    if "lmjax_file" in settings or "added_tokens_decoder" in settings:
        return settings
    added = {str(i): {"content": token} for token, i in _read_object(folder / "added_tokens.json").items()}
    return {**settings, **_read_object(folder / "special_tokens_map.json"), "added_tokens_decoder": added}


def _find_file(folder: Path, settings: Settings) -> Path:
    if "lmjax_file" in settings:
        return named_path(folder / SETTINGS_FILE, settings["lmjax_file"])
    for pattern in _PATTERNS:
        files = sorted(folder.glob(pattern))
        require(len(files) < 2, f"{folder} holds several tokenizers ({', '.join(f.name for f in files)}): name one.")
        if files:
            return files[0]
    raise UserError(f"There is no tokenizer in {folder}: expected {_EXPECTED}.")


def _load(file: Path, settings: Settings) -> Tokenizer:
    stated = {role: _content(token) for role in SPECIAL_NAMES if (token := settings.get(f"{role}_token"))}
    match file.suffix:
        case ".model":
            return _read_sentencepiece(file, settings, stated)
        case ".txt":
            pipeline = _read_wordpiece(file, settings, stated)
        case ".json" if file.name == word_tokenizer.FILE:
            return word_tokenizer.WordTokenizer.from_json(read_whole(file))
        case ".json":
            pipeline = _read_json(file, settings)
        case _:
            raise UserError(f"expected {_EXPECTED}")
    _add_tokens(pipeline, settings)
    return PipelineTokenizer(pipeline, stated)


def _read_sentencepiece(file: Path, settings: Settings, stated: dict[str, str]) -> Tokenizer:
    try:
        tokenizer = SentencePieceTokenizer(read_whole(file), stated, settings.get("extra_ids", 0))
    except RuntimeError as error:
        raise UserError("it is damaged, or not a SentencePiece model") from error
    upper, lower = (encoding.ids.tolist() for encoding in tokenizer.encode(["A", "a"]))
    require(
        upper == lower or not settings.get("do_lower_case"),
        f"{SETTINGS_FILE} asks for lower case, which this model does not apply; add the model's tokenizer.json",
    )
    return tokenizer


def _read_wordpiece(file: Path, settings: Settings, stated: dict[str, str]) -> tokenizers.Tokenizer:
    entries = _read_lines(file)
    last = {entry: i for i, entry in enumerate(entries)}
    # A repeated entry means its last line. The earlier ones keep their ids, under names that no word can match.
    vocab = {entry if last[entry] == i else f"[repeated {i}]": i for i, entry in enumerate(entries)}
    lowercase = settings.get("do_lower_case", True)
    if lowercase is None:
        lowercase = all(entry == entry.lower() for entry in entries if not entry.startswith(("[", "<")))
    return wordpiece_pipeline(
        vocab,
        lowercase,
        strip_accents=settings.get("strip_accents"),
        split_chinese=settings.get("tokenize_chinese_chars", True),
        unk=special_names(vocab.__contains__, stated)["unk"],
    )


def _read_json(file: Path, settings: Settings) -> tokenizers.Tokenizer:
    content = load_json(data := read_whole(file), file)
    require(isinstance(content, dict), "it is not a JSON object")
    if not isinstance(content.get("model"), dict):
        require(all(isinstance(i, int) for i in content.values()), f"expected {_EXPECTED}")
        _check_ids(content, file)
        return _read_bpe(content, file.with_name("merges.txt"), settings)
    _check_ids(content["model"].get("vocab"), file)
    pipeline = tokenizers.Tokenizer.from_str(data.decode("utf-8-sig"))
    if settings.get("split_at_spaces") and isinstance(pipeline.pre_tokenizer, pre_tokenizers.Metaspace):
        pipeline.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pipeline.pre_tokenizer])
    if isinstance(pipeline.normalizer, tokenizers.normalizers.BertNormalizer):
        for key in _NORMALIZER_FIELDS.keys() & settings.keys():
            setattr(pipeline.normalizer, _NORMALIZER_FIELDS[key], settings[key])
    return pipeline


def _check_ids(vocab: object, file: Path) -> None:
    """`tokenizers` makes room for every id below the highest."""
    if isinstance(vocab, dict):
        limits.check("vocabulary", max(vocab.values(), default=0), file, "the highest id")


def _read_bpe(vocab: dict[str, int], merges: Path, settings: Settings) -> tokenizers.Tokenizer:
    require(merges.is_file(), f"it needs {merges} beside it")
    try:
        pairs: Any = [
            tuple(line.split(" ")) for line in _read_lines(merges) if line and not line.startswith("#version")
        ]
        model = tokenizers.models.BPE(vocab, pairs)
    except Exception as error:
        raise UserError(f"{merges} is damaged, or belongs to another vocabulary ({error})") from error
    require(vocab.keys() & {"\u0120"}, "it is not a byte-level vocabulary; use the model's tokenizer.json")
    return byte_pipeline(model, prefix_space=settings.get("add_prefix_space", False))


def _read_lines(file: Path) -> list[str]:
    """Not `splitlines`, which also breaks at U+2028 and U+0085."""
    return io.TextIOWrapper(io.BytesIO(read_whole(file)), "utf-8-sig").read().removesuffix("\n").split("\n")


def _add_tokens(pipeline: tokenizers.Tokenizer, settings: Settings) -> None:
    extra = settings.get("additional_special_tokens") or settings.get("extra_special_tokens") or []
    extra = [_content(token) for token in (extra.values() if isinstance(extra, dict) else extra)]
    present = {token.content for token in pipeline.get_added_tokens_decoder().values()}
    for i, token in sorted((int(i), token) for i, token in settings.get("added_tokens_decoder", {}).items()):
        name = token["content"]
        if name not in present:
            flags = {"special": name in extra} | {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
            pipeline.add_tokens([tokenizers.AddedToken(name, **flags)])
            present.add(name)
        found = pipeline.token_to_id(name)
        require(found == i, f"the added token {name!r} has id {i} in the settings, but {found} with this vocabulary")
    pipeline.add_special_tokens([name for name in extra if name not in present])


def _content(token: str | Settings) -> str:
    return token if isinstance(token, str) else token["content"]
