"""Tasks as T5 takes them (Raffel et al. 2020): the encoder reads a prompt, and the decoder writes the answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from lmjax.common.arrays import NamedArrays
from lmjax.common.errors import require
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.base.task import Answer, Window
from lmjax.tasks.base.text_windows import encode_pairs
from lmjax.tokenizers.special_tokens import Template
from lmjax.tokenizers.tokenizer import Tokenizer

Generated = tuple[list[int], float]
"""The token ids that the decoder wrote for one window, without the end token, and their probability."""

MAX_ANSWER_TOKENS = 48
"""The most tokens that the decoder may write for an answer, unless the training answers are longer."""
_USUAL_TEXT_NAMES = ("sentence1", "sentence2")
_TEXT_NAMES = {
    "cola": ("sentence",),
    "sst2": ("sentence",),
    "qqp": ("question1", "question2"),
    "mnli": ("premise", "hypothesis"),
    "qnli": ("question", "sentence"),
    "classify": ("text", "text_pair"),
}
"""The word before each text in a task's prompt. Those of GLUE's tasks are the ones that T5 was trained with."""


class TextFormat(ABC):
    """How a task's examples become prompts and answers, and how the text that a decoder writes becomes an answer."""

    is_free_text: ClassVar[bool] = False
    """Whether answers are written as `generate` writes them, with the model's own search and a limit that follows the
    prompt's length. Otherwise they are decoded greedily."""

    @property
    def max_answer_tokens(self) -> int:
        """The most tokens that the decoder may write for an answer, with the end token."""
        return MAX_ANSWER_TOKENS

    def allowed_answers(self, tokenizer: Tokenizer) -> list[list[int]]:
        """Returns the token ids of each allowed answer, with the end token. An empty list allows any answer."""
        return []

    @abstractmethod
    def featurize(
        self, examples: Sequence[Any], tokenizer: Tokenizer, prompt_name: str, max_length: int, training: bool
    ) -> list[list[Window]]:
        """Returns each example's windows. A labelled one has the answer's token ids as its feature "answer"."""

    @abstractmethod
    def decode(
        self, example: Any, generated: Sequence[Generated], tokenizer: Tokenizer, allowed: list[list[int]]
    ) -> Answer:
        """Returns an example's answer from what was written for each of its windows, given the `allowed_answers`."""


@dataclass(frozen=True)
class ChoiceFormat(TextFormat):
    """The format of a task on a table whose answer is one of a few texts, such as the names of its labels."""

    choices: Sequence[str]
    true_choice: Callable[[Example], int]
    """Returns the index of the right choice for a labelled example."""
    make_answer: Callable[[int, float], Answer]
    """Returns the task's answer for the index of a choice and its probability."""
    wants_windows: bool
    """Whether the user has set `windows`, which this format refuses."""

    def allowed_answers(self, tokenizer: Tokenizer) -> list[list[int]]:
        require(self.choices, "This model answers in words, so it must be told the labels. Give `labels`.")
        # For T5, the tokenizer's `sep` is the end token, </s>.
        allowed = [[*encoding.ids.tolist(), tokenizer.specials.sep] for encoding in tokenizer.encode(self.choices)]
        for choice, token_ids in zip(self.choices, allowed, strict=True):
            require(
                allowed.count(token_ids) == 1,
                f"The tokenizer cannot tell the label {choice!r} from another. Rename it, or give `as_text=false`.",
            )
        return allowed

    def featurize(
        self, examples: Sequence[Example], tokenizer: Tokenizer, prompt_name: str, max_length: int, training: bool
    ) -> list[list[Window]]:
        require(not self.wants_windows, "`windows` needs `as_text=false`.")
        allowed = self.allowed_answers(tokenizer)
        tokenizer = prompt_tokenizer(tokenizer)
        prompts = [_prompt_parts(prompt_name, example.texts) for example in examples]
        windows = []
        for example, (first, second) in zip(examples, encode_pairs(prompts, tokenizer), strict=True):
            features = {}
            if example.label is not None:
                features["answer"] = allowed[self.true_choice(example)]
            windows.append(
                [Window(tokenizer.prepare_for_model(first, second, max_length), NamedArrays(segment=features))]
            )
        return windows

    def decode(
        self, example: Example, generated: Sequence[Generated], tokenizer: Tokenizer, allowed: list[list[int]]
    ) -> Answer:
        ((token_ids, probability),) = generated
        choice = allowed.index([*token_ids, tokenizer.specials.sep])
        return self.make_answer(choice, probability)


def prompt_tokenizer(tokenizer: Tokenizer) -> Tokenizer:
    """Returns the tokenizer that joins a prompt's two parts without a separator, and adds only the end token."""
    return tokenizer.with_template(Template(opening=0, between=0, closing=1))


def _prompt_parts(prompt_name: str, texts: Sequence[str]) -> tuple[str, ...]:
    """Returns a prompt such as ("rte sentence1: ...", "sentence2: ..."), in parts that are truncated separately."""
    text_names = _TEXT_NAMES.get(prompt_name, _USUAL_TEXT_NAMES)
    parts = [f"{name}: {text}" for name, text in zip(text_names, texts, strict=False)]
    if prompt_name == "mnli":  # T5 reads the hypothesis first.
        parts.reverse()
    return (f"{prompt_name} {parts[0]}", *parts[1:])
