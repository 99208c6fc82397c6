"""Reads facts for a model to complete: LAMA's files, and tables of statements with their answers."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import require
from lmjax.data.formats.json_records import JsonRecord, is_read_as_json, read_objects
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.columns import count_matching_columns
from lmjax.data.tables.options import TableOptions
from lmjax.data.tables.reader import Row, column_names, read_table
from lmjax.data.text_files import peek_text

logger = logging.getLogger(__name__)

MASK = "[MASK]"

_RELATIONS_FILES = ("relations.jsonl", "relations.jsonl.gz", "relations.jsonl.bz2", "relations.jsonl.xz")
_GOOGLE_RE_TEMPLATES = {
    "/people/person/place_of_birth": "[X] was born in [Y] .",
    "/people/person/date_of_birth": "[X] (born [Y]).",
    "/people/deceased_person/place_of_death": "[X] died in [Y] .",
}
_USUAL_COLUMNS = (("statement", "text", "sentence"), ("answer", "label"), ("relation",))
_EMPTY_STATEMENT = SkipReason("empty_text", "rows whose statement is empty")
_FACTS_REMEDY = 'Give LAMA\'s rows, or rows such as {"statement": "Rome is in [MASK].", "answer": "Italy"}.'
_TEMPLATES_REMEDY = 'Give rows such as {"relation": "P19", "template": "[X] was born in [Y] ."}.'

Columns = tuple[str | None, str | None, str | None]
"""The user's names for the columns of the statement, the answer and the relation. A None is detected instead."""


class Fact(NamedTuple):
    """A statement with a gap, and the answer that fills it."""

    statement: str
    """The answer belongs at the statement's first [MASK]."""
    answer: str
    relation: str
    where: str
    lacks_template: bool = False
    """Whether a sentence of evidence stands in for the template of a T-REx fact."""


def read_facts(
    files: Sequence[Path],
    options: TableOptions,
    columns: Columns = (None, None, None),
    reading: ReadingContext | None = None,
) -> Iterator[Fact]:
    """Streams the facts in the files. A fact that names no relation gets its file's name as its relation."""
    reading = reading or ReadingContext()
    for path in files:
        if path.name in _RELATIONS_FILES:  # LAMA's list of relations holds no facts.
            continue
        if is_read_as_json(path, options, "lama"):
            facts = _read_json_facts(path, options, columns)
        else:
            facts = map(_row_to_fact, _read_table_rows(path, options, columns, reading))
        for fact in facts:
            if fact.statement.strip():
                yield _clean_fact(fact, default_relation=path.name.split(".")[0])
            else:
                reading.record_skip(_EMPTY_STATEMENT, fact.where)


def _clean_fact(fact: Fact, default_relation: str) -> Fact:
    """Returns the fact without surplus white space, and refuses one that lacks its gap or its answer."""
    statement = " ".join(fact.statement.split())
    answer = fact.answer.strip()
    require(MASK in statement, f"{fact.where}: {statement!r:.60} has no {MASK}. Write it in the answer's place.")
    require(answer, f"{fact.where}: the answer is empty. Complete or remove the row.")
    return fact._replace(statement=statement, answer=answer, relation=fact.relation.strip() or default_relation)


def _choose_columns(names: Iterable[str], columns: Columns) -> list[str | None]:
    """Returns which of a row's names hold the statement, the answer and the relation, with None where none does."""
    name_by_key = {name.strip().lower(): name for name in names}
    chosen: list[str | None] = []
    for column, usual_names in zip(columns, _USUAL_COLUMNS, strict=True):
        if column:
            chosen.append(name_by_key.get(column.strip().lower(), column))
        else:
            chosen.append(next((name_by_key[name] for name in usual_names if name in name_by_key), None))
    return chosen


