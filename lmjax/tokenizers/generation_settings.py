"""The rules by which a published model chooses the tokens that it writes."""

from dataclasses import dataclass, fields
from typing import Any, Self

from lmjax.common.errors import require

_MOST_BEAMS = 64
_ID_LISTS = ("eos_token_id", "forced_eos_token_id", "suppress_tokens")


@dataclass(frozen=True)
class GenerationSettings:
    """The settings of generation_config.json that lmjax follows, with transformers' names and meanings.

    They name token ids, so they are kept and saved with the tokenizer.
    """

    decoder_start_token_id: int | None = None
    """By default the padding token."""
    eos_token_id: tuple[int, ...] | None = None
    """Any of these ends a text. By default it is the tokenizer's separator."""
    forced_bos_token_id: int | None = None
    forced_eos_token_id: tuple[int, ...] = ()
    suppress_tokens: tuple[int, ...] = ()
    min_length: int = 0
    min_new_tokens: int = 0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    top_k: int = 0
    top_p: float = 1.0
    num_beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | str = False
    clean_up_tokenization_spaces: bool = False
    """Whether the text loses the spaces before its punctuation. This one is from tokenizer_config.json."""

    @classmethod
    def from_json(cls, settings: dict[str, Any]) -> Self:
        """Takes the keys that are fields. Where several ids are allowed, one may stand alone."""
        values = {field.name: settings[field.name] for field in fields(cls) if settings.get(field.name) is not None}
        for key in values.keys() & _ID_LISTS:
            ids = values[key]
            values[key] = tuple(ids) if isinstance(ids, list | tuple) else (ids,)
        for key, value in values.items():
            require(_is_valid(key, value), f"{key} cannot be {settings[key]!r:.80}")
        return cls(**values)

    def non_default_values(self) -> dict[str, Any]:
        """Gives the settings that differ from the defaults."""
        defaults = {field.name: field.default for field in fields(self)}
        return {key: value for key, value in vars(self).items() if value != defaults[key]}


def _is_valid(key: str, value: Any) -> bool:
    if key in _ID_LISTS:
        return all(map(_is_count, value))
    match key:
        case "early_stopping":
            return value in (False, True, "never")
        case "clean_up_tokenization_spaces":
            return value in (False, True)
        case "length_penalty":
            return isinstance(value, int | float) and abs(value) < 100
        case "repetition_penalty":
            return isinstance(value, int | float) and 0 < value < 1e6
        case "top_p":
            return isinstance(value, int | float) and 0 <= value <= 1
        case "num_beams":
            return _is_count(value) and 1 <= value <= _MOST_BEAMS
    return _is_count(value)


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**31
