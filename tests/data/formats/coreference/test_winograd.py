import re

import pytest

from lmjax.common.errors import UserError
from lmjax.data.formats.coreference.winograd import Schema, is_winograd, read_schemas
from lmjax.data.formats.coreference.winograd_rewriting import nli_pairs, substitute_pronoun
from lmjax.data.tables.reader import read_table

XML = """\
<?xml version="1.0" encoding="ISO-8859-1"?>
<collection>
<schema>
<text><txt1> Zoë saw the café ,
but not the </txt1><pron> it </pron><txt2> . </txt2></text>
<quote><pron>other</pron></quote>
<answers><answer> Zoë </answer><answer>the  café</answer></answers>
<correctAnswer> B. </correctAnswer>
</schema>
</collection>
"""


def schema(marked, *candidates):
    start, end = marked.index("["), marked.index("]") - 1
    return Schema(re.sub(r"[\[\]]", "", marked), (start, end), candidates, None, "")


def pronoun(schema):
    return schema.text[slice(*schema.pronoun)]


def test_the_collection_has_its_published_size(shared):
    path = shared / "wsc/WSCollection.xml.gz"
    schemas = list(read_schemas(path))
    text = "The city councilmen refused the demonstrators a permit because they feared violence."
    assert schemas[0][:4] == (text, (63, 67), ("The city councilmen", "the demonstrators"), (True, False))
    assert len(schemas) == 285
    assert not any(re.search(r"\s[\s.,;!?]", each.text) for each in schemas)
    assert is_winograd(path)


@pytest.mark.parametrize(("name", "count"), [("train", 554), ("val", 104), ("test", 146)])
def test_superglue_has_its_published_size_and_bare_pronouns(shared, name, count):
    path = shared / f"wsc/superglue/{name}.jsonl.gz"
    schemas = list(read_schemas(path, labelled=name != "test"))
    assert len(schemas) == count
    assert {pronoun(each).lower() for each in schemas} <= {
        "he",
        "him",
        "his",
        "she",
        "her",
        "it",
        "they",
        "them",
        "their",
    }
    assert is_winograd(path)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8-sig", "utf-16"])
def test_xml_is_tidied_whatever_it_was_saved_as(write, encoding):
    path = write("\n" + XML, encoding=encoding)
    expected = Schema("Zoë saw the café, but not the it.", (30, 32), ("Zoë", "the café"), (False, True), "")
    assert list(read_schemas(path)) == [expected._replace(where=f"{path}, line 4")]


def test_an_index_that_is_off_moves_to_the_nearest_pronoun_with_a_warning(write, caplog):
    target = {"span1_text": "safe", "span2_text": "it,", "span2_index": 4}
    (found,) = read_schemas(write([{"text": "It was fit to use it, then.", "target": target, "label": True}]))
    assert (found.pronoun, found.truths) == ((18, 20), (True,))
    assert "line 1: span2_index misses" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("sentence\tlabel\n", "neither XML nor JSON"),
        ("<collection/>", "no <schema>"),
        (XML[:200], "line 7: the file is not valid XML"),
        (XML.replace("B.", "C"), "line 3: .*Give A or B"),
        (XML.replace("<pron> it </pron>", ""), "line 3: .*no <pron>"),
        ('{"text": "Go.", "target": {"span2_text": "it", "span2_index": 0}}', "line 1: the pronoun 'it' is not"),
    ],
)
def test_faults_are_named(write, text, message):
    with pytest.raises(UserError, match=message):
        list(read_schemas(write(text)))


@pytest.mark.parametrize("text", ["", "sentence\tlabel\n", '{"text": "Go."}', "<doc>Go.</doc>"])
def test_other_files_are_not_taken_for_schemas(write, text):
    assert not is_winograd(write(text))


@pytest.mark.parametrize(
    ("marked", "candidate", "expected"),
    [
        ("It fell as [it] was big.", "The cup", "It fell as [the cup] was big."),
        ("It fell. [It] was big.", "a cup", "It fell. [The cup] was big."),
        ("Tom took [his] bishop.", "Ralph", "Tom took [Ralph]'s bishop."),
        ("Tom took [his] bishop.", "Ralph's", "Tom took [Ralph]'s bishop."),
        ("Jo knocked but [she] was out.", "Susan's", "Jo knocked but [Susan] was out."),
        ("I saw [their] den.", "The foxes", "I saw [the foxes]' den."),
        ("I patted [her] back.", "Ann", "I patted [Ann]'s back."),
        ("I asked [her] to go.", "Ann", "I asked [Ann] to go."),
        ("I thanked [her].", "Ann", "I thanked [Ann]."),
        ("I cut [it] up.", "the tape.", "I cut [the tape] up."),
    ],
)
def test_a_candidate_is_fitted_to_the_pronouns_place(marked, candidate, expected):
    assert substitute_pronoun(schema(marked), candidate) == schema(expected)[:2]


@pytest.mark.parametrize(
    ("marked", "hypothesis"),
    [
        ("Al called, but [he] was out. So it goes.", "Dr. No was out."),
        ("Al left. Mr. Li said that [he] was ill!", "Mr. Li said that Dr. No was ill!"),
        ("Al came, but I sat before [him].", "I sat before Dr. No."),
        ("When [he] came, Al left.", "When Dr. No came, Al left."),
    ],
)
def test_the_hypothesis_is_the_pronouns_clause(marked, hypothesis):
    assert nli_pairs(schema(marked, "Dr. No")) == [(schema(marked).text, hypothesis)]


def test_most_of_wnlis_handwritten_hypotheses_are_reproduced(shared):
    def key(text):
        return re.sub(r"\W", "", text.lower())

    schemas = read_schemas(shared / "wsc/WSCollection.xml.gz")
    ours = {tuple(map(key, pair)) for each in schemas for pair in nli_pairs(each)}
    premises = {premise for premise, _ in ours}
    rows = read_table(shared / "glue/WNLI/train.tsv.gz", ["sentence1", "sentence2"])
    theirs = [tuple(map(key, row.cells)) for row in rows if key(row.cells[0]) in premises]
    assert len(theirs) > 500
    assert sum(pair in ours for pair in theirs) > 0.6 * len(theirs)
