"""Tasks as T5 takes them (Raffel et al. 2020): a prompt to read, and an answer to write."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lmjax.common.arrays import NamedArrays
from lmjax.common.errors import require
from lmjax.data.formats.question_answering.squad import Question
from lmjax.tasks.base.answer_spans import covering, question_room, question_windows
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.base.table_task import Example
from lmjax.tasks.base.task import Answer, Task, Window
from lmjax.tasks.classify import Classify
from lmjax.tasks.regress import Regress
from lmjax.tasks.squad import Squad
from lmjax.tokenizers.tokenizer import Template, Tokenizer

_ANSWER_TOKENS = 48
_CHARACTERS_PER_TOKEN = 3  # English has about four
_SENTENCES = ("sentence1", "sentence2")
_FIELDS = {
    "cola": ("sentence",),
    "sst2": ("sentence",),
    "qqp": ("question1", "question2"),
    "mnli": ("premise", "hypothesis"),
    "qnli": ("question", "sentence"),
    "classify": ("text", "text_pair"),
}
_RATINGS = [f"{step / 5:.1f}" for step in range(26)]
_NO_ANSWER = "unanswerable"


def can_be_text(task: Task) -> bool:
    return isinstance(task, Classify | Squad) or (isinstance(task, Regress) and task.name == "stsb")


def answer_tokens(task: Task) -> int:
    """The most tokens that the model may write for an answer, with its end mark."""
    characters = task.max_answer_characters if isinstance(task, Squad) else 0
    return max(_ANSWER_TOKENS, characters // _CHARACTERS_PER_TOKEN)


def choices(task: Task, tokenizer: Tokenizer) -> list[list[int]]:
    """The tokens of each answer that the task allows, or none if it allows any."""
    if isinstance(task, Squad):
        return []
    names = _names(task)
    require(names, "This model answers in words, so it must be told the labels. Give `labels`.")
    spelled = [[*x.ids.tolist(), tokenizer.specials.sep] for x in tokenizer.encode(names)]
    for name, tokens in zip(names, spelled, strict=True):
        require(
            spelled.count(tokens) == 1,
            f"The tokenizer cannot tell the label {name!r} from another. Rename it, or give `as_text=false`.",
        )
    return spelled


def featurize(head: HeadConfig, examples: Sequence[Any], tokenizer: Tokenizer, training: bool) -> list[list[Window]]:
    """A window's one mark is the `answer`'s tokens, if the example has one."""
    task, length, joined = head.task, head.max_length, tokenizer.with_template(Template(0, 0, 1))
    if isinstance(task, Squad):
        return [_question_windows(task, example, joined, length, training) for example in examples]
    require(not getattr(task, "windows", False), "`windows` needs `as_text=false`.")
    answers, prompts = choices(task, tokenizer), [_prompt(str(head.prompt), example.texts) for example in examples]
    encodings, windows = iter(joined.encode([text for prompt in prompts for text in prompt])), []
    for example, prompt in zip(examples, prompts, strict=True):
        first, second = next(encodings), next(encodings) if len(prompt) > 1 else None
        features = {} if example.label is None else {"answer": answers[_number(task, example)]}
        windows.append([Window(joined.prepare_for_model(first, second, length), NamedArrays({}, features))])
    return windows


def decode(
    task: Task, example: Any, written: Sequence[tuple[list[int], float]], tokenizer: Tokenizer, allowed: list[list[int]]
) -> Answer:
    """From what the model wrote for each window, without its end mark, and the chance of that."""
    if isinstance(task, Squad):
        texts = [(tokenizer.decode(tokens).strip(), chance) for tokens, chance in written]
        return _answer(example, texts, tokenizer.special_tokens_map()["unk_token"])
    ((tokens, chance),) = written
    number = allowed.index([*tokens, tokenizer.specials.sep])
    return {"label": task.labels[number], "score": chance} if isinstance(task, Classify) else {"value": number / 5}


def _names(task: Task) -> Sequence[str]:
    return task.meanings or task.labels if isinstance(task, Classify) else _RATINGS


def _number(task: Task, example: Example) -> int:
    return task.number(example) if isinstance(task, Classify) else int(np.clip(round(example.label * 5), 0, 25))


def _prompt(name: str, texts: Sequence[str]) -> list[str]:
    parts = [f"{field}: {text}" for field, text in zip(_FIELDS.get(name, _SENTENCES), texts, strict=False)]
    first, *rest = parts[::-1] if name == "mnli" else parts
    return [f"{name} {first}", *rest]


def _question_windows(
    task: Squad, example: Question, tokenizer: Tokenizer, length: int, training: bool
) -> list[Window]:
    """Training leaves out the windows that lack the answer, unless the model is to abstain."""
    said = example.context[slice(*example.span)] if example.span else _NO_ANSWER
    texts = [f"question: {example.question} context:", "context:", example.context, said, _NO_ANSWER]
    question, marker, passage, answer, nothing = tokenizer.encode(texts)
    rules = task.window_rules(length)
    room = question_room(tokenizer, passage, rules)
    places = np.arange(len(question.ids))
    question = question[(places < room - len(marker.ids)) | (places >= len(places) - len(marker.ids))]
    answer_room = answer_tokens(task) - 1
    is_cut = len(places) > room or len(answer.ids) > answer_room
    is_labelled = example.answers is not None and not example.lacks_its_answer
    windows = []
    for text, features in question_windows(
        question, passage, covering(passage.offsets, example.span), tokenizer, rules
    ):
        text = replace(text, truncated=is_cut)
        holds_answer = not features.token["edges"][0, 0]
        if is_labelled and (holds_answer or task.threshold is not None):
            target = answer if holds_answer else nothing
            ids = [*target.ids[:answer_room].tolist(), tokenizer.specials.sep]
            windows.append(Window(text, NamedArrays({}, {"answer": ids})))
        elif not training:
            windows.append(Window(text, NamedArrays({}, {})))
    return windows


def _answer(example: Question, written: Sequence[tuple[str, float]], unknown: str) -> Answer:
    """The likeliest of the windows' answers, as the passage spells it. It has no offsets if the passage lacks it."""
    text, chance = max(written, key=lambda pair: (pair[0] != _NO_ANSWER, pair[1]))
    text, start, end = "" if text == _NO_ANSWER else text, None, None
    pattern = r"\s*\S{1,20}?\s*".join(r"\s*".join(map(re.escape, "".join(x.split()))) for x in text.split(unknown))
    pattern = pattern.removeprefix(r"\s*").removesuffix(r"\s*")
    whole = rf"(?<!\w){pattern}(?!\w)"
    searches = (re.search(x, example.context, flags) for x, flags in ((whole, 0), (whole, re.I), (pattern, re.I)))
    if text and (found := next(filter(None, searches), None)):
        text, (start, end) = found[0], found.span()
    answer = {
        "answer": text,
        "start": start,
        "end": end,
        "score": chance,
        "no_answer_score": -chance if text else chance,
    }
    return ({"id": example.id} if example.id else {}) | answer
