"""`lmjax evaluate --task=retrieval`: the scores of a search, or of a TREC run file, on judged queries."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

from lmjax.commands.evaluate_config import HEAD_SETTINGS, EvaluateConfig
from lmjax.common.errors import require
from lmjax.config.settings import refuse_settings
from lmjax.data.files import local_path
from lmjax.data.formats.retrieval.beir import (
    RetrievalData,
    group_by_query,
    is_beir_folder,
    judged_splits,
    read_retrieval_data,
    single_file,
)
from lmjax.data.formats.retrieval.beir_layout import BeirLayout
from lmjax.data.formats.retrieval.judgements import read_judgements
from lmjax.data.formats.retrieval.respelled_ids import refuse_respelled_ids
from lmjax.data.formats.retrieval.trec_run import read_run
from lmjax.data.reading import ReadingContext
from lmjax.inference.loading import load
from lmjax.inference.model import Model
from lmjax.io.storage import atomic_folder_update
from lmjax.metrics.retrieval import RECALL_DEPTH, Judgements, Rankings, relevant_grades, retrieval_scores
from lmjax.search.evaluation import queries_in_collection, rank_documents, without_self_matches
from lmjax.search.report import write_retrieval_report
from lmjax.search.searcher import BM25, Searcher
from lmjax.search.sts import is_cross_encoder
from lmjax.tasks.regress import Regress

logger = logging.getLogger(__name__)

_SEARCH_SETTINGS = ("model", "hybrid", "reranker", "rerank_depth", "passages", "dimensions", "cache")


def evaluate_retrieval(config: EvaluateConfig, report_folder: Path | None) -> dict[str, Any]:
    """Returns the scores of the model's search, or of the run in `predictions`."""
    refuse_settings(config, [*HEAD_SETTINGS, "text_pair", "skip_unlabelled"], "is not for `task=retrieval`")
    require(
        config.model or config.predictions,
        "`model` is missing. Give an embedder, or `model=bm25`; or give a TREC run as `predictions`.",
    )
    if config.predictions:
        refuse_settings(config, _SEARCH_SETTINGS, "has no effect on the finished run in `predictions`")
        if not _has_documents(config):
            return _evaluate_run_without_documents(config, config.predictions)

    reading = ReadingContext()
    data = read_retrieval_data(
        config.data,
        _choose_split(config),
        config,
        reading,
        queries=config.queries,
        judgements=config.judgements,
        id_column=config.id,
        grade_column=config.label,
    )
    reading.warn()  # Embedding the documents may take long, so the user hears of faults in the files first.
    if config.predictions:
        document_ids = {document.id for document in data.documents}
        rankings = without_self_matches(_read_run(config.predictions, config, data.judgements, document_ids), data)
    else:
        rankings = _search(config, data)

    if report_folder:
        with atomic_folder_update(report_folder) as folder:
            write_retrieval_report(folder, data, rankings)
    return _score(data.judgements, rankings) | _count_documents(data) | {"left_out": reading.counts()}


def _has_documents(config: EvaluateConfig) -> bool:
    """Returns whether `data` holds documents. Beside a run, it may be just the judgements, or be left out."""
    return bool(config.data and config.judgements) or is_beir_folder(config.data)


def _choose_split(config: EvaluateConfig) -> str:
    """Returns `split`. If that is not given, the only judgements in a folder serve, unless they are train or test."""
    if config.split != "dev" or config.judgements:
        return config.split
    splits = judged_splits(config.data)
    if len(splits) == 1 and splits[0] not in ("train", "test"):
        return splits[0]
    return config.split


def _search(config: EvaluateConfig, data: RetrievalData) -> dict[str, dict[str, float]]:
    depth = RECALL_DEPTH
    if config.reranker:
        depth = min(depth, config.rerank_depth)
    else:
        refuse_settings(config, ["rerank_depth"], "has no effect without `reranker`")
    searcher = Searcher(
        _load_first_stage(config),
        data.documents,
        hybrid=config.hybrid,
        reranker=config.reranker or None,
        rerank_depth=config.rerank_depth,
        dimensions=config.dimensions,
        passages=config.passages,
        cache=config.cache,
        dtype=config.dtype,
    )
    return rank_documents(searcher, data, depth)


