"""Questions and answers of any length, decoded from logits that point at what was taught."""

import random

import numpy as np
import pytest

from lmjax.common.arrays import NamedArrays
from lmjax.data.formats.question_answering.squad import Question
from lmjax.tasks.squad.squad_task import Squad
from tests.support import numbered_tokenizer


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return numbered_tokenizer(tmp_path_factory.mktemp("tokenizer"), 9)


def question(asked, before, answer, after):
    """Of so many tokens in the question, and before, in and after the answer."""
    text = ("w7 " * answer).strip()
    span = (3 * before, 3 * before + len(text))
    return Question("q", "w5 " * asked, "w6 " * before + text + " w8" * after, (text,), span, "")


def perfect_answer(task, example, windows):
    outputs = [NamedArrays({"logits": 10 * window.features.token["edges"].astype(np.float32)}) for window in windows]
    return task.decode(example, windows, outputs)["answer"]


def test_answers_as_long_as_the_training_answers_are_given_whole_wherever_they_stand(tokenizer):
    rng = random.Random(0)
    examples = [question(5, rng.randrange(300), rng.randint(1, 70), rng.randrange(300)) for _ in range(100)]
    task = Squad("squad").fit(examples)
    for example, windows in zip(examples, task.featurize(examples, tokenizer, 128), strict=True):
        assert perfect_answer(task, example, windows) == example.answers[0]
        assert not any(window.text.truncated for window in windows)


def test_an_answer_longer_than_a_window_is_taught_in_part_and_marked_as_cut(tokenizer):
    example = question(5, 200, 150, 10)
    task = Squad("squad").fit([example])
    (windows,) = task.featurize([example], tokenizer, 128)
    assert windows[0].text.truncated and set(perfect_answer(task, example, windows).split()) == {"w7"}


@pytest.mark.parametrize(("asked", "after", "kept"), [(150, 500, 150), (300, 20, 300), (300, 500, 190)])
def test_a_question_is_cut_only_where_it_would_crowd_out_the_passage(tokenizer, asked, after, kept):
    example = question(asked, 0, 1, after)
    task = Squad("squad", overlap=200).fit([example])
    (windows,) = task.featurize([example], tokenizer, 384)
    assert {((window.text.ids == 5).sum(), window.text.truncated) for window in windows} == {(kept, kept < asked)}


def test_a_model_of_the_first_release_keeps_its_limits(tokenizer):
    example = question(100, 0, 40, 0)
    task = Squad("squad")
    (windows,) = task.featurize([example], tokenizer, 384)
    assert (windows[0].text.ids == 5).sum() == 64
    assert len(perfect_answer(task, example, windows).split()) <= 30


def test_an_answer_that_is_not_in_the_passage_adds_nothing_to_the_loss(tokenizer):
    example = question(1, 2, 1, 2)._replace(span=None)
    ((window,),) = Squad("squad").featurize([example], tokenizer, 32)
    assert window.features.segment["weight"] == 0


def test_a_threshold_that_the_user_gives_is_kept():
    examples = [question(1, 2, 1, 2), question(1, 2, 1, 2)._replace(answers=(), span=None)]
    answers = [{"answer": "w7", "no_answer_score": 1.0}, {"answer": "w7", "no_answer_score": 3.0}]
    assert Squad("squad").fit(examples).calibrate(examples, answers).threshold == 2
    assert Squad("squad", threshold=9.0).fit(examples).calibrate(examples, answers).threshold == 9
