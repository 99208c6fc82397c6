"""One run of an embedder or a reranker: read, plan, make examples, score the start, train, and keep the best."""

import logging
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import jax

from lmjax.common.arrays import Params
from lmjax.common.errors import require
from lmjax.config.presets import flatten, override
from lmjax.data.files import fingerprint
from lmjax.display.console import log_table
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.duplicates import pack_hashes, unpack_hashes
from lmjax.finetuning.similarity.checks import check_similarity_settings
from lmjax.finetuning.similarity.data import SimilarityData
from lmjax.finetuning.similarity.embedder import EmbedderObjective, initial_embedder
from lmjax.finetuning.similarity.examples import TrainingExamples, make_examples
from lmjax.finetuning.similarity.held_out import HeldOut, HeldOutEvaluation, make_held_out
from lmjax.finetuning.similarity.mining import mine_negatives
from lmjax.finetuning.similarity.objective import SimilarityObjective
from lmjax.finetuning.similarity.plan import SimilarityPlan, SimilaritySummary, make_similarity_plan
from lmjax.finetuning.similarity.reranker import RerankerObjective, initial_reranker
from lmjax.finetuning.similarity.retriever import may_cache_vectors
from lmjax.finetuning.similarity.splits import SimilaritySplits, read_similarity_splits, sample
from lmjax.finetuning.similarity.unpaired import make_unpaired_examples
from lmjax.finetuning.similarity.whitening import whiten
from lmjax.finetuning.source_model import SourceModel, load_source_model
from lmjax.finetuning.splits import report_omissions
from lmjax.inference.loading import load_model
from lmjax.inference.model import Model
from lmjax.io.storage import atomic_folder_update
from lmjax.models.weights import fingerprint_weights
from lmjax.search.reranking import check_reranker
from lmjax.search.searcher import BM25
from lmjax.tokenizers.tokenizer import Tokenizer
from lmjax.tokenizers.truncation import leading_text
from lmjax.training import hosts
from lmjax.training.precision import fastest_dtype
from lmjax.workdir.run_folder import REPORT, Workdir, open_workdir
from lmjax.workdir.run_record import read_chosen_defaults

logger = logging.getLogger(__name__)

_STORED_DEFAULTS = (
    "hard_negatives",
    "max_documents",
    "dimensions",
    "train.batch_size",
    "train.epochs",
    "train.minutes",
    "train.learning_rate",
    "token_learning_rate",
)
_FEW_HELD_OUT = 30
_MEASURED_TEXTS = 200
_MAX_MEASURED_TOKENS = 8192


class _Candidate(NamedTuple):
    """A model that the run may end on, and how it scores on the held-out data."""

    name: str
    model: Model
    evaluation: HeldOutEvaluation
    is_whitened: bool = False


class PreparedRun(NamedTuple):
    """All that is computed before the first step."""

    objective: SimilarityObjective
    held_out: HeldOut
    start: _Candidate


def finetune_similarity(config: FinetuneConfig) -> dict[str, Any]:
    """Starts or resumes the run, and returns its held-out scores, with those of the starting model under "before"."""
    hosts.initialize(config.train)
    source, splits, plan = load_and_plan_similarity(config)
    defaults = read_chosen_defaults(config.workdir_name) or _chosen_defaults(config, plan)
    plan = replace(plan, config=override(plan.config, defaults))  # A resumed run keeps those that it began with.
    prepared = None
    if hosts.is_multi_host():  # The hosts must compute this together, and they enter the workdir one after another.
        prepared = prepare_run(plan, source, splits)

    hashes = {
        "model": fingerprint_weights(source.model.weights),
        "data": fingerprint(splits.train_files),
        "eval_data": fingerprint(splits.dev_files),
    }
    with open_workdir(config.workdir_name, config, hashes, data=splits.record) as workdir:
        finished_result = workdir.result
        if finished_result:
            return finished_result
        workdir.record_defaults(defaults)
        return _train_and_report(workdir, plan, splits, prepared or prepare_run(plan, source, splits))


