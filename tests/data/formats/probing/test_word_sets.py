import openpyxl
import pytest

from lmjax.common.errors import UserError
from lmjax.data.formats.probing.word_sets import read_analogies, read_pairs
from lmjax.data.tables.options import TableOptions

PAIRS = [("love", "sex", 6.77), ("score", "similarity", 10.0), ("null", "café", 0.5)]


def rows(pattern):
    return "".join(pattern.format(*pair, n=n) + "\n" for n, pair in enumerate(PAIRS))


SAVED = {
    "gensim": "# The test set\n# Word 1\tWord 2\tHuman (mean)\n" + rows("{}\t{}\t{}") + "# The end\n",
    "gensim through a spreadsheet": "# The test set,,\n# Word 1,Word 2,Human (mean)\n" + rows("{},{},{}"),
    "wordsim csv": "Word 1,Word 2,Human (mean)\r\n" + rows("{},{},{}"),
    "wordsim with each rater": "Word 1\tWord 2\tHuman (mean)\t1\t2\n" + rows("{}\t{}\t{}\t9\t6"),
    "simlex": "word1\tword2\tPOS\tSimLex999\tconc(w1)\tSD(SimLex)\n" + rows("{}\t{}\tN\t{}\t2.72\t0.41"),
    "simverb": rows("{}\t{}\tV\t{}\tSYNONYMS"),
    "men": rows("{} {} {:.6f}"),
    "spaces under a header": "word1 word2 score\n" + rows("{} {} {}"),
    "no header": rows("{},{},{}"),
    "numbered rows": rows("{n},{},{},{}"),
    "pandas": ",word1,word2,similarity\n" + rows("{n},{},{},{}"),
    "other names": "left,right,closeness\n" + rows("{},{},{}"),
    "decimal commas": "Ratings of 2024\n\nWord 1;Word 2;Human (mean)\n" + rows('"{}";"{}";{}').replace(".", ","),
    "json lines": rows('{{"word1": "{}", "word2": "{}", "score": {}}}'),
}


@pytest.mark.parametrize("form", SAVED)
def test_pairs_are_read_in_each_maker_s_layout(write, form):
    assert read_pairs(write(SAVED[form]), TableOptions()) == PAIRS


def test_pairs_are_read_from_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [("Word 1", "Word 2", "Human (mean)"), *PAIRS]:
        book.active.append(row)
    book.save(tmp_path / "pairs.xlsx")
    assert read_pairs(tmp_path / "pairs.xlsx", TableOptions()) == PAIRS


def test_columns_that_cannot_be_told_apart_are_asked_for_by_name(write):
    path = write("a,b,spread,mark\n" + rows("{},{},1.5,{}"))
    with pytest.raises(UserError, match=r"'spread', 'mark'.*`text`, `text_pair` and `label`"):
        read_pairs(path, TableOptions())
    assert read_pairs(path, TableOptions(), ("a", "b", "mark")) == PAIRS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# Only a comment\n", "no pairs"),
        (rows("{} {} {}") + "cat 3\n", "line 4: 'cat 3' is not two words and a rating"),
        (rows("{} {} {}") + "cat dog high\n", "line 4: 'high' is not a finite number"),
        (SAVED["wordsim csv"] + "cat,,3\n", "line 5: a word or the rating is missing"),
    ],
)
def test_a_faulty_pair_is_refused_with_its_line(write, text, message):
    with pytest.raises(UserError, match=message):
        read_pairs(write(text), TableOptions())


def test_analogies_are_grouped_by_section(write):
    text = "\ufeffa b c d\r\n: empty\n: two words\n\n# note\ne  f g h \n:tight\nNew York\tj\tk\tl\n: two words\nm n o p"
    assert read_analogies(write(text)) == {
        "questions": [tuple("abcd")],
        "two words": [tuple("efgh"), tuple("mnop")],
        "tight": [("New York", *"jkl")],
    }


@pytest.mark.parametrize(("text", "message"), [(": one\n", "no analogies"), (": one\na b c\n", "line 2: 'a b c'")])
def test_a_faulty_analogy_is_refused_with_its_line(write, text, message):
    with pytest.raises(UserError, match=message):
        read_analogies(write(text))
