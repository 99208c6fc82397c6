"""Keeps the place of inputs that hold no text, so that there is one answer for each input."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lmjax.tasks.base.task import Answer, EmptyInput, Task

Answered = Iterator[tuple[Any, Answer]]


def answer_all(task: Task, inputs: Iterable[Any], answer: Callable[[Iterable[Any]], Answered]) -> Answered:
    """Streams each input with its answer, in order.

    `answer` is given only the inputs that hold text. Each `Blank` gets the task's empty answer.
    """
    waiting: deque[Any] = deque()

    def examples() -> Iterator[Any]:
        for item in inputs:
            waiting.append(item)
            if not isinstance(item, EmptyInput):
                yield item

    for answered in answer(examples()):
        while isinstance(item := waiting.popleft(), EmptyInput):
            yield item, task.empty_answer
        yield answered
    for blank in waiting:
        yield blank, task.empty_answer