def _load_first_stage(config: EvaluateConfig) -> Model | str:
    """Returns the model that finds the documents, or the name of BM25."""
    if config.model.lower() == BM25:
        return BM25
    model = load(config.model, config.dtype)
    require(
        not (is_cross_encoder(model) and isinstance(model.description.task_head.task, Regress)),
        f"`model={config.model}` is a cross-encoder, which can only reorder hits. Give it as `reranker`, with an"
        " embedder or bm25 as `model`.",
    )
    return model


def _evaluate_run_without_documents(config: EvaluateConfig, predictions: str) -> dict[str, Any]:
    """Scores a run against judgements alone, as trec_eval does."""
    refuse_settings(config, ["report", "queries"], "needs the documents as `data`, with `judgements`")
    require(config.data or config.judgements, "`judgements` is missing. Give their file, or a BEIR folder as `data`.")
    if config.judgements:
        path = single_file(config.judgements, "judgements")
    elif local_path(config.data, "data").is_dir():
        path = BeirLayout(config.data).judgements(_choose_split(config))
    else:
        path = single_file(config.data, "data")
    reading = ReadingContext()
    judgements = group_by_query(read_judgements(path, config, reading, config.label))
    reading.warn()
    rankings = _read_run(predictions, config, judgements, document_ids=None)
    return _score(judgements, rankings) | {"left_out": reading.counts()}


def _read_run(
    predictions: str, config: EvaluateConfig, judgements: Judgements, document_ids: Collection[str] | None
) -> Rankings:
    """Returns a run's hits for the judged queries, and refuses a run that was made on other data."""
    path = single_file(predictions, "predictions")
    run = read_run(path, config.encoding)
    rankings = {query_id: scores for query_id, scores in run.items() if query_id in judgements}
    refuse_respelled_ids(
        dict.fromkeys(sorted(run.keys() - rankings.keys()), str(path)), judgements.keys() - run.keys(), "the judgements"
    )
    require(
        rankings,
        f"None of the queries in {path}, such as {next(iter(run))!r:.80}, is judged. The judged ones are like"
        f" {next(iter(judgements))!r:.80}. Check `split`, and that the files belong together.",
    )
    if len(rankings) < len(run):
        logger.info(f"{len(run) - len(rankings):,} of the run's {len(run):,} queries are not judged, and do not count.")

    found_ids = set().union(*rankings.values())
    if document_ids is not None:
        _check_found_documents(path, found_ids, document_ids)
        return rankings
    judged_ids = set().union(*judgements.values())
    if found_ids.isdisjoint(judged_ids):
        refuse_respelled_ids(dict.fromkeys(sorted(found_ids), str(path)), judged_ids, "the judgements")
        logger.warning(f"None of the documents in {path} is judged for any query. Do the files belong together?")
    return rankings


def _check_found_documents(path: Path, found_ids: set[str], document_ids: Collection[str]) -> None:
    """Warns of a run's documents that the collection lacks, and refuses them if they are most."""
    unknown_ids = sorted(found_ids.difference(document_ids))
    if not unknown_ids:
        return
    refuse_respelled_ids(dict.fromkeys(unknown_ids, str(path)), document_ids, "the collection")
    problem = (
        f"{len(unknown_ids):,} of the {len(found_ids):,} documents in {path} are not in the collection, such as"
        f" {unknown_ids[0]!r:.80}."
    )
    require(2 * len(unknown_ids) <= len(found_ids), f"{problem} Check that the files belong together.")
    logger.warning(problem)


def _score(judgements: Judgements, rankings: Rankings) -> dict[str, Any]:
    """Returns the scores and the number of queries, and warns of the queries that score 0 for want of anything."""
    num_without_hits = sum(not rankings.get(query_id) for query_id in judgements)
    num_without_relevant = sum(not relevant_grades(grades) for grades in judgements.values())
    for count, lack in ((num_without_hits, "hit"), (num_without_relevant, "relevant document")):
        if count:
            logger.warning(f"{count:,} of the {len(judgements):,} judged queries have no {lack}, and score 0.")
    return retrieval_scores(judgements, rankings) | {
        "queries": len(judgements),
        "no_hit": num_without_hits,
        "no_relevant": num_without_relevant,
    }


def _count_documents(data: RetrievalData) -> dict[str, int]:
    num_in_collection = len(queries_in_collection(data))
    if num_in_collection:
        logger.info(f"{num_in_collection:,} queries are also documents. As in BEIR, a query's own copy is not a hit.")
    return {
        "documents": len(data.documents),
        "missing_documents": data.count_missing_documents(),
        "queries_in_collection": num_in_collection,
    }