def _read_table_rows(path: Path, options: TableOptions, columns: Columns, reading: ReadingContext) -> Iterator[Row]:
    """Streams rows of a statement, an answer and, if the table has one, a relation."""
    expected = [column or usual_names[0] for column, usual_names in zip(columns, _USUAL_COLUMNS, strict=True)]
    names = column_names(path, options, likely=expected)
    if count_matching_columns(names, expected) == len(expected):
        return read_table(path, expected, options, reading=reading)

    has_no_header = any(MASK in name for name in names) and not any(columns)
    if has_no_header:
        require(len(names) > 1, f"{path} has no answers. Put a tab and its answer after each statement.")
        if not options.separator and "\t" in peek_text(path, options.encoding):  # Statements hold commas.
            options = replace(options, separator="tab")
        header = expected[: len(names)]
        return read_table(path, header, options, header=header, reading=reading)

    statement, answer, relation = _choose_columns(names, columns)
    for chosen, usual_name, field in ((statement, "statement", "text"), (answer, "answer", "label")):
        require(
            chosen,
            f"{path} has no column {usual_name!r}, but {', '.join(map(repr, names)):.200}."
            f" Name it with `{field}`; or give lines of a statement with {MASK}, a tab and the answer.",
        )
    return read_table(path, [name for name in (statement, answer, relation) if name], options, reading=reading)


def _row_to_fact(row: Row) -> Fact:
    statement, answer, *relation = row.cells
    return Fact(statement, answer, "".join(relation), row.where)


def _read_json_facts(path: Path, options: TableOptions, columns: Columns) -> Iterator[Fact]:
    later_records = read_objects(path, options.encoding, _FACTS_REMEDY)
    first = next(later_records)
    records = chain([first], later_records)
    is_lama = "obj_label" in first and not any(columns)
    if not is_lama:
        return (_record_to_fact(record, columns) for record in records)
    templates = {}
    if "predicate_id" in first:
        templates = _read_templates(path)
    return _lama_facts(path, records, templates)


def _record_to_fact(record: JsonRecord, columns: Columns) -> Fact:
    filled_keys = [key for key in record.values if key in record]
    statement_key, answer_key, relation_key = _choose_columns(filled_keys, columns)
    statement = record.get(statement_key or "statement", str)
    answer = str(record.get_int_or_text(answer_key or "answer"))
    relation = ""
    if relation_key:
        relation = str(record.get_int_or_text(relation_key))
    return Fact(statement, answer, relation, record.where)


def _lama_facts(path: Path, records: Iterable[JsonRecord], templates: dict[str, str]) -> Iterator[Fact]:
    """Streams the facts of one of LAMA's files: T-REx, Google-RE, ConceptNet or SQuAD."""
    relations_without_template = set()
    for record in records:
        relation = next((record.get(key, str) for key in ("predicate_id", "pred") if key in record), "")
        template = templates.get(relation) or _GOOGLE_RE_TEMPLATES.get(relation)
        lacks_template = False
        if template:
            statement = template.replace("[Y]", MASK).replace("[X]", record.get("sub_label", str))
        elif "masked_sentences" in record or "evidences" not in record:
            statement = " ".join(record.get_list("masked_sentences", str))
        else:
            first_evidence = record.children("evidences")[:1]
            statement = "".join(evidence.get("masked_sentence", str) for evidence in first_evidence)
            lacks_template = True
            relations_without_template.add(relation)
        short_name = relation.rpartition("/")[2]
        if not short_name and record.values.get("sub_label") == "Squad":
            short_name = "Squad"
        answer = str(record.get_int_or_text("obj_label"))
        yield Fact(statement, answer, short_name, record.where, lacks_template)
    if relations_without_template:
        relations = ", ".join(sorted(relations_without_template))
        logger.warning(
            f"No relations.jsonl beside or above {path} has a template for {relations},"
            " so each fact's first sentence of evidence is used instead. The score is then not LAMA's."
        )


def _read_templates(path: Path) -> dict[str, str]:
    """Returns each relation's template, from the nearest relations.jsonl beside or above a file of facts."""
    candidates = (folder / name for folder, name in product(path.absolute().parents, _RELATIONS_FILES))
    relations_file = next(filter(Path.is_file, candidates), None)
    if relations_file is None:
        return {}
    templates = {}
    for record in read_objects(relations_file, None, _TEMPLATES_REMEDY):
        template = record.get("template", str)
        templates[record.get("relation", str)] = template
        require("[Y]" in template, f"{record.where}: the template has no [Y]. {_TEMPLATES_REMEDY}")
    return templates
