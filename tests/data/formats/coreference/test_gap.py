import pytest

from lmjax.common.errors import UserError
from lmjax.data.formats.coreference.gap import GapExample, read_gap_examples, read_gap_predictions
from lmjax.data.tables.options import TableOptions

HEADER = "ID\tText\tPronoun\tPronoun-offset\tA\tA-offset\tB\tB-offset\tA-coref\tB-coref\n"
ROW = 'x-1\t"Zoë told Ann she won.\tshe\t14\tZoë\t1\tAnn\t10\tTRUE\tFALSE\n'


def read(path, labelled=True):
    return list(read_gap_examples(path, TableOptions(), labelled))


@pytest.mark.parametrize(("name", "count"), [("development", 2000), ("validation", 454), ("test", 2000)])
def test_published_sets_have_their_size_and_are_half_feminine(shared, name, count):
    snippets = read(shared / f"gap/gap-{name}.tsv.gz")
    pronouns = [snippet.text[slice(*snippet.pronoun)].lower() for snippet in snippets]
    assert (len(snippets), sum(pronoun in ("she", "her", "hers") for pronoun in pronouns)) == (count, count // 2)


def test_offsets_count_characters_and_quotes_are_text(write):
    path = write(HEADER + ROW)
    spans = (14, 17), ((1, 4), (10, 13))
    assert read(path) == [GapExample("x-1", '"Zoë told Ann she won.', *spans, (True, False), f"{path}, line 2")]


def test_offsets_may_count_white_space_before_the_text(write):
    (snippet,) = read(write(HEADER + ROW.replace('"', " ")))
    assert [snippet.text[slice(*span)] for span in (snippet.pronoun, *snippet.candidates)] == ["she", "Zoë", "Ann"]


def test_unlabelled_rows_need_no_truths(write):
    path = write((HEADER + ROW).replace("\tA-coref\tB-coref", "").replace("\tTRUE\tFALSE", ""))
    assert read(path, labelled=False)[0].truths is None


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "no rows"),
        (ROW.replace("14", "13"), "line 2: Text has ' sh' at Pronoun-offset 13, not 'she'"),
        (ROW.replace("TRUE", "maybe"), "line 2: A-coref is 'maybe'"),
    ],
)
def test_faults_are_named(write, rows, message):
    with pytest.raises(UserError, match=message):
        read(write(HEADER + rows))


@pytest.mark.parametrize("header", ["", "ID\tA-coref\tB-coref\n"])
def test_system_output_is_read_with_or_without_a_header(write, header):
    path = write(header + "x-1\tTRUE\tFALSE\nx-2\tfalse\tTrue\n")
    assert read_gap_predictions(path, TableOptions()) == {"x-1": (True, False), "x-2": (False, True)}
