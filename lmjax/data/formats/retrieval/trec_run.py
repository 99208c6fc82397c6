"""Reads and writes TREC's run files, which have a line for each hit: `query Q0 document rank score name`."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from lmjax.common.errors import UserError, require
from lmjax.data.text_files import read_lines
from lmjax.metrics.retrieval import Rankings, ranked_ids

_NUM_FIELDS = 6


def read_run(path: Path, encoding: str | None = None) -> dict[str, dict[str, float]]:
    """Returns the scores of each query's hits. The ranks are not read, since trec_eval orders hits by their scores."""
    rankings: dict[str, dict[str, float]] = {}
    for number, line in enumerate(read_lines(path, encoding), 1):
        fields = _split_line(line)
        is_comment = line.startswith("#") and not _is_hit(fields)
        is_header = not rankings and len(fields) == _NUM_FIELDS and fields[3].lower() == "rank"
        if not fields or is_comment or is_header:
            continue
        if not _is_hit(fields):
            raise UserError(
                f"{path}, line {number}: {line.strip()[:80]!r} is not a line of a TREC run, such as"
                " 'q1 Q0 doc7 1 0.83 name': a query, Q0, a document, its rank, its score and the run's name."
            )
        query_id, _, document_id, _, score, _ = fields
        scores = rankings.setdefault(query_id, {})
        if document_id in scores:
            raise UserError(
                f"{path}, line {number} repeats the document {document_id!r:.80} for the query {query_id!r:.80}."
                " Keep only its best score."
            )
        scores[document_id] = float(score)
    require(rankings, f"{path} holds no hits.")
    return rankings


def run_lines(rankings: Rankings) -> Iterator[str]:
    """Streams the lines of a run file, with each query's best hit first.

    The format has no way to write an id that holds a space. Such a line gets tabs between its fields, for `read_run`.
    """
    for query_id, scores in rankings.items():
        for rank, document_id in enumerate(ranked_ids(scores), 1):
            fields = [query_id, "Q0", document_id, str(rank), repr(float(scores[document_id])), "lmjax"]
            line = " ".join(fields)
            if len(line.split()) != _NUM_FIELDS:
                line = "\t".join(re.sub(r"[\t\r\n]", " ", field) for field in fields)
            yield line + "\n"


def _split_line(line: str) -> list[str]:
    cells = line.strip().split("\t")
    if len(cells) == _NUM_FIELDS:
        return [cell.strip() for cell in cells]
    return line.split()


def _is_hit(fields: list[str]) -> bool:
    if len(fields) != _NUM_FIELDS:
        return False
    try:
        return not math.isnan(float(fields[4]))
    except ValueError:
        return False
