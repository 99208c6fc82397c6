"""`QuestionTask`, the base class of the tasks that answer a question with a span of a context."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lmjax.data.formats.question_answering.squad import Question, is_squad_json, read_questions
from lmjax.data.reading import ReadingContext
from lmjax.tasks.base.inputs import is_table, parse_texts, read_input_lines
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.question_windows import BERT_QUESTION_TOKENS, WindowLimits
from lmjax.tasks.base.task import EmptyInput, Task

_INPUT_COLUMNS = ("question", "context")


@dataclass(frozen=True)
class QuestionTask(Task):
    """Holds the settings by which a question and a long context are cut into windows."""

    overlap: int | None = None
    """The number of tokens that neighbouring windows share. With None, it is chosen for each context."""
    max_question_tokens: int | None = BERT_QUESTION_TOKENS
    """Where a question is truncated. `fit` sets it to None, which lets a question fill half of a window."""
    max_answer_characters: int = 0
    """The rough limit on an answer's length, which `fit` sets from the training answers. 30 tokens always fit."""

    uses_token_outputs = True

    def window_limits(self, max_length: int) -> WindowLimits:
        """Returns the limits for windows of `max_length` tokens."""
        return WindowLimits(max_length, self.overlap, self.max_question_tokens, self.max_answer_characters)

    def truncation_warning(self, num_cut: int, num_examples: int, max_length: int, remedy: str = "") -> str:
        return f"{num_cut:,} of {num_examples:,} questions are too long, and were cut."

    @property
    def predictions_suffix(self) -> str:
        return ".json"

    @property
    def input_columns(self) -> Sequence[str]:
        return _INPUT_COLUMNS

    def input_cells(self, example: Any) -> Sequence[str]:
        texts, _ = self.texts_and_labels(example)
        return texts


def read_unlabelled_questions(
    path: Path, options: ReadOptions, reading: ReadingContext
) -> Iterator[Question | EmptyInput]:
    """Streams the questions of SQuAD's JSON, of a table, or of lines with a question, a tab and a context."""
    if is_squad_json(path, options) or is_table(path, options, _INPUT_COLUMNS):
        yield from map(_unless_empty, read_questions(path, options, labelled=False, reading=reading))
        return
    for number, row in enumerate(read_input_lines(path, _INPUT_COLUMNS, options), 1):
        question, context = row.cells
        yield _unless_empty(Question(str(number), question, context, answers=None, span=None, where=row.where))


def parse_question(value: Any) -> Question | EmptyInput:
    """Returns the question for one input to `Model.predict`: a pair, or a dict with "question" and "context"."""
    question, context = parse_texts(value, _INPUT_COLUMNS)
    return _unless_empty(Question("", question, context, answers=None, span=None, where=""))


def _unless_empty(question: Question) -> Question | EmptyInput:
    if question.is_blank:
        return EmptyInput(question.where)
    return question
