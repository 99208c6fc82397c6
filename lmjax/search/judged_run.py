"""Reads another system's hits from a TREC run, and checks that they belong to the judgements and the collection."""

import logging
from collections.abc import Collection
from pathlib import Path

from lmjax.common.errors import require
from lmjax.data.formats.retrieval.beir import single_file
from lmjax.data.formats.retrieval.respelled_ids import refuse_respelled_ids
from lmjax.data.formats.retrieval.trec_run import read_run
from lmjax.metrics.retrieval import Judgements, Rankings

logger = logging.getLogger(__name__)


def read_judged_run(
    predictions: str, encoding: str | None, judgements: Judgements, document_ids: Collection[str] | None
) -> Rankings:
    """Returns a run's hits for the judged queries, and refuses a run that was made on other data."""
    path = single_file(predictions, "predictions")
    run = read_run(path, encoding)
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
