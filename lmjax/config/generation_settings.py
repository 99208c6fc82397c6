"""The settings by which a published model generates text, as transformers' generation_config.json states them."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from lmjax.common.errors import require
from lmjax.config.validation import field_types, has_type

_MAX_BEAMS = 64
_TOKEN_LIST_FIELDS = ("eos_token_id", "forced_eos_token_id", "suppress_tokens")
_RANGE_CHECKS: dict[str, Callable[[Any], bool]] = {
    "length_penalty": lambda value: abs(value) < 100,
    "repetition_penalty": lambda value: 0 < value < 1e6,
    "top_p": lambda value: 0 <= value <= 1,
    "num_beams": lambda value: 1 <= value <= _MAX_BEAMS,
}


@dataclass(frozen=True)
class GenerationSettings:
    """The settings of generation_config.json that lmjax follows, with transformers' names and meanings."""

    decoder_start_token_id: int | None = None
    """The token with which a decoder begins. By default it is the padding token."""
    eos_token_id: tuple[int, ...] | None = None
    """The tokens that end a text. By default that is the tokenizer's separator."""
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
    early_stopping: bool | Literal["never"] = False
    clean_up_tokenization_spaces: bool = False
    """Whether the text loses the spaces before its punctuation. This one is from tokenizer_config.json."""

    @classmethod
    def from_json(cls, settings: dict[str, Any]) -> Self:
        """Builds the settings from the keys that are fields. Where several ids are allowed, one may stand alone."""
        values: dict[str, Any] = {}
        for name, hint in field_types(cls).items():
            value = settings.get(name)
            if value is None:
                continue
            if name in _TOKEN_LIST_FIELDS:
                value = tuple(value) if isinstance(value, list | tuple) else (value,)
            require(has_type(value, hint) and _is_in_range(name, value), f"{name} cannot be {settings[name]!r:.80}")
            values[name] = value
        return cls(**values)

    def non_default_values(self) -> dict[str, Any]:
        """Returns the settings that differ from the defaults."""
        defaults = {field.name: field.default for field in fields(self)}
        return {name: value for name, value in vars(self).items() if value != defaults[name]}


def _is_in_range(name: str, value: Any) -> bool:
    """Returns whether a value of the right type is usable. Ids and counts must fit int32, and not be negative."""
    if name in _RANGE_CHECKS:
        return _RANGE_CHECKS[name](value)
    if name in _TOKEN_LIST_FIELDS:
        return all(0 <= token_id < 2**31 for token_id in value)
    return value == "never" or 0 <= value < 2**31
