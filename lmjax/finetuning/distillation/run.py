"""One distillation run: read the data, measure the teacher, keep its vectors, train students, and report on one."""

import logging
import math
import time
from collections.abc import Sequence
from itertools import chain
from statistics import fmean
from typing import Any

from lmjax.common.errors import require
from lmjax.data.files import fingerprint
from lmjax.finetuning.distillation.augmentation import variants
from lmjax.finetuning.distillation.config import DistillConfig
from lmjax.finetuning.distillation.data import DistillationData, read_data
from lmjax.finetuning.distillation.held_out import HeldOutData
from lmjax.finetuning.distillation.report import draw_candidates, log_result
from lmjax.finetuning.distillation.rounds import Rounds, SearchSpace
from lmjax.finetuning.distillation.run_state import RunRecord, RunState, best_of_each_shape
from lmjax.finetuning.distillation.scoring import Scorer
from lmjax.finetuning.distillation.shape_search import student_shapes
from lmjax.finetuning.distillation.speed import texts_per_second, timing_sample
from lmjax.finetuning.distillation.student import sees_capitals, student_of, with_case_embedding
from lmjax.finetuning.distillation.targets import Targets, compute_targets
from lmjax.finetuning.distillation.teachers.base import Teacher
from lmjax.finetuning.distillation.teachers.make_teacher import make_teacher
from lmjax.finetuning.duplicates import hash_texts, pack_hashes, unpack_hashes
from lmjax.finetuning.splits import report_omissions
from lmjax.inference.loading import load_model
from lmjax.inference.max_length import without_truncation_warnings
from lmjax.inference.model import Model
from lmjax.models.static_config import StaticEmbedderConfig
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.weights import fingerprint_weights
from lmjax.tasks.base.options import ReadOptions
from lmjax.training import hosts
from lmjax.training.batch_layout import check_batch_size
from lmjax.workdir.run_folder import REPORT, Workdir, open_workdir

logger = logging.getLogger(__name__)

_HELD_OUT_TIME_SHARE = 0.05
"""The share of the budget in which the teacher is scored. It sets how many held-out texts are used."""
_MIN_HELD_OUT_TEXTS = 200
_MAX_HELD_OUT_TEXTS = 6000
_TEACHER_TIME_SHARE = 0.35
_TEACHER_TIME_SHARE_FOR_TABLE = 0.75
"""A static table trains quickly, and gains most from more texts."""
_CHUNKS_IN_BUDGET = 100
"""The teacher checks the time after each chunk of texts, so a chunk takes about 1% of the budget."""
_MIN_CHUNK = 50
_ENOUGH_TEXTS = 50_000
"""With fewer texts than this, variants of them are added."""


def run_distillation(config: DistillConfig) -> dict[str, Any]:
    """Starts or resumes the run, and returns its result."""
    started_at = time.monotonic()
    require(config.model, "`model` is missing. Give a classifier, a tagger or an embedder: a workdir, folder or name.")
    require(config.data, "`data` is missing. Give texts like those that the student will meet. They need no labels.")
    hosts.initialize(config.train)
    hosts.require_single_host("Distillation")
    if config.train.batch_size:
        check_batch_size(config.train)
    options = ReadOptions(**{name: value for name, value in vars(config).items() if name in vars(ReadOptions())})
    teacher = make_teacher(load_model(config.model, "model"), config.model, options)
    data = read_data(config, teacher, options)
    base = teacher.model
    if config.student and not config.is_static_only:
        base = load_model(config.student, "student")
    space = _make_search_space(config, teacher, base, data.examples[0])

    hashes = {
        "model": fingerprint_weights(teacher.model.weights),
        "student": config.student if base is teacher.model else fingerprint_weights(base.weights),
        "data": fingerprint(data.files),
        "eval_data": fingerprint(data.held_out.files),
    }
    with open_workdir(config.workdir, config, hashes) as workdir, without_truncation_warnings():
        if finished_result := workdir.result:
            return finished_result
        workdir.claim()
        earlier_texts = teacher.model.description.trained_texts + base.description.trained_texts
        return _distill(config, teacher, space, data, earlier_texts, workdir, RunState(workdir.path, started_at))


def _make_search_space(config: DistillConfig, teacher: Teacher, base: Model, example: Any) -> SearchSpace:
    """Returns the students that suit this teacher and the `student` setting."""
    # A static table cannot tag a word by its context, nor compare the two texts of a pair.
    suits_static = not teacher.reads_tokens and len(teacher.texts(example)) == 1
    if config.is_static_only or isinstance(base.config, StaticEmbedderConfig):
        require(suits_static, f"`student={config.student}` is a table, which cannot tag words or compare two texts.")
        return SearchSpace(student_of(base), has_static=True, shapes=[])
    assert isinstance(teacher.model.config, TransformerConfig)
    require(
        isinstance(base.config, TransformerConfig),
        f"`student={config.student}` is {base.config.noun}. Give a transformer, a static embedder, or `static`.",
    )
    student = student_of(base)
    # A tagger knows a new name mostly by its capitals, and the usual small models lower-case their input.
    if teacher.reads_tokens and sees_capitals(teacher.model.tokenizer) and not sees_capitals(base.tokenizer):
        student = with_case_embedding(student)
    assert isinstance(student.config, TransformerConfig)
    shapes = student_shapes(student.config, teacher.model.config)
    require(shapes, f"No part of `student={config.student}` would be faster than the teacher. Give a smaller model.")
    return SearchSpace(student, suits_static, shapes)


