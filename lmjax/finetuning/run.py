"""One fine-tuning run: read the data, make the plan, build the model, train it, and report its scores."""

import logging
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

import jax

from lmjax.finetuning import resume, run_report
from lmjax.finetuning.classifier.calibration import Calibrator, without_tuning_on_trained
from lmjax.finetuning.classifier.folds import answer_out_of_fold, fold_config
from lmjax.finetuning.classifier.start import make_start
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.duplicates import hash_texts, pack_hashes, unpack_hashes
from lmjax.finetuning.features import featurize_splits
from lmjax.finetuning.frozen_layers import cache_frozen_layers
from lmjax.finetuning.initial_model import InitialModel, build_initial_model
from lmjax.finetuning.objective import merged_scores
from lmjax.finetuning.plan import Plan, make_plan, with_tagging_defaults
from lmjax.finetuning.plan_report import log_training_start
from lmjax.finetuning.schedule import plan_schedule
from lmjax.finetuning.similarity.checks import refuse_similarity_settings
from lmjax.finetuning.source_model import SourceModel, load_source_model
from lmjax.finetuning.splits import Splits, read_splits
from lmjax.finetuning.trainings import Trainings
from lmjax.inference.evaluation import RawAnswers
from lmjax.models.encoders import merge_trained_weights
from lmjax.tasks.base.label_task import LabelTask
from lmjax.tasks.catalog import find_task
from lmjax.training import hosts
from lmjax.training.batch_layout import check_batch_size
from lmjax.training.precision import fastest_dtype
from lmjax.workdir.run_folder import Workdir, open_workdir
from lmjax.workdir.run_record import read_data_record

logger = logging.getLogger(__name__)


def finetune_task(config: FinetuneConfig) -> dict[str, Any]:
    """Starts or resumes the run, and returns its scores on the dev split."""
    hosts.initialize(config.train)
    data_record = read_data_record(config.workdir_name)
    source, splits, plan = load_and_plan(config, data_record)
    model = build_initial_model(plan, source, splits.train)

    hashes = resume.hash_inputs(plan.config, source.model, model, splits, data_record)
    with open_workdir(config.workdir_name, plan.config, hashes, may_change=["cache_gb"], data=splits.record) as workdir:
        finished_result = workdir.result
        if finished_result:
            resume.write_missing_report(workdir, config, splits)
            return finished_result
        return _train_and_report(workdir, plan, resume.with_stored_description(model, workdir), splits)


def load_and_plan(
    config: FinetuneConfig, data_record: Mapping[str, Any] | None = None
) -> tuple[SourceModel, Splits, Plan]:
    """Loads the starting model, reads the data and plans the run. A resumed run gives its `Splits.record`."""
    task = find_task(config.task).with_options(config)  # A mistake here is reported before a model is downloaded.
    refuse_similarity_settings(config)
    source = load_source_model(config)
    config = with_tagging_defaults(config, source.model.description, task)
    splits = read_splits(config, data_record)
    plan = make_plan(config, source.summary, splits.summary, jax.device_count())
    check_batch_size(plan.config.train)
    return source, splits, plan


def _train_and_report(workdir: Workdir, plan: Plan, model: InitialModel, splits: Splits) -> dict[str, Any]:
    """Trains the model, saves it with its result, and writes the report on the dev split or the folds."""
    predictor = model.predictor(plan.config.dtype or fastest_dtype())
    features = featurize_splits(predictor, splits)
    labelled = features.train.windows
    start = make_start(predictor, model.weights, plan, features)
    counts = run_report.example_counts(predictor.head, features, splits)
    earlier_hashes = unpack_hashes(model.description.trained_texts)
    unlabelled_hashes = [hash_texts(example.texts) for example in start.unlabelled]
    trained_hashes = earlier_hashes.union(features.train.hashes, unlabelled_hashes)
    description = replace(model.description, trained_texts=pack_hashes(trained_hashes))

    schedule = plan_schedule(plan, start.count_windows(len(labelled)))
    config = resume.with_stored_schedule(plan.config, schedule, workdir)
    if config.freeze:
        cache_frozen_layers(predictor, model, labelled + start.extra_windows, splits, config.cache_gb)
    log_training_start(predictor.head, features, config.train)
    if plan.classifier.is_probe:
        logger.info("With so few rows the encoder stays frozen. `freeze=false` trains it.")
    trainings = Trainings(predictor, start, plan, splits, labelled)
    workdir.begin(description, model.tokenizer)
    out_of_fold = _train_folds(trainings, config, earlier_hashes)
    calibrator = None
    if isinstance(predictor.task, LabelTask):
        calibrator = Calibrator(predictor, splits, trained_hashes, out_of_fold)
    objective = trainings.final_objective(config, calibrator)
    params, result = workdir.train(objective, config.train, description, model.tokenizer)

    if out_of_fold and not splits.dev:
        evaluations = {"": out_of_fold.tune_and_evaluate(predictor.task)}
        # No fold was trained on the rows that it answered, so only an earlier run can have seen them.
        duplicates = run_report.duplicate_scores(evaluations, {"": features.train}, earlier_hashes)
        result["out_of_fold"] = True
    else:
        evaluations = objective.evaluations
        duplicates = run_report.duplicate_scores(evaluations, features.dev, trained_hashes)
    result |= merged_scores(evaluations) | counts | run_report.layer_mix(params) | duplicates
    description = replace(description, head=replace(predictor.head, task=objective.tuned_task))
    result = workdir.finish(result, description, model.tokenizer, merge_trained_weights(params))
    run_report.write_run_report(workdir, evaluations)
    run_report.log_run_result(workdir, evaluations[""], result)
    return result


def _train_folds(trainings: Trainings, config: FinetuneConfig, earlier_hashes: Container[bytes]) -> RawAnswers | None:
    """Returns the folds' answers to the training rows, or None if the run has no folds."""
    if trainings.splits.calibration != "folds":
        return None
    config = fold_config(config, trainings.plan.classifier.fits_head)
    examples = list(trainings.splits.train)
    answers = answer_out_of_fold(trainings.predictor, trainings.fold_objective, examples, config)
    return without_tuning_on_trained(answers, earlier_hashes)
