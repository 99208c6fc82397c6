"""From the texts that a program gives a model to their tokens."""

from collections.abc import Iterable
from typing import Any

from lmjax.errors import require
from lmjax.tasks.predictor import Tally
from lmjax.text.tokenizer import Framed, Tokenizer, as_list


def frame_texts(tokenizer: Tokenizer, texts: Iterable[Any], limit: int, split: bool = False) -> list[Framed]:
    """With `split`, a text may be a list of words."""
    texts = as_list(texts)
    for index, text in enumerate(texts):
        words = text if split and isinstance(text, list | tuple) else [text]
        require(all(isinstance(word, str) for word in words), f"Text {index} is {text!r:.80}, not a string.")
    whole = iter(tokenizer.encode([text for text in texts if isinstance(text, str)]))
    encodings = [next(whole) if isinstance(text, str) else tokenizer.encode_words([text])[0] for text in texts]
    framed = [tokenizer.frame(encoding, None, limit) for encoding in encodings]
    Tally(len(framed), sum(text.cut for text in framed)).warn_if_cut(limit)
    return framed
