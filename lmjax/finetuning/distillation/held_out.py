"""The data that no student trains on, in two halves: one chooses the student, and the other reports on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from lmjax.common.errors import require
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.distillation import scoring
from lmjax.finetuning.distillation.scoring import Scorer
from lmjax.finetuning.distillation.teachers.base import Teacher
from lmjax.finetuning.distillation.teachers.head import HeadTeacher
from lmjax.finetuning.duplicates import hash_texts, unpack_hashes
from lmjax.finetuning.examples import read_examples
from lmjax.finetuning.similarity.data import Pair
from lmjax.finetuning.similarity.splits import read_eval_data
from lmjax.finetuning.split_files import DataFiles
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.base.table_task import Example

_MIN_EXAMPLES = 20
_HELD_OUT_SHARE = 0.15
_MAX_HELD_OUT = 3000
_MAX_CHECKED = 10_000
_KNOWN_TO_TEACHER = SkipReason("known_to_teacher", "held-out examples that the teacher was trained on")


@dataclass(frozen=True)
class HeldOutData:
    """Held-out examples in a random order. Those that share a text or a query form a group, in one half."""

    groups: Sequence[Sequence[Any]]
    hashes: set[bytes]
    """The hashes of the texts that must not be trained on."""
    characters_per_text: float
    """The mean length of what a model reads for each group, or for each document that is searched."""
    make_scorer: Callable[[list[Any], int], Scorer]
    """It takes some of the examples, and about how many texts a model may read to be scored on them."""
    files: Sequence[Path] = ()

    def scorers(self, max_texts: int) -> tuple[Scorer, Scorer]:
        """Returns the scorer that chooses and the one that reports, which together read about `max_texts`."""
        groups = self.groups[:max_texts]
        choosing_half = [example for group in groups[0::2] for example in group]
        reporting_half = [example for group in groups[1::2] for example in group]
        return self.make_scorer(choosing_half, max_texts // 2), self.make_scorer(reporting_half, max_texts // 2)


def read_held_out(teacher: Teacher, name: str, options: ReadOptions, reading: ReadingContext) -> HeldOutData:
    """Reads `eval_data`. What the teacher was trained on is left out, since it would flatter the teacher."""
    if isinstance(teacher, HeadTeacher):
        held_out = _read_labelled(teacher, name, options, reading)
    else:
        held_out = _read_pairs(teacher, name, options, reading)
    require(
        len(held_out.groups) >= _MIN_EXAMPLES,
        f"`eval_data` has {len(held_out.groups)} different examples that the teacher was not trained on, and at least"
        f" {_MIN_EXAMPLES} are needed. Give more, or leave it out to score by agreement with the teacher.",
    )
    return held_out


def hold_out_texts(teacher: Teacher, examples: Sequence[Any]) -> HeldOutData:
    """Holds out some of the shuffled unlabelled examples, on which students are to agree with the teacher."""
    count = min(round(_HELD_OUT_SHARE * len(examples)), _MAX_HELD_OUT)
    require(
        count >= _MIN_EXAMPLES,
        f"`data` has {len(examples):,} different texts, too few to hold some out. Give at least"
        f" {_MIN_EXAMPLES / _HELD_OUT_SHARE:.0f}, and better some thousands.",
    )
    # The teacher is surer of the texts that it was trained on than of new ones, so those come last.
    known = unpack_hashes(teacher.model.description.trained_texts)
    held_out = sorted(examples, key=lambda example: hash_texts(teacher.texts(example)) in known)[:count]
    hashes = {text_hash for example in held_out for text_hash in teacher.hashes(example)}
    groups = [[example] for example in held_out]
    return HeldOutData(
        groups, hashes, _mean_characters(teacher, held_out), lambda half, _: scoring.agreement_scorer(teacher, half)
    )


def _read_labelled(teacher: HeadTeacher, name: str, options: ReadOptions, reading: ReadingContext) -> HeldOutData:
    files = DataFiles(name, teacher.task, "eval_data").split_or_all("dev", "Give the file.")
    known = unpack_hashes(teacher.model.description.trained_texts)
    hashes = set()
    examples = []
    for example in read_examples(teacher.task, files, options, reading):
        hashes |= teacher.hashes(example)
        if hash_texts(teacher.texts(example)) in known:
            reading.record_skip(_KNOWN_TO_TEACHER, example.where)
        else:
            examples.append(example)
    # This refuses a label that the model lacks.
    teacher.task.featurize(examples[:_MAX_CHECKED], teacher.model.tokenizer, teacher.max_length)
    groups = _group(examples, lambda example: hash_texts(teacher.texts(example)))
    characters = _mean_characters(teacher, examples)
    return HeldOutData(groups, hashes, characters, lambda half, _: scoring.LabelScorer(teacher, half), files)


def _read_pairs(teacher: Teacher, name: str, options: ReadOptions, reading: ReadingContext) -> HeldOutData:
    data, files = read_eval_data(name, FinetuneConfig(task="embedding", **vars(options)), reading)
    require(
        data.kind != "classes",
        "An embedder is scored on pairs of texts or on a BEIR folder, and `eval_data` has one text in a row."
        " Name the second with `text_pair`, or leave out `eval_data`.",
    )
    known = unpack_hashes(teacher.model.description.trained_texts)
    hashes = {hash_texts([text]) for pair in data.pairs for text in (pair.query, pair.document)}
    pairs = []
    for number, pair in enumerate(data.pairs, 1):
        if hash_texts([pair.query, pair.document]) in known:
            reading.record_skip(_KNOWN_TO_TEACHER, f"{name}, pair {number}")
        elif data.kind == "scored_pairs" or pair.query in data.positives:
            pairs.append(pair)

    def make_scorer(half: list[Pair], max_texts: int) -> Scorer:
        return scoring.SimilarityScorer(replace(data, pairs=half), max_texts)

    characters = _mean_characters(teacher, [Example((pair.query, pair.document)) for pair in pairs])
    return HeldOutData(_group(pairs, lambda pair: hash_texts([pair.query])), hashes, characters, make_scorer, files)


def _mean_characters(teacher: Teacher, examples: Sequence[Any]) -> float:
    return sum(map(teacher.count_characters, examples)) / max(len(examples), 1)


def _group(examples: Sequence[Any], hash_of: Callable[[Any], bytes]) -> list[list[Any]]:
    """Groups the examples with equal hashes. Sorting by hash also shuffles the groups."""
    return [list(group) for _, group in groupby(sorted(examples, key=hash_of), hash_of)]
