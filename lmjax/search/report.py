"""The report on a scored search: the worst queries, every query's scores, and the hits as a TREC run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from lmjax.data.formats.retrieval.beir import RetrievalData
from lmjax.data.formats.retrieval.trec_run import run_lines
from lmjax.data.tables.csv_format import csv_lines
from lmjax.io.storage import write_text
from lmjax.metrics.retrieval import SCORE_NAMES, Rankings, query_scores, ranked_ids, relevant_grades
from lmjax.tasks.base.error_reports import ErrorRow, write_errors

_NUM_SHOWN_HITS = 3
_NUM_SHOWN_RELEVANT = 3
_MAX_SHOWN_CHARACTERS = 200


def write_retrieval_report(folder: Path, data: RetrievalData, rankings: Rankings) -> None:
    """Writes `errors.csv`, `scores.csv` and `run.trec` into the folder."""
    scores_by_query = query_scores(data.judgements, rankings)
    score_rows = [
        [query_id, data.queries[query_id], *(round(scores[name], 2) for name in SCORE_NAMES)]
        for query_id, scores in scores_by_query.items()
    ]
    write_text(folder / "scores.csv", csv_lines([["query_id", "query", *SCORE_NAMES], *score_rows]))
    write_text(folder / "run.trec", run_lines(rankings))
    _write_worst_queries(folder, data, rankings, scores_by_query)


def _write_worst_queries(
    folder: Path, data: RetrievalData, rankings: Rankings, scores_by_query: Mapping[str, Mapping[str, float]]
) -> None:
    """Writes a row for each query whose first hits could have been better, with those and the relevant documents."""
    texts = {document.id: document.text for document in data.documents}
    errors = []
    for query_id, scores in scores_by_query.items():
        grades = data.judgements[query_id]
        if scores["ndcg_at_10"] == 100 or not relevant_grades(grades):
            continue
        ranking = ranked_ids(rankings.get(query_id, {}))
        found = _describe_hits(ranking, grades, texts)
        expected = _describe_relevant(ranking, grades, texts)
        cells = [query_id, data.queries[query_id], round(scores["ndcg_at_10"], 2), found, expected]
        # Many queries tie at an nDCG of 0. Of those, the ones whose documents are not even in the top 100 come first.
        severity = -scores["ndcg_at_10"] - 1e-6 * scores["recall_at_100"]
        errors.append(ErrorRow(severity, cells))
    write_errors(folder, ["query_id", "query", "ndcg_at_10", "found", "expected"], errors)


def _describe_hits(ranking: Sequence[str], grades: Mapping[str, int], texts: Mapping[str, str]) -> str:
    """Returns a line for each of the first hits."""
    lines = []
    for rank, document_id in enumerate(ranking[:_NUM_SHOWN_HITS], 1):
        lines.append(_describe_document(document_id, rank, grades, texts))
    return "\n".join(lines)


def _describe_relevant(ranking: Sequence[str], grades: Mapping[str, int], texts: Mapping[str, str]) -> str:
    """Returns a line for each of the most relevant documents. Among equals, those that were ranked lowest are shown."""
    ranks = {document_id: rank for rank, document_id in enumerate(ranking, 1)}
    past_the_end = len(ranking) + 1
    relevant_ids = sorted(
        relevant_grades(grades),
        key=lambda document_id: (grades[document_id], ranks.get(document_id, past_the_end)),
        reverse=True,
    )
    lines = []
    for document_id in relevant_ids[:_NUM_SHOWN_RELEVANT]:
        lines.append(_describe_document(document_id, ranks.get(document_id), grades, texts))
    if len(relevant_ids) > _NUM_SHOWN_RELEVANT:
        lines.append(f"and {len(relevant_ids) - _NUM_SHOWN_RELEVANT:,} more")
    return "\n".join(lines)


def _describe_document(document_id: str, rank: int | None, grades: Mapping[str, int], texts: Mapping[str, str]) -> str:
    """Returns a line such as "doc7 (rank 12, grade 1): The start of its text"."""
    place = "not found"
    if rank:
        place = f"rank {rank}"
    judgement = "not judged"
    if document_id in grades:
        judgement = f"grade {grades[document_id]}"
    text = " ".join(texts.get(document_id, "[not in the collection]").split())
    if len(text) > _MAX_SHOWN_CHARACTERS:
        text = text[:_MAX_SHOWN_CHARACTERS] + "…"
    return f"{document_id} ({place}, {judgement}): {text}"
