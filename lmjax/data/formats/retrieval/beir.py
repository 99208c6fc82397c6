"""Reads what a search is scored or trained on: documents, queries and judgements, from a BEIR folder or from files."""

import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import require
from lmjax.data.files import find_files
from lmjax.data.formats.retrieval.beir_layout import BeirLayout
from lmjax.data.formats.retrieval.collection import Document, read_collection
from lmjax.data.formats.retrieval.judgements import Judgement, read_judgements
from lmjax.data.formats.retrieval.queries import read_queries
from lmjax.data.formats.retrieval.respelled_ids import refuse_respelled_ids
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.registry import table_format

logger = logging.getLogger(__name__)

MISSING_QUERY = SkipReason("missing_queries", "judgements whose query is missing or empty")

_LIKE_AN_ID = re.compile(r"[A-Za-z]{0,8}[-_]?[0-9]+")


class RetrievalData(NamedTuple):
    """A collection, and the queries for which it is known which of its documents are relevant."""

    documents: list[Document]
    queries: dict[str, str]
    """The text of each judged query, by its id."""
    judgements: dict[str, dict[str, int]]
    """For each query's id, the grades of documents by their ids. A grade above 0 says that a document is relevant.

    A few of the ids may be missing from `documents`. They are kept, since trec_eval counts them as never found.
    """
    files: list[Path]
    """The files that were read."""

    def count_missing_documents(self) -> int:
        """Returns the number of judgements that name a document which the collection lacks."""
        known_ids = {document.id for document in self.documents}
        return sum(len(grades.keys() - known_ids) for grades in self.judgements.values())


def is_beir_folder(data: str) -> bool:
    """Returns whether `data` is a folder that holds a corpus, with queries or judgements beside it."""
    return BeirLayout(data).has_parts()


def judged_splits(data: str) -> list[str]:
    """Returns the splits for which a folder has judgements. A file such as qrels.txt holds the split "all"."""
    return BeirLayout(data).splits()


def read_retrieval_data(
    data: str,
    split: str,
    options: TableOptions,
    reading: ReadingContext,
    *,
    queries: str | None = None,
    judgements: str | None = None,
    id_column: str | None = None,
    grade_column: str | None = None,
) -> RetrievalData:
    """Reads a BEIR folder's documents, and the queries and judgements of one split.

    The files `queries` and `judgements` take the place of the folder's own. With them, `data` may be any collection.
    `options` and `id_column` describe the collection. The formats of the other two files are recognised.
    """
    require(data, "`data` is missing. Give a BEIR folder, or the documents with `queries` and `judgements`.")
    collection_files = find_files(data, "data")
    layout = BeirLayout(data)
    collection = data
    queries_file = None
    if layout.has_parts():
        collection = str(layout.corpus())
        collection_files = find_files(collection, "data")
        queries_file = layout.queries(split)
    if queries:
        queries_file = single_file(queries, "queries")
    if judgements:
        judgements_file = single_file(judgements, "judgements")
    else:
        judgements_file = layout.judgements(split)
        require(
            layout.corpus(),
            f"`data={data}` has judgements but no corpus. Put the documents in its corpus.jsonl or its subfolder"
            " corpus; or give them as `data`, with `queries` and `judgements`.",
        )
    _refuse_among_documents(queries_file, collection_files)
    if not table_format(judgements_file):  # A table without a column of texts is no document.
        _refuse_among_documents(judgements_file, collection_files)

    # The small files are read first, so that a mistake in them is reported at once.
    file_options = TableOptions(encoding=options.encoding, decimal=options.decimal)
    rows = read_judgements(judgements_file, file_options, reading, grade_column, needs_query_texts=not queries_file)
    texts: dict[str, str] = {}
    if queries_file:
        texts = read_queries(queries_file, file_options, reading)
        rows = _match_queries(rows, texts, queries_file, reading)
    else:
        texts = {row.query: row.query for row in rows}
        _refuse_ids_as_texts(texts.values(), judgements_file)
    documents = list(read_collection(collection, options, reading, id_column, is_judged=True))
    rows = _match_accents(rows, (document.id for document in documents))
    _check_documents(rows, documents, judgements_file)

    grades = group_by_query(rows)
    files = [*collection_files, *filter(None, [queries_file]), judgements_file]
    return RetrievalData(documents, {query_id: texts[query_id] for query_id in grades}, grades, files)


