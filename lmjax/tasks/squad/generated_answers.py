"""Question answering by an encoder-decoder such as T5, which writes the answer instead of pointing at it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmjax.common.arrays import NamedArrays
from lmjax.data.formats import Span
from lmjax.data.formats.question_answering.squad import Question
from lmjax.tasks.base.answer_spans import tokens_in_span
from lmjax.tasks.base.question_task import QuestionTask
from lmjax.tasks.base.question_windows import holds_answer, question_token_limit, question_windows
from lmjax.tasks.base.task import Answer, Window
from lmjax.tasks.base.text_format import MAX_ANSWER_TOKENS, Generated, TextFormat, prompt_tokenizer
from lmjax.tokenizers.tokenizer import Tokenizer

_UNANSWERABLE = "unanswerable"
"""What the decoder writes for a window that lacks the answer."""
_MIN_CHARACTERS_PER_TOKEN = 3  # English has about four.


@dataclass(frozen=True)
class QuestionFormat(TextFormat):
    """The prompt is "question: ... context: ...", for each window of the context, and the answer is a free text."""

    task: QuestionTask
    may_abstain: bool
    """Whether training also teaches the model to write "unanswerable" for the windows that lack the answer."""

    @property
    def max_answer_tokens(self) -> int:
        return max(MAX_ANSWER_TOKENS, self.task.max_answer_characters // _MIN_CHARACTERS_PER_TOKEN)

    def featurize(
        self, examples: Sequence[Question], tokenizer: Tokenizer, prompt_name: str, max_length: int, training: bool
    ) -> list[list[Window]]:
        tokenizer = prompt_tokenizer(tokenizer)
        return [self._windows(example, tokenizer, max_length, training) for example in examples]

    def decode(
        self, example: Question, generated: Sequence[Generated], tokenizer: Tokenizer, allowed: list[list[int]]
    ) -> Answer:
        """Returns the likeliest of the windows' answers. It has no offsets if the context lacks it."""
        candidates = [(tokenizer.decode(token_ids).strip(), probability) for token_ids, probability in generated]
        real_answers = [(text, probability) for text, probability in candidates if text != _UNANSWERABLE]
        text, probability = max(real_answers or candidates, key=lambda candidate: candidate[1])
        if text == _UNANSWERABLE:
            text = ""

        answer: Answer = {}
        if example.id:
            answer["id"] = example.id
        answer |= {"answer": text, "start": None, "end": None, "score": probability, "no_answer_score": probability}
        if not text:
            return answer
        answer["no_answer_score"] = -probability
        if span := _find_in_context(text, example.context, tokenizer.special_tokens_map()["unk_token"]):
            start, end = span
            answer |= {"answer": example.context[start:end], "start": start, "end": end}
        return answer

    def _windows(self, example: Question, tokenizer: Tokenizer, max_length: int, training: bool) -> list[Window]:
        answer_text = _UNANSWERABLE
        if example.span:
            answer_text = example.context[slice(*example.span)]
        texts = [f"question: {example.question} context:", "context:", example.context, answer_text, _UNANSWERABLE]
        question, context_prefix, passage, answer, unanswerable = tokenizer.encode(texts)

        # A question that is too long loses its end, but keeps the "context:" after it.
        limits = self.task.window_limits(max_length)
        max_question_tokens = question_token_limit(tokenizer, passage, limits)
        positions = np.arange(len(question.ids))
        fits = positions < max_question_tokens - len(context_prefix.ids)
        is_context_prefix = positions >= len(positions) - len(context_prefix.ids)
        question = question[fits | is_context_prefix]

        max_target_tokens = self.max_answer_tokens - 1  # The end token takes one place.
        is_truncated = len(positions) > max_question_tokens or len(answer.ids) > max_target_tokens
        is_labelled = example.answers is not None and not example.lacks_its_answer
        answer_span = tokens_in_span(passage.offsets, example.span)
        windows = []
        for window in question_windows(question, passage, answer_span, tokenizer, limits):
            sequence = replace(window.text, truncated=is_truncated)
            if is_labelled and (holds_answer(window) or self.may_abstain):
                target = answer if holds_answer(window) else unanswerable
                target_ids = [*target.ids[:max_target_tokens].tolist(), tokenizer.specials.sep]
                windows.append(Window(sequence, NamedArrays(segment={"answer": target_ids})))
            elif not training:
                windows.append(Window(sequence, NamedArrays()))
        return windows


def _find_in_context(text: str, context: str, unknown_token: str) -> Span | None:
    """Returns the characters of the context that a generated text stands for, or None.

    The text may differ in its white space, and has the unknown token for characters that the vocabulary lacks.
    """
    known_parts = []
    for part in text.split(unknown_token):
        characters = "".join(part.split())
        known_parts.append(r"\s*".join(map(re.escape, characters)))
    pattern = r"\s*\S{1,20}?\s*".join(known_parts).removeprefix(r"\s*").removesuffix(r"\s*")
    whole_words = rf"(?<!\w){pattern}(?!\w)"
    match = (
        re.search(whole_words, context)
        or re.search(whole_words, context, re.IGNORECASE)
        or re.search(pattern, context, re.IGNORECASE)
    )
    if match is None:
        return None
    return match.span()
