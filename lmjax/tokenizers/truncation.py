"""Shortens a very long text to about as much as a model will read, before it is tokenized.

A tokenizer needs about a hundred bytes for each character, so a line of 40 MB would otherwise take gigabytes.
"""

from lmjax.tokenizers.tokenizer import Tokenizer

_INITIAL_CHARACTERS_PER_TOKEN = 32
_MAX_CHARACTERS = 1 << 20


def leading_text(text: str, tokenizer: Tokenizer, max_length: int) -> str:
    """Returns a start of the text that has the same first `max_length` tokens as the whole.

    The start has at least twice `max_length` tokens, so that cutting its last word changes none that matter. A text
    whose first million characters give fewer, such as one endless word, is cut there anyway. A tokenizer that truncates
    on the left keeps a text's end, and so gets the whole text.
    """
    if tokenizer.truncation_side == "left":
        return text
    size = _INITIAL_CHARACTERS_PER_TOKEN * max_length
    while size < len(text):
        start = text[:size]
        (encoding,) = tokenizer.encode_without_offsets([start])
        if len(encoding.ids) >= 2 * max_length or size >= _MAX_CHARACTERS:
            return start
        size *= 2
    return text
