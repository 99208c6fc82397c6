"""Finds out which special tokens and token types a published tokenizer's post-processor puts around a text."""

from typing import Any, NamedTuple

import tokenizers
from tokenizers import processors

from lmjax.common.errors import require
from lmjax.tokenizers.special_tokens import Template

_TEXT_ID = 2**31 - 1  # In a trial run, this id stands for a whole text.


class PostProcessing(NamedTuple):
    """What a tokenizer adds to a text or a pair after splitting it."""

    template: Template
    opening: str | None
    """The token that opens a text, if there is one."""
    closing: str | None
    """The token that separates and closes texts, if there is one."""
    has_token_types: bool
    """Whether a pair's second text has the token type 1."""
    fits_pairs: bool = True
    """Whether `template` gives a pair the same tokens as the published tokenizer does."""


def read_post_processing(post_processor: Any, pipeline: tokenizers.Tokenizer) -> PostProcessing:
    """Returns what a post-processor adds, found by running it on a text and on a pair. It may be None."""
    trial = tokenizers.Tokenizer(tokenizers.models.WordLevel({"text": _TEXT_ID}, "text"))
    trial.post_processor = post_processor
    single = trial.encode("text")
    pair = trial.encode("text", "text")

    position = single.ids.index(_TEXT_ID)
    before = single.ids[:position]
    after = single.ids[position + 1 :]
    is_supported = _is_short_run(before) and _is_short_run(after) and not any(single.type_ids)
    require(is_supported, "its post_processor puts special tokens around a text in a way that is not supported")

    first, second = (index for index, token_id in enumerate(pair.ids) if token_id == _TEXT_ID)
    between = pair.ids[first + 1 : second]
    separator = (after + between)[:1]  # It is empty if the post-processor has none.
    second_type = pair.type_ids[second]
    fits_pairs = (
        len(between) <= 2
        and second_type <= 1
        and pair.ids == [*before, _TEXT_ID, *separator * len(between), _TEXT_ID, *after]
        and not any(pair.type_ids[: first + 1])
        and pair.type_ids[second:] == [second_type] * (1 + len(after))
    )
    return PostProcessing(
        Template(opening=len(before), between=len(between) if fits_pairs else 1, closing=len(after)),
        opening=_first_token(before, pipeline),
        closing=_first_token(separator, pipeline),
        has_token_types=second_type == 1 and not any(pair.type_ids[:second]),
        fits_pairs=fits_pairs,
    )


def bos_eos_processor(bos: str | None, eos: str | None, pipeline: tokenizers.Tokenizer) -> Any:
    """Builds the post-processor that "add_bos_token" and "add_eos_token" in tokenizer_config.json ask for."""
    special_tokens = []
    first = ["$A"]
    if bos:
        first.insert(0, "bos")
        special_tokens.append(("bos", pipeline.token_to_id(bos)))
    if eos:
        first.append("eos")
        special_tokens.append(("eos", pipeline.token_to_id(eos)))
    second = [f"{piece.replace('$A', '$B')}:1" for piece in first]  # ":1" gives a piece the token type 1.
    return processors.TemplateProcessing(single=first, pair=first + second, special_tokens=special_tokens)


def _is_short_run(ids: list[int]) -> bool:
    """Returns whether the ids are at most two copies of one token, which is all that a `Template` can describe."""
    return len(ids) <= 2 and len(set(ids)) <= 1


def _first_token(ids: list[int], pipeline: tokenizers.Tokenizer) -> str | None:
    if not ids:
        return None
    return pipeline.id_to_token(ids[0])
