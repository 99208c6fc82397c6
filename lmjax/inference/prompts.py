"""Puts a sentence embedder's prompt before the texts that it reads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmjax.tasks.base.table_task import Example
from lmjax.tasks.base.task import Task, Window
from lmjax.tokenizers.encoding import TokenSequence
from lmjax.tokenizers.tokenizer import Tokenizer


def prompt_length(prompt: str, tokenizer: Tokenizer) -> int:
    """Counts the tokens at an input's start that belong to the prompt, with the special ones before it."""
    if not prompt:
        return 0
    (encoding,) = tokenizer.encode([prompt])
    return tokenizer.template.opening + len(encoding.ids)


def featurize_with_prompt(
    task: Task, examples: Sequence[Example], prompt: str, tokenizer: Tokenizer, max_length: int, training: bool
) -> list[list[Window]]:
    """Featurizes the examples with the prompt before each one's first text, and at the start of every window."""
    prompted_examples = [_with_prompt(example, prompt) for example in examples]
    windows_by_example = task.featurize(prompted_examples, tokenizer, max_length, training)
    (prompt_tokens,) = tokenizer.encode([prompt.rstrip()])
    for index, example in enumerate(examples):
        if len(windows_by_example[index]) <= 1:
            continue
        # Only the first window has the prompt, so the text is cut again into windows that leave space for it.
        (windows,) = task.featurize([example], tokenizer, max_length - len(prompt_tokens.ids), training)
        windows_by_example[index] = [
            window._replace(text=_insert_tokens(window.text, tokenizer.template.opening, prompt_tokens.ids))
            for window in windows
        ]
    return windows_by_example


def _with_prompt(example: Example, prompt: str) -> Example:
    first_text, *other_texts = example.texts
    return example._replace(texts=(prompt + first_text, *other_texts))


def _insert_tokens(text: TokenSequence, position: int, ids: np.ndarray) -> TokenSequence:
    """Inserts tokens at a position in the text. They stand for none of its characters or words."""
    positions = np.full(len(ids), position)
    return replace(
        text,
        ids=np.insert(text.ids, positions, ids),
        token_types=np.insert(text.token_types, positions, 0),
        offsets=np.insert(text.offsets, positions, 0, axis=0),
        words=np.insert(text.words, positions, -1),
    )
