"""The settings by which a model generates text: its own, as generation_config.json states them, and the user's."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from lmjax.common.errors import require
from lmjax.config.settings import settings
from lmjax.config.validation import field_types, has_type

DEFAULT_MAX_TOKENS = 32
_MAX_BEAMS = 64
_SPACE_BEFORE_PUNCTUATION = re.compile(r" (?=[.?!,]|n't|'m|'s|'ve|'re)")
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
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Builds the settings from the keys that are fields. Where several ids are allowed, one may stand alone."""
        values: dict[str, Any] = {}
        for name, hint in field_types(cls).items():
            value = content.get(name)
            if value is None:
                continue
            if name in _TOKEN_LIST_FIELDS:
                value = tuple(value) if isinstance(value, list | tuple) else (value,)
            require(has_type(value, hint) and _is_in_range(name, value), f"{name} cannot be {content[name]!r:.80}")
            values[name] = value
        return cls(**values)

    def clean_up(self, text: str) -> str:
        """Returns a generated text without the spaces before its punctuation, if the settings ask for that."""
        if not self.clean_up_tokenization_spaces:
            return text
        return _SPACE_BEFORE_PUNCTUATION.sub("", text.replace(" ' ", "'"))

    def non_default_values(self) -> dict[str, Any]:
        """Returns the settings that differ from the defaults."""
        defaults = {field.name: field.default for field in fields(self)}
        return {name: value for name, value in vars(self).items() if value != defaults[name]}


@settings
class SearchOptions:
    """How the likeliest text is searched for. What is left unset follows the model's own settings."""

    beams: int | None = None
    """The number of texts that beam search keeps; 1 takes the likeliest token each time. By default the model's."""
    length_penalty: float | None = None
    """Beam search divides a text's log-probability by its length to this power; by default the model's, or 1."""
    max_tokens: int | None = None
    """The most tokens to write for a prompt; by default 32, and for an encoder-decoder two more for each it reads."""

    def check_search(self, prefix: str = "") -> None:
        """Raises a `UserError` for a value that is out of range. The message puts `prefix` before the field's name."""
        if self.beams is not None:
            require(_is_in_range("num_beams", self.beams), f"`{prefix}beams` must be from 1 to {_MAX_BEAMS}.")
        if self.length_penalty is not None:
            is_usable = _is_in_range("length_penalty", self.length_penalty)
            require(is_usable, f"`{prefix}length_penalty` must be between -100 and 100.")
        if self.max_tokens is not None:
            require(self.max_tokens > 0, f"`{prefix}max_tokens` must be positive, not {self.max_tokens}.")


@settings
class DecodingOptions(SearchOptions):
    """How tokens are chosen: by a search, or by sampling."""

    temperature: float = 0.0
    """The sampling temperature; at 0 nothing is sampled."""
    seed: int = 0
    """The random seed for sampling."""

    def __post_init__(self) -> None:
        self.check_search()
        require(0 <= self.temperature < math.inf, f"`temperature` must be 0 or more, not {self.temperature}.")
        searches_beams = (self.beams or 1) > 1 or self.length_penalty is not None
        require(not (self.temperature and searches_beams), "Beam search samples nothing. Leave out `temperature`.")


def _is_in_range(name: str, value: Any) -> bool:
    """Returns whether a value of the right type is usable. Ids and counts must fit int32, and not be negative."""
    if name in _RANGE_CHECKS:
        return _RANGE_CHECKS[name](value)
    if name in _TOKEN_LIST_FIELDS:
        return all(0 <= token_id < 2**31 for token_id in value)
    return value == "never" or 0 <= value < 2**31
