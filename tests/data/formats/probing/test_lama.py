import pytest

from lmjax.common.errors import UserError
from lmjax.data.files import find_files
from lmjax.data.formats.probing.lama import read_facts
from lmjax.data.tables.options import TableOptions
from tests.support import write_records

ROME = ("Rome, é, is in [MASK].", "Italy")


def read(*files, columns=(None, None, None)):
    return [fact[:3] for fact in read_facts(files, TableOptions(), columns)]


@pytest.mark.parametrize(
    ("content", "encoding", "relation"),
    [
        ("Rome, é, is in [MASK].\tItaly\n", "utf-8", "mine"),
        ("Rome, é, is in [MASK].\tItaly\tplace\r\n", "utf-16", "place"),
        ("Rome, é, is in\xa0[MASK].\tItaly\tplace\t\n", "utf-8", "place"),
        ('Answer,id,Text\r\nItaly,1,"Rome, é, is in [MASK]."\r\n', "utf-8-sig", "mine"),
        ("statement;answer;relation\nRome, é, is in [MASK].;Italy;place\n", "cp1252", "place"),
        ([{"statement": ROME[0], "answer": "Italy", "relation": None}], "utf-16", "mine"),
        ([{"text": ROME[0], "label": "Italy", "relation": 7}], "utf-8", "7"),
    ],
)
def test_a_users_statements_are_read_however_saved(write, content, encoding, relation):
    assert read(write(content, "mine.txt", encoding)) == [(*ROME, relation)]


def test_columns_can_be_named(write):
    for content in (f"q\ta\tkind\n{ROME[0]}\tItaly\tplace\n", [{"q": ROME[0], "a": "Italy", "kind": "place"}]):
        assert read(write(content), columns=("q", "a", "kind")) == [(*ROME, "place")]


def test_lamas_facts_are_asked_through_their_templates(tmp_path, caplog):
    fact, evidence = {"sub_label": "Ada", "obj_label": "London"}, [{"masked_sentence": "She left [MASK]."}]
    (tmp_path / "TREx").mkdir()
    write_records(tmp_path / "relations.jsonl", [{"relation": "P20", "template": "[Y] mourned [X] ."}])
    write_records(tmp_path / "TREx/P.jsonl", [fact | {"predicate_id": p, "evidences": evidence} for p in ("P20", "P1")])
    write_records(
        tmp_path / "born.jsonl", [fact | {"pred": "/people/person/place_of_birth", "masked_sentences": ["x"]}]
    )
    write_records(tmp_path / "test.jsonl", [fact | {"sub_label": "Squad", "masked_sentences": ["In [MASK]."]}])
    assert read(*find_files(str(tmp_path), "data")) == [
        ("[MASK] mourned Ada .", "London", "P20"),
        ("She left [MASK].", "London", "P1"),
        ("Ada was born in [MASK] .", "London", "place_of_birth"),
        ("In [MASK].", "London", "Squad"),
    ]
    assert "a template for P1," in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("A [MASK].\tb\nNo gap.\tc\n", r"line 2: 'No gap.' has no \[MASK\]"),
        ("A [MASK].\tb\nA [MASK].\t \n", "line 2: the answer is empty"),
        ("A [MASK].\nThe [MASK].\n", "has no answers"),
        ("q,answer\nA [MASK].,b\n", "no column 'statement'.*`text`"),
        ([{"statement": "A [MASK]."}], "line 1: 'answer' is missing"),
        ("", "is empty"),
    ],
)
def test_a_bad_row_is_named(write, content, message):
    with pytest.raises(UserError, match=message):
        read(write(content))
