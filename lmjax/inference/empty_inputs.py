"""Keeps the place of inputs that hold no text, so that there is one answer for each input."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lmjax.tasks.base.task import Answer, EmptyInput, Task

Answered = Iterator[tuple[Any, Answer]]
"""A stream of examples, each with its answer."""


def answer_with_empty_inputs(
    task: Task, inputs: Iterable[Any], predict: Callable[[Iterable[Any]], Answered]
) -> Answered:
    """Streams each input with its answer, in order.

    `predict` is given only the inputs that hold text. Each `EmptyInput` gets the task's empty answer.
    """
    unanswered: deque[Any] = deque()  # `predict` reads ahead, to fill its batches.

    def inputs_with_text() -> Iterator[Any]:
        for item in inputs:
            unanswered.append(item)
            if not isinstance(item, EmptyInput):
                yield item

    for example_and_answer in predict(inputs_with_text()):
        while isinstance(unanswered[0], EmptyInput):
            yield unanswered.popleft(), task.empty_answer
        unanswered.popleft()
        yield example_and_answer
    for empty_input in unanswered:
        yield empty_input, task.empty_answer
