"""The special tokens and the token types that a published tokenizer puts around a text or a pair."""

from typing import Any, NamedTuple

import tokenizers
from tokenizers import processors

from lmjax.common.errors import require
from lmjax.tokenizers.tokenizer import Template

_TEXT = 2**31 - 1  # an id that stands for a whole text


class PostProcessing(NamedTuple):
    template: Template
    """How many special tokens stand before a text, between a pair's texts, and at the end."""
    opening: str | None
    """The token that opens a text, if there is one."""
    closing: str | None
    """The token that parts and closes texts, if there is one."""
    has_token_types: bool
    """Whether a pair's second text has the type 1."""
    fits_pairs: bool = True
    """Whether the frame gives a pair what the published tokenizer does."""


def read_post_processing(post_processor: Any, pipeline: tokenizers.Tokenizer) -> PostProcessing:
    """Finds what a post-processor adds, by running it on a text and on a pair. Without one, nothing is added."""
    probe = tokenizers.Tokenizer(tokenizers.models.WordLevel({"text": _TEXT}, "text"))
    probe.post_processor = post_processor
    single = probe.encode("text")
    pair = probe.encode("text", "text")

    start = single.ids.index(_TEXT)
    before = single.ids[:start]
    after = single.ids[start + 1 :]
    is_plain = all(len(ids) <= 2 and len(set(ids)) <= 1 for ids in (before, after)) and not any(single.type_ids)
    require(is_plain, "its post_processor puts a frame around a text that is not supported")

    first, second = (place for place, id in enumerate(pair.ids) if id == _TEXT)
    between = pair.ids[first + 1 : second]
    separator = (after + between)[:1]
    second_type = pair.type_ids[second]
    fits_pairs = (
        len(between) <= 2
        and second_type <= 1
        and pair.ids == [*before, _TEXT, *separator * len(between), _TEXT, *after]
        and not any(pair.type_ids[: first + 1])
        and pair.type_ids[second:] == [second_type] * (1 + len(after))
    )
    return PostProcessing(
        Template(len(before), len(between) if fits_pairs else 1, len(after)),
        opening=pipeline.id_to_token(before[0]) if before else None,
        closing=pipeline.id_to_token(separator[0]) if separator else None,
        has_token_types=second_type == 1 and not any(pair.type_ids[:second]),
        fits_pairs=fits_pairs,
    )


def bos_eos_processor(bos: str | None, eos: str | None, pipeline: tokenizers.Tokenizer) -> Any:
    """Builds the post-processor that `add_bos_token` and `add_eos_token` ask for."""
    ids = {role: pipeline.token_to_id(name) for role, name in {"bos": bos, "eos": eos}.items() if name}
    first = [piece for piece in ("bos", "$A", "eos") if piece in ids or piece == "$A"]
    second = [f"{piece.replace('$A', '$B')}:1" for piece in first]
    return processors.TemplateProcessing(single=first, pair=first + second, special_tokens=list(ids.items()))