def load_and_plan_similarity(config: FinetuneConfig) -> tuple[SourceModel, SimilaritySplits, SimilarityPlan]:
    """Reads the data, loads the starting model and plans the run."""
    require(config.model, "`model` is missing. Give a workdir, a model's folder or a hub name.")
    check_similarity_settings(config)
    splits = read_similarity_splits(config)
    source = load_source_model(config)
    summary = _summarize(splits.train, source.model.tokenizer)
    return source, splits, make_similarity_plan(config, source.summary, summary, jax.device_count())


def _chosen_defaults(config: FinetuneConfig, plan: SimilarityPlan) -> dict[str, Any]:
    """Returns the settings that the plan has filled in, of those that decide a run's batches and steps."""
    given = flatten(config)
    planned = flatten(plan.config)
    return {name: planned[name] for name in _STORED_DEFAULTS if planned[name] != given[name]}


def _summarize(data: SimilarityData, tokenizer: Tokenizer) -> SimilaritySummary:
    def mean_tokens(texts: Any) -> float:
        starts = [leading_text(text, tokenizer, _MAX_MEASURED_TOKENS) for text in sample(texts, _MEASURED_TEXTS)]
        return fmean(len(encoding.ids) + 2 for encoding in tokenizer.encode(starts))  # Two tokens are special ones.

    query_tokens = 0.0
    if data.kind != "unpaired":
        query_tokens = mean_tokens([pair.query for pair in data.pairs] or data.documents)
    return SimilaritySummary(
        kind=data.kind,
        is_symmetric=data.is_symmetric,
        num_examples=data.num_examples,
        num_positive_documents=len({text for texts in data.positives.values() for text in texts}),
        has_negatives=2 * len(data.negatives.keys() & data.positives.keys()) > len(data.positives),
        query_tokens=query_tokens,
        document_tokens=mean_tokens(data.documents),
    )


def prepare_run(plan: SimilarityPlan, source: SourceModel, splits: SimilaritySplits) -> PreparedRun:
    """Builds the model and the examples, and scores the model that the run begins with."""
    training = _make_training_examples(plan, source.model, splits.train)
    held_out = make_held_out(plan, splits)
    dtype = plan.config.dtype or fastest_dtype()
    objective: SimilarityObjective
    if plan.config.task == "rerank":
        objective = RerankerObjective(plan, initial_reranker(plan, source, training, dtype), training, held_out)
    else:
        objective = EmbedderObjective(plan, initial_embedder(plan, source.model, dtype), training, held_out)

    # A trained model is scored as the user has it, with its own length, pooling and similarity.
    start = source.model if plan.starts_trained else objective.start
    evaluation = held_out.evaluate(start, may_cache_vectors())
    logger.info(f"Before training, {held_out.main_score} is {evaluation.scores[held_out.main_score]:.1f}.")
    require(
        plan.config.label_kind or not (plan.starts_trained and held_out.seems_reversed(evaluation)),
        "The starting model finds the pairs with higher labels less alike. If a low label means a match, as 0 does for"
        " entailment, give `label_kind=entailment` or reverse the labels. If they are right, give `label_kind=score`.",
    )
    return PreparedRun(objective, held_out, _Candidate("start", start, evaluation))


def _make_training_examples(plan: SimilarityPlan, source: Model, data: SimilarityData) -> TrainingExamples:
    config = plan.config
    retriever = None
    if config.retriever == config.model:
        retriever = source
    elif config.retriever and config.retriever.lower() != BM25:
        retriever = load_model(config.retriever, "retriever")

    if data.kind == "unpaired":
        teacher = None
        if config.teacher:
            teacher = load_model(config.teacher, "teacher")
            check_reranker(teacher, "teacher")
        return make_unpaired_examples(plan, data, retriever, teacher)
    mined = {}
    if config.hard_negatives:
        mined = mine_negatives(data, retriever, config)
    return make_examples(data, mined, config.hard_negatives or 0, plan.max_versions, config.train.seed)


