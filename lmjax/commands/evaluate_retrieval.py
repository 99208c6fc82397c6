"""`lmjax evaluate --task=retrieval`: the scores of a search, or of a TREC run file, on judged queries."""

import logging
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

from lmjax.commands.evaluate_config import HEAD_SETTINGS, EvaluateConfig
from lmjax.common.errors import require
from lmjax.config.settings import refuse_settings
from lmjax.data.files import find_files, local_path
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
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.registry import table_format
from lmjax.finetuning.config import FinetuneConfig
from lmjax.finetuning.duplicates import hash_texts, score_without_duplicates, unpack_hashes, warn_of_duplicates
from lmjax.finetuning.similarity.tables import has_two_texts, read_similarity_table
from lmjax.inference.loading import load, load_model
from lmjax.inference.model import Model
from lmjax.io.storage import atomic_folder_update
from lmjax.metrics.retrieval import RECALL_DEPTH, Judgements, Rankings, relevant_grades, retrieval_scores
from lmjax.search.evaluation import queries_in_collection, rank_documents, without_self_matches
from lmjax.search.judged_run import read_judged_run
from lmjax.search.report import write_retrieval_report
from lmjax.search.searcher import BM25, Searcher
from lmjax.search.sts import is_cross_encoder
from lmjax.tasks.base.options import ReadOptions
from lmjax.tasks.regress import Regress

logger = logging.getLogger(__name__)

_SEARCH_SETTINGS = ("model", "hybrid", "reranker", "rerank_depth", "passages", "dimensions", "cache")


def evaluate_retrieval(config: EvaluateConfig, report_folder: Path | None) -> dict[str, Any]:
    """Returns the scores of the model's search, or of the run in `predictions`."""
    refuse_settings(config, HEAD_SETTINGS, "is not for `task=retrieval`")
    require(
        config.model or config.predictions,
        "`model` is missing. Give an embedder, or `model=bm25`; or give a TREC run as `predictions`.",
    )
    if config.predictions:
        refuse_settings(config, _SEARCH_SETTINGS, "has no effect on the finished run in `predictions`")
        if not _has_documents(config):
            return _evaluate_run_without_documents(config, config.predictions)

    reading = ReadingContext()
    data = _read_data(config, reading)
    reading.warn()  # Embedding the documents may take long, so the user hears of faults in the files first.
    trained_hashes: set[bytes] = set()
    rankings: Mapping[str, Mapping[str, float]]
    if config.predictions:
        document_ids = {document.id for document in data.documents}
        run = read_judged_run(config.predictions, config.encoding, data.judgements, document_ids)
        rankings = without_self_matches(run, data)
    else:
        rankings, trained_hashes = _search(config, data)

    if report_folder:
        with atomic_folder_update(report_folder) as folder:
            write_retrieval_report(folder, data, rankings)
    result = _score(data.judgements, rankings) | _count_documents(data) | {"left_out": reading.counts()}
    if trained_hashes:
        result |= _count_trained_queries(data, rankings, trained_hashes)
        warn_of_duplicates(result, ["ndcg_at_10"], unit="queries")
    return result


def _read_data(config: EvaluateConfig, reading: ReadingContext) -> RetrievalData:
    """Reads a collection with its queries and judgements, or a table that has a query and its document in each row."""
    if _is_table_of_pairs(config):
        return _read_table_of_pairs(config, reading)
    refuse_settings(config, ["text_pair", "skip_unlabelled"], "is not for `task=retrieval`, except on a table of pairs")
    return read_retrieval_data(
        config.data,
        _choose_split(config),
        config,
        reading,
        queries=config.queries,
        judgements=config.judgements,
        id_column=config.id,
        grade_column=config.label,
    )


def _is_table_of_pairs(config: EvaluateConfig) -> bool:
    if not config.data or config.judgements or config.queries or is_beir_folder(config.data):
        return False
    first_file, *other_files = find_files(config.data, "data")
    if other_files or not (config.data_format or table_format(first_file)):
        return False
    return has_two_texts(first_file, _as_training_config(config))


def _read_table_of_pairs(config: EvaluateConfig, reading: ReadingContext) -> RetrievalData:
    """Reads a table as queries, documents and judgements. Each query is to search all of the table's documents."""
    refuse_settings(config, ["id"], "has no effect on a table of pairs, whose texts are numbered")
    table = read_similarity_table(find_files(config.data, "data"), _as_training_config(config), reading)
    require(
        table.kind != "scored_pairs",
        f"`data={config.data}` has a score for each pair, and does not say which documents answer a query."
        " Give `task=sts`, or `label=none` if every row is a match.",
    )
    return table.as_retrieval_data()


def _as_training_config(config: EvaluateConfig) -> FinetuneConfig:
    """Returns the settings with which `lmjax finetune` would read the table, so that both commands read it alike."""
    read_options = {name: getattr(config, name) for name in vars(ReadOptions())}
    return FinetuneConfig(**read_options, label_kind="score")  # `evaluate` has no such setting to ask the user for.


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


def _search(config: EvaluateConfig, data: RetrievalData) -> tuple[Rankings, set[bytes]]:
    """Returns each query's hits, and the hashes of the texts that the search's models were trained on."""
    depth = RECALL_DEPTH
    if config.reranker:
        depth = min(depth, config.rerank_depth)
    else:
        refuse_settings(config, ["rerank_depth"], "has no effect without `reranker`")
    first_stage = _load_first_stage(config)
    reranker = None
    if config.reranker:
        reranker = load_model(config.reranker, "reranker", config.dtype)
    searcher = Searcher(
        first_stage,
        data.documents,
        hybrid=config.hybrid,
        reranker=reranker,
        rerank_depth=config.rerank_depth,
        dimensions=config.dimensions,
        passages=config.passages,
        cache=config.cache,
    )
    trained_hashes: set[bytes] = set()
    for model in (first_stage, reranker):
        if isinstance(model, Model):
            trained_hashes |= unpack_hashes(model.description.trained_texts)
    return rank_documents(searcher, data, depth), trained_hashes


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
    rankings = read_judged_run(predictions, config.encoding, judgements, document_ids=None)
    return _score(judgements, rankings) | {"left_out": reading.counts()}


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


def _count_trained_queries(data: RetrievalData, rankings: Rankings, trained_hashes: set[bytes]) -> dict[str, Any]:
    def score(is_new: Sequence[bool]) -> dict[str, float]:
        judgements = {query_id: data.judgements[query_id] for query_id in compress(data.queries, is_new)}
        return retrieval_scores(judgements, rankings)

    return score_without_duplicates([hash_texts([query]) in trained_hashes for query in data.queries.values()], score)


def _count_documents(data: RetrievalData) -> dict[str, int]:
    num_in_collection = len(queries_in_collection(data))
    if num_in_collection:
        logger.info(f"{num_in_collection:,} queries are also documents. As in BEIR, a query's own copy is not a hit.")
    return {
        "documents": len(data.documents),
        "missing_documents": data.count_missing_documents(),
        "queries_in_collection": num_in_collection,
    }
