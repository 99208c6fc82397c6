"""One distillation run: read the data, measure the teacher, keep its vectors, train students, and report on one."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from lmjax.common.errors import require
from lmjax.data.files import find_files, fingerprint
from lmjax.data.formats.retrieval.beir import is_beir_folder
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.finetuning.distillation.config import DistillConfig
from lmjax.finetuning.distillation.held_out import HeldOutData, hold_out_texts, read_held_out
from lmjax.finetuning.distillation.journal import Journal, Record, best_of_each_shape, student_of
from lmjax.finetuning.distillation.ladder import make_ladder
from lmjax.finetuning.distillation.report import draw_candidates, log_result
from lmjax.finetuning.distillation.rounds import Lineup, Rounds, shortfall
from lmjax.finetuning.distillation.scoring import Scorer
from lmjax.finetuning.distillation.speed import texts_per_second, timing_sample
from lmjax.finetuning.distillation.targets import Targets, compute_targets
from lmjax.finetuning.distillation.teachers import Teacher, make_teacher
from lmjax.finetuning.distillation.texts import read_sample, variants
from lmjax.finetuning.duplicates import hash_texts, pack_hashes, unpack_hashes
from lmjax.finetuning.split_files import DataFiles
from lmjax.finetuning.splits import report_omissions
from lmjax.inference.loading import load_model
from lmjax.inference.max_length import without_truncation_warnings
from lmjax.inference.model import Model
from lmjax.models.static_config import StaticEmbedderConfig
from lmjax.models.transformer_config import TransformerConfig
from lmjax.models.weights import fingerprint_weights
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.regress import Regress
from lmjax.training import hosts
from lmjax.training.batch_layout import check_batch_size
from lmjax.workdir.run_folder import REPORT, Workdir, open_workdir

logger = logging.getLogger(__name__)

_MIN_TEXTS = 50
_HELD_OUT_TIME_SHARE = 0.05
_HELD_OUT_TEXTS = (200, 6000)
"""The fewest and the most held-out texts that are scored, of those that there are."""
_TEACHER_TIME_SHARE = 0.35
_TEACHER_TIME_SHARE_FOR_TABLE = 0.75
"""A static table trains quickly, and gains most from more texts."""
_CHUNKS_IN_BUDGET = 100
_ENOUGH_TEXTS = 50_000
"""With fewer texts than this, variants of them are added."""
_ALSO_HELD_OUT = SkipReason("also_held_out", "texts of `data` that `eval_data` has too")


class _Data(NamedTuple):
    examples: list[Any]
    """The unlabelled examples to train on, in a random order."""
    files: list[Path]
    held_out: HeldOutData
    reading: ReadingContext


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
    data = _read_data(config, teacher, options)
    base = teacher.model
    if config.student and not config.is_static_only:
        base = load_model(config.student, "student")
    lineup = _make_lineup(config, teacher, base, data.examples[0])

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
        return _distill(config, teacher, lineup, data, earlier_texts, workdir, Journal(workdir.path, started_at))


def _read_data(config: DistillConfig, teacher: Teacher, options: ReadOptions) -> _Data:
    reading = ReadingContext()
    if is_beir_folder(config.data):
        files = find_files(f"{config.data}/corpus*", "data")
    else:
        task = teacher.task or Regress("embedding")  # It serves only to find a folder's files.
        files = DataFiles(config.data, task, data_format=config.data_format).split_or_all("train", "Give the file.")
    held_out = None
    if config.eval_data:
        held_out = read_held_out(teacher, config.eval_data, replace(options, data_format=None), reading)
    sample = read_sample(teacher, files, options, reading, config.seconds, config.train.seed)
    held_out = held_out or hold_out_texts(teacher, sample)

    examples = []
    for example in sample:
        if teacher.hashes(example).isdisjoint(held_out.hashes):
            examples.append(example)
        elif config.eval_data:
            reading.record_skip(_ALSO_HELD_OUT, example.where or config.data)
    require(
        len(examples) >= _MIN_TEXTS,
        f"`data` has {len(examples)} different texts that are not held out. Give at least {_MIN_TEXTS}, and better"
        " some thousands.",
    )
    return _Data(examples, files, held_out, reading)


def _make_lineup(config: DistillConfig, teacher: Teacher, base: Model, example: Any) -> Lineup:
    """A table cannot tag a word by its context, nor compare the two texts of a pair."""
    suits_static = not teacher.reads_tokens and len(teacher.texts(example)) == 1
    if config.is_static_only or isinstance(base.config, StaticEmbedderConfig):
        require(suits_static, f"`student={config.student}` is a table, which cannot tag words or compare two texts.")
        return Lineup(student_of(base), has_static=True, ladder=[])
    assert isinstance(teacher.model.config, TransformerConfig)
    require(
        isinstance(base.config, TransformerConfig),
        f"`student={config.student}` is {base.config.noun}. Give a transformer, a static embedder, or `static`.",
    )
    student = student_of(base)
    assert isinstance(student.config, TransformerConfig)
    ladder = make_ladder(student.config, teacher.model.config)
    require(ladder, f"No part of `student={config.student}` would be faster than the teacher. Give a smaller model.")
    return Lineup(student, suits_static, ladder)


def _distill(
    config: DistillConfig,
    teacher: Teacher,
    lineup: Lineup,
    data: _Data,
    earlier_texts: bytes,
    workdir: Workdir,
    journal: Journal,
) -> dict[str, Any]:
    sample = timing_sample(teacher, data.examples)
    record = journal.stored_record
    if record:
        logger.info(f"Resuming after {len(record.rounds)} rounds.")
        choosing, reporting = data.held_out.scorers(record.held_out_texts)
    else:
        record, choosing, reporting = _measure_teacher(config, teacher, data.held_out, sample)
        journal.write(record)

    targets = _teacher_targets(config, teacher, lineup, data, journal, record)
    num_texts = min(len(targets.examples), len(data.examples))
    hashes = [hash_texts(teacher.texts(example)) for example in data.examples[:num_texts]]
    trained_texts = pack_hashes(unpack_hashes(earlier_texts).union(hashes))
    Rounds(config, teacher, lineup, targets, choosing, sample, trained_texts, journal, record).run()

    model, result = _choose(config, record, reporting, journal, workdir)
    result |= {"train_examples": num_texts, "variants": len(targets.examples) - num_texts}
    result |= report_omissions(data.reading)
    draw_candidates(workdir.path / REPORT, result)
    result["minutes"] = round(journal.seconds / 60, 2)
    result = workdir.finish(result, model.description, model.tokenizer, model.weights)
    journal.discard_training_state()
    log_result(result)
    if journal.seconds > config.seconds:
        logger.warning(f"The run took {journal.seconds / 60:.1f} minutes, which is more than its budget.")
    return result


def _measure_teacher(
    config: DistillConfig, teacher: Teacher, held_out: HeldOutData, sample: Sequence[Any]
) -> tuple[Record, Scorer, Scorer]:
    """Times the teacher, and scores it on as much of the held-out data as its speed allows."""
    started_at = time.monotonic()
    speed = texts_per_second(teacher.answerer(teacher.model), sample)
    fewest, most = _HELD_OUT_TEXTS
    num_texts = int(min(max(_HELD_OUT_TIME_SHARE * config.seconds * speed, fewest), most))
    choosing, reporting = held_out.scorers(num_texts)
    choosing_score = choosing.score(teacher.model)
    reporting_score = reporting.score(teacher.model)
    logger.info(f"The teacher answers {speed:,.0f} texts a second, and its {choosing.name} is {choosing_score:.1f}.")
    return Record(speed, num_texts, choosing_score, reporting_score, time.monotonic() - started_at), choosing, reporting


def _teacher_targets(
    config: DistillConfig, teacher: Teacher, lineup: Lineup, data: _Data, journal: Journal, record: Record
) -> Targets:
    """Has the teacher answer the texts, and then variants of them, for its share of the time."""
    num_variants = max(_ENOUGH_TEXTS - len(data.examples), 0)
    if config.train.steps:  # More than a round can read would go unused.
        num_variants = min(num_variants, max(config.train.steps * config.train.batch - len(data.examples), 0))
    made_up = variants(teacher, data.examples, data.held_out.hashes, config.train.seed)
    examples = chain(data.examples, islice(made_up, num_variants))
    if journal.targets_file.exists():
        return Targets.load(journal.targets_file, examples)

    share = _TEACHER_TIME_SHARE if lineup.ladder else _TEACHER_TIME_SHARE_FOR_TABLE
    chunk_size = math.ceil(min(record.texts_per_second * config.seconds / _CHUNKS_IN_BUDGET, len(data.examples)))
    logger.info(f"The teacher reads the texts, of which there are {len(data.examples):,}.")
    targets = compute_targets(teacher, examples, max(chunk_size, _MIN_TEXTS), share * config.seconds - journal.seconds)
    if len(targets.examples) < len(data.examples):
        logger.info(f"Its time or its memory sufficed for {len(targets.examples):,} of them, chosen at random.")
    targets.save(journal.targets_file)
    journal.write(record)
    return targets


def _choose(
    config: DistillConfig, record: Record, reporting: Scorer, journal: Journal, workdir: Workdir
) -> tuple[Model, dict[str, Any]]:
    """Returns the fastest student that is good enough, or else the best, with its score on the other half."""
    candidates = best_of_each_shape(record.rounds)
    faster = [each for each in candidates if each.texts_per_second > record.texts_per_second]
    good = [each for each in faster if shortfall(each.score, record.choosing_score, config.max_loss) <= 0]
    if good:
        chosen = max(good, key=lambda each: each.texts_per_second)
    else:
        chosen = max(faster or candidates, key=lambda each: (each.score, each.texts_per_second))
    model = journal.model(chosen)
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
