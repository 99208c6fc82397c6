"""Putting a sentence embedder's prompt before the texts that it reads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmjax.tasks.base.table_task import Example, TableTask
from lmjax.tasks.base.task import Window
from lmjax.tokenizers.tokenizer import Tokenizer, TokenSequence


def prompt_length(prompt: str, tokenizer: Tokenizer) -> int:
    """Counts the tokens at an input's start that belong to the prompt, with the special ones before it."""
    if not prompt:
        return 0
    (encoding,) = tokenizer.encode([prompt])
    return tokenizer.template.opening + len(encoding.ids)


def featurize_with_prompt(
    task: TableTask, examples: Sequence[Example], prompt: str, tokenizer: Tokenizer, max_length: int, training: bool
) -> list[list[Window]]:
    """Featurizes the examples with the prompt before each one's first text, and at the start of every window."""
    prompted = [example._replace(texts=(prompt + example.texts[0], *example.texts[1:])) for example in examples]
    grouped = task.featurize(prompted, tokenizer, max_length, training)
    (encoding,) = tokenizer.encode([prompt.rstrip()])
    for index, windows in enumerate(grouped):
        if len(windows) > 1:
            (shorter,) = task.featurize([examples[index]], tokenizer, max_length - len(encoding.ids), training)
            grouped[index] = [
                window._replace(text=_inserted(window.text, tokenizer.template.opening, encoding.ids))
                for window in shorter
            ]
    return grouped


def _inserted(text: TokenSequence, place: int, ids: np.ndarray) -> TokenSequence:
    """Inserts tokens at a position in the text. They stand for none of its characters or words."""
    places = np.full(len(ids), place)
    return replace(
        text,
        ids=np.insert(text.ids, places, ids),
        token_types=np.insert(text.token_types, places, 0),
        offsets=np.insert(text.offsets, places, 0, axis=0),
        words=np.insert(text.words, places, -1),
    )