def _train_and_report(
    workdir: Workdir, plan: SimilarityPlan, splits: SimilaritySplits, prepared: PreparedRun
) -> dict[str, Any]:
    objective, held_out, start = prepared
    train = objective.config.train
    num_examples = len(objective.training.examples) // objective.training.versions
    logger.info(
        f"Training on {num_examples:,} examples ({splits.train.kind.replace('_', ' ')}) with the"
        f" {objective.training.loss} loss, in batches of {train.batch} at a rate of {train.learning_rate:g}."
    )
    trained_hashes = unpack_hashes(objective.start.description.trained_texts) | splits.train.answered_hashes()
    description = replace(objective.start.description, trained_texts=pack_hashes(trained_hashes))
    params, result = workdir.train(objective, train, description, objective.start.tokenizer)
    kept = _choose_best(plan, prepared, params, splits.train)

    result |= kept.evaluation.scores | {"before": start.evaluation.scores, "kept": kept.name} | held_out.counts
    result |= {
        "whitened": kept.is_whitened,
        "made_queries": splits.dev.kind == "unpaired",
        "data_kind": splits.train.kind,
        "train_examples": splits.train.num_examples,
        "cut": sum(text.truncated for text in objective.texts),
    }
    result |= report_omissions(splits.reading)
    with atomic_folder_update(workdir.path / REPORT) as folder:
        kept.evaluation.write_report(folder)
    kept_description = kept.model.description
    if kept.name != "start":
        kept_description = replace(kept_description, trained_texts=description.trained_texts)
    result = workdir.finish(result, kept_description, kept.model.tokenizer, kept.model.weights)
    _log_result(result, held_out.main_score, workdir)
    return result


def _choose_best(plan: SimilarityPlan, prepared: PreparedRun, params: Params, data: SimilarityData) -> _Candidate:
    """Returns the trained model, its average with the starting one, or that one itself: whichever scores best.

    If the plan has whitening, the best of those is then tried with it.
    """
    objective, held_out, start = prepared

    def score(candidate: _Candidate) -> float:
        return candidate.evaluation.scores[held_out.main_score]

    assert objective.evaluation is not None
    candidates = []
    if plan.must_average:
        candidates.append(_Candidate("average", objective.averaged_model(params), objective.evaluation))
    else:
        trained = _Candidate("trained", objective.trained_model(params), objective.evaluation)
        candidates.append(trained)
        if plan.starts_trained or score(trained) < score(start):
            average = objective.averaged_model(params)
            candidates.append(_Candidate("average", average, held_out.evaluate(average)))
    # Of models that score the same, the first is kept. Only a start that is trained already should win such a tie.
    candidates.insert(0 if plan.starts_trained else len(candidates), start)

    if plan.whitening_size:
        best = max(candidates, key=score)
        embedder = objective.start if best is start else best.model  # The user's model may also have a task's head.
        whitened = whiten(embedder, sample(data.documents, plan.whitening_size))
        if whitened:
            candidates.append(_Candidate(best.name, whitened, held_out.evaluate(whitened), is_whitened=True))
    rows = [[f"{each.name}, whitened" if each.is_whitened else each.name, score(each)] for each in candidates]
    log_table(["weights", held_out.main_score], rows)
    return max(candidates, key=score)


def _log_result(result: dict[str, Any], main_score: str, workdir: Workdir) -> None:
    if result["kept"] == "start":
        saved = "the starting model is saved"
        if result["whitened"]:
            saved += " with only a whitening layer added"
        logger.warning(
            f"Training did not improve on the held-out {main_score}, so {saved}."
            " Try more data, or another `train.learning_rate`."
        )
    if result["examples"] < _FEW_HELD_OUT:
        logger.warning(
            f"Only {result['examples']} held-out examples chose this model, so the choice may be chance."
            " Give more data, or an `eval_data`."
        )
    if result["made_queries"]:
        logger.warning(
            "These queries were made from sentences of held-out documents, and real ones may score otherwise."
            " Give some real ones as `eval_data`."
        )
    logger.info(f"The worst held-out answers are in {workdir.name}/{REPORT}.")