def single_file(pattern: str, field: str) -> Path:
    """Returns the one file that the setting `field` names."""
    file, *other_files = find_files(pattern, field)
    require(not other_files, f"`{field}={pattern}` names several files. Give one.")
    return file


def group_by_query(rows: Sequence[Judgement]) -> dict[str, dict[str, int]]:
    """Returns each query's grades by their documents' ids."""
    grades: dict[str, dict[str, int]] = {}
    for row in rows:
        grades.setdefault(row.query, {})[row.document_id] = row.grade
    return grades


def _refuse_among_documents(path: Path | None, collection_files: Sequence[Path]) -> None:
    """Refuses a file that lies in the folder of documents, where it would be searched too."""
    if path and len(collection_files) > 1:
        require(
            not any(map(path.samefile, collection_files)),
            f"{path} lies among the documents in `data`, and would be searched as one. Move it out of their folder.",
        )


def _match_queries(
    rows: Sequence[Judgement], texts: Mapping[str, str], queries_file: Path, reading: ReadingContext
) -> list[Judgement]:
    """Returns the judgements whose query has a text, each with the query's id. They may name it by its text."""
    if not any(row.query in texts for row in rows):
        id_by_text = {_composed(" ".join(text.split())): query_id for query_id, text in texts.items()}
        if any(_composed(row.query) in id_by_text for row in rows):
            _refuse_ids_as_texts(id_by_text, queries_file)
        rows = [row._replace(query=id_by_text.get(_composed(row.query), row.query)) for row in rows]

    unknown_ids = {row.query: row.where for row in reversed(rows) if row.query not in texts}
    refuse_respelled_ids(unknown_ids, texts, str(queries_file))
    missing = [row for row in rows if not texts.get(row.query)]
    if missing:
        require(
            2 * len(missing) <= len(rows),
            f"{len(missing):,} of the {len(rows):,} judgements name a query that {queries_file} lacks, such as"
            f" {missing[0].query!r:.80} ({missing[0].where}). Its ids are like {next(iter(texts))!r:.80}."
            " Check that the files belong together.",
        )
    for row in missing:
        reading.record_skip(MISSING_QUERY, row.where)
    return [row for row in rows if texts.get(row.query)]


def _match_accents(rows: Sequence[Judgement], document_ids: Iterable[str]) -> list[Judgement]:
    """Returns the judgements with their documents' ids in the collection's own form of Unicode.

    In a file's name, macOS may store an accented letter as two characters, where a keyboard types one.
    """
    accented_ids = {document_id for document_id in document_ids if not document_id.isascii()}
    id_by_composed = {_composed(document_id): document_id for document_id in sorted(accented_ids)}
    matched = []
    for row in rows:
        if row.document_id not in accented_ids:
            row = row._replace(document_id=id_by_composed.get(_composed(row.document_id), row.document_id))
        matched.append(row)
    return matched


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _refuse_ids_as_texts(texts: Collection[str], path: Path) -> None:
    """Refuses texts such as q1, q2 and q3, for which a search would find nothing."""
    require(
        not all(map(_LIKE_AN_ID.fullmatch, texts)),
        f"{path} has ids such as {next(iter(texts))!r:.80} where the queries' texts should be."
        " Give `queries`, a table with the columns 'id' and 'text'.",
    )


def _check_documents(rows: Sequence[Judgement], documents: Sequence[Document], judgements_file: Path) -> None:
    """Warns of the judgements whose document the collection lacks, and refuses them if they are most."""
    require(any(row.grade > 0 for row in rows), f"{judgements_file} has no grade above 0, so no document is relevant.")
    known_ids = [document.id for document in documents]
    unknown_ids = {row.document_id for row in rows}.difference(known_ids)
    missing = [row for row in rows if row.document_id in unknown_ids]
    if not missing:
        return
    refuse_respelled_ids({row.document_id: row.where for row in reversed(missing)}, known_ids, "the collection")
    problem = (
        f"{len(missing):,} of the {len(rows):,} judgements name a document that the collection lacks, such as"
        f" {missing[0].document_id!r:.80} ({missing[0].where})."
    )
    require(
        2 * len(missing) <= len(rows),
        f"{problem} Its ids are like {known_ids[0]!r:.80}. Check that the files belong together.",
    )
    logger.warning(f"{problem} No search can find it, and it counts against the scores if it is relevant.")
