"""Facts to complete: LAMA's files, and tables of statements with their answers."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from lmjax.common.errors import require
from lmjax.data.formats.json_records import JsonRecord, is_read_as_json, read_objects, text_start
from lmjax.data.reading import ReadingContext, SkipReason
from lmjax.data.tables.reader import MissingColumn, TableOptions, read_table

logger = logging.getLogger(__name__)

MASK = "[MASK]"

_RELATIONS = re.compile(r"relations\.jsonl(\.(gz|bz2|xz))?")
_GOOGLE_RE = {
    "/people/person/place_of_birth": "[X] was born in [Y] .",
    "/people/person/date_of_birth": "[X] (born [Y]).",
    "/people/deceased_person/place_of_death": "[X] died in [Y] .",
}
_USUAL = (("statement", "text", "sentence"), ("answer", "label"), ("relation",))
_EMPTY_STATEMENT = SkipReason("empty_text", "rows whose statement is empty")
_FLAGS = ("`text`", "`label`", "`relation`")
_REMEDY = 'Give LAMA\'s rows, or rows such as {"statement": "Rome is in [MASK].", "answer": "Italy"}.'
_TEMPLATES = 'Give rows such as {"relation": "P19", "template": "[X] was born in [Y] ."}.'

Columns = tuple[str | None, str | None, str | None]
"""Those of the statement, the answer and the relation, where they are not the usual ones."""


class Fact(NamedTuple):
    statement: str
    """The answer belongs at its first [MASK]."""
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
    """Facts that name no relation get their file's name. LAMA's list of relations holds none, and is passed over."""
    reading = reading or ReadingContext()
    for path in files:
        if _RELATIONS.fullmatch(path.name):
            continue
        if is_read_as_json(path, options, "lama"):
            facts = _from_json(path, options, columns)
        else:
            facts = _from_table(path, options, columns, reading)
        for fact in facts:
            statement = " ".join(fact.statement.split())
            if not statement:
                reading.record_skip(_EMPTY_STATEMENT, fact.where)
                continue
            require(
                MASK in statement, f"{fact.where}: {statement!r:.60} has no {MASK}. Write it in the answer's place."
            )
            require(fact.answer.strip(), f"{fact.where}: the answer is empty. Complete or remove the row.")
            relation = fact.relation.strip() or path.name.split(".")[0]
            yield fact._replace(statement=statement, answer=fact.answer.strip(), relation=relation)


def _choose(names: Iterable[str], columns: Columns) -> list[str | None]:
    """Among a row's names, those of the statement, the answer and the relation."""
    known = {name.strip().lower(): name for name in names}
    return [
        known.get(given.strip().lower(), given) if given else next((known[x] for x in usual if x in known), None)
        for given, usual in zip(columns, _USUAL, strict=True)
    ]


def _from_table(path: Path, options: TableOptions, columns: Columns, reading: ReadingContext) -> Iterator[Fact]:
    wanted, header = [given or usual[0] for given, usual in zip(columns, _USUAL, strict=True)], None
    try:
        next(read_table(path, wanted, options), None)
    except MissingColumn as missing:
        if any(MASK in name for name in missing.found) and not any(columns):
            require(len(missing.found) > 1, f"{path} has no answers. Put a tab and its answer after each statement.")
            wanted = header = wanted[: len(missing.found)]
            if not options.separator and "\t" in text_start(path, options.encoding):  # statements hold commas
                options = replace(options, separator="tab")
        else:
            chosen = _choose(missing.found, columns)
            for name, usual, flag in zip(chosen[:2], _USUAL, _FLAGS, strict=False):
                require(
                    name,
                    f"{path} has no column {usual[0]!r}, but {', '.join(map(repr, missing.found)):.200}."
                    f" Name it with {flag}; or give lines of a statement with {MASK}, a tab and the answer.",
                )
            wanted = [name for name in chosen if name]
    for row in read_table(path, wanted, options, header, reading):
        yield Fact(row.cells[0], row.cells[1], "".join(row.cells[2:]), row.where)


def _from_json(path: Path, options: TableOptions, columns: Columns) -> Iterator[Fact]:
    records = read_objects(path, options.encoding, _REMEDY)
    first = next(records)
    if "obj_label" in first and not any(columns):
        yield from _from_lama(path, chain([first], records), _templates(path) if "predicate_id" in first else {})
        return
    for record in chain([first], records):
        statement, answer, relation = _choose(filter(record.__contains__, record.values), columns)
        texts = record.get(statement or "statement", str), str(record.id(answer or "answer"))
        yield Fact(*texts, str(record.id(relation)) if relation else "", record.where)


def _from_lama(path: Path, records: Iterable[JsonRecord], templates: dict[str, str]) -> Iterator[Fact]:
    lacking = set()
    for record in records:
        relation = next((record.get(key, str) for key in ("predicate_id", "pred") if key in record), "")
        lacks_template = False
        if template := templates.get(relation) or _GOOGLE_RE.get(relation):
            statement = template.replace("[Y]", MASK).replace("[X]", record.get("sub_label", str))
        elif "masked_sentences" in record or "evidences" not in record:
            statement = " ".join(record.items("masked_sentences", str))
        else:
            statement = "".join(evidence.get("masked_sentence", str) for evidence in record.children("evidences")[:1])
            lacks_template = True
            lacking.add(relation)
        name = relation.rpartition("/")[2] or ("Squad" if record.values.get("sub_label") == "Squad" else "")
        yield Fact(statement, str(record.id("obj_label")), name, record.where, lacks_template)
    if lacking:
        logger.warning(
            f"No relations.jsonl beside or above {path} has a template for {', '.join(sorted(lacking))},"
            " so each fact's first sentence of evidence is asked. That is not LAMA's score."
        )


def _templates(path: Path) -> dict[str, str]:
    """Those of the nearest relations.jsonl."""
    names = (
        folder / f"relations.jsonl{end}" for folder in path.absolute().parents for end in ("", ".gz", ".bz2", ".xz")
    )
    found, templates = next(filter(Path.is_file, names), None), {}
    for record in read_objects(found, None, _TEMPLATES) if found else ():
        template = templates[record.get("relation", str)] = record.get("template", str)
        require("[Y]" in template, f"{record.where}: the template has no [Y]. {_TEMPLATES}")
    return templates