def _distill(
    config: DistillConfig,
    teacher: Teacher,
    space: SearchSpace,
    data: DistillationData,
    earlier_texts: bytes,
    workdir: Workdir,
    state: RunState,
) -> dict[str, Any]:
    sample = timing_sample(teacher, data.examples)
    record = state.stored_record
    if record:
        logger.info(f"Resuming after {len(record.rounds)} rounds.")
        choosing, reporting = data.held_out.scorers(record.held_out_texts)
    else:
        record, choosing, reporting = _measure_teacher(config, teacher, data.held_out, sample)
        state.write(record)

    targets = _teacher_targets(config, teacher, space, data, state, record)
    num_texts = min(len(targets.examples), len(data.examples))
    hashes = [hash_texts(teacher.texts(example)) for example in data.examples[:num_texts]]
    trained_texts = pack_hashes(unpack_hashes(earlier_texts).union(hashes))
    Rounds(config, teacher, space, targets, choosing, sample, trained_texts, state, record).run()

    model, result = _choose(config, record, reporting, state, workdir)
    result |= {"train_examples": num_texts, "variants": len(targets.examples) - num_texts}
    result |= report_omissions(data.reading)
    draw_candidates(workdir.path / REPORT, result)
    result["minutes"] = round(state.seconds / 60, 2)
    result = workdir.finish(result, model.description, model.tokenizer, model.weights)
    state.discard_training_state()
    log_result(result)
    if state.seconds > config.seconds:
        logger.warning(f"The run took {state.seconds / 60:.1f} minutes, which is more than its budget.")
    return result


def _measure_teacher(
    config: DistillConfig, teacher: Teacher, held_out: HeldOutData, sample: Sequence[Any]
) -> tuple[RunRecord, Scorer, Scorer]:
    """Times the teacher, and scores it on as much of the held-out data as its speed allows."""
    started_at = time.monotonic()
    speed = texts_per_second(teacher.inference_function(teacher.model), sample)
    held_out_speed = speed * fmean(map(teacher.count_characters, sample)) / held_out.characters_per_text
    affordable_texts = _HELD_OUT_TIME_SHARE * config.seconds * held_out_speed
    num_texts = int(min(max(affordable_texts, _MIN_HELD_OUT_TEXTS), _MAX_HELD_OUT_TEXTS))
    choosing, reporting = held_out.scorers(num_texts)
    choosing_score = choosing.score(teacher.model)
    reporting_score = reporting.score(teacher.model)
    logger.info(f"The teacher answers {speed:,.0f} texts a second, and its {choosing.name} is {choosing_score:.1f}.")
    return (
        RunRecord(speed, num_texts, choosing_score, reporting_score, time.monotonic() - started_at),
        choosing,
        reporting,
    )


def _teacher_targets(
    config: DistillConfig,
    teacher: Teacher,
    space: SearchSpace,
    data: DistillationData,
    state: RunState,
    record: RunRecord,
) -> Targets:
    """Runs the teacher on the texts, and then on augmented variants of them, for its share of the time."""
    examples = chain(data.examples, variants(teacher, data.examples, data.held_out.hashes, config.train.seed))
    if state.targets_file.exists():
        return Targets.load(state.targets_file, examples)

    wanted = _ENOUGH_TEXTS
    if config.train.steps:  # More variants than a round can read would go unused.
        wanted = min(wanted, config.train.steps * config.train.batch)
    count = max(wanted, len(data.examples))
    share = _TEACHER_TIME_SHARE if space.shapes else _TEACHER_TIME_SHARE_FOR_TABLE
    chunk_size = math.ceil(min(record.texts_per_second * config.seconds / _CHUNKS_IN_BUDGET, len(data.examples)))
    logger.info(f"The teacher reads the texts, of which there are {len(data.examples):,}.")
    seconds = share * config.seconds - state.seconds
    targets = compute_targets(teacher, examples, count, max(chunk_size, _MIN_CHUNK), seconds)
    if len(targets.examples) < len(data.examples):
        logger.info(f"Its time or its memory sufficed for {len(targets.examples):,} of them, chosen at random.")
    targets.save(state.targets_file)
    state.write(record)
    return targets


def _choose(
    config: DistillConfig, record: RunRecord, reporting: Scorer, state: RunState, workdir: Workdir
) -> tuple[Model, dict[str, Any]]:
    """Returns the fastest student that is good enough, or else the best, with its score on the other half."""
    candidates = best_of_each_shape(record.rounds)
    good = record.good_rounds(config.max_loss)
    if good:
        chosen = max(good, key=lambda each: each.texts_per_second)
    else:
        chosen = max(record.faster_rounds() or candidates, key=lambda each: (each.score, each.texts_per_second))
    model = state.model(chosen)
    return model, {
        "student": chosen.name,
        "speedup": chosen.texts_per_second / record.texts_per_second,
        "teacher_score": record.reporting_score,
        "student_score": reporting.score(model),
        "score_name": reporting.name,
        "examples": reporting.num_examples,
        "good_enough": bool(good),
        "max_loss": config.max_loss,
        "teacher_choosing_score": record.choosing_score,
        "teacher_texts_per_second": record.texts_per_second,
        "candidates": [
            {
                "name": each.name,
                "speedup": each.texts_per_second / record.texts_per_second,
                "score": each.score,
                "parameters": each.parameters,
                "model": f"{workdir.name}/{each.folder}",
            }
            for each in candidates
        ],
    }
