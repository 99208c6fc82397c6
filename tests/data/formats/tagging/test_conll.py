import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.common.errors import UserError
from lmjax.data.formats.tagging.conll import sentence_lines
from lmjax.data.formats.tagging.registry import detect_format, read_split_sentences
from lmjax.data.formats.tagging.tagged_file import TaggedFile
from lmjax.data.reading import ReadingContext
from lmjax.data.tables.options import TableOptions

PLAIN = "Zoë B-PER\nleft O\n\nIn O\nKöln B-LOC\n"
SENTENCES = [(("Zoë", "left"), ("B-PER", "O")), (("In", "Köln"), ("O", "B-LOC"))]
CONLLU = """\
# newdoc id = a
# text = Don't
1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tDo\tdo\tAUX\tVB\t_\t0\troot\t_\t_
1.1\tgo\tgo\tVERB\tVB\t_\t_\t_\t_\t_
2\tn't\tnot\tPART\tRB\t_\t1\tadvmod\t_\t_
"""


def read_sentences(path, column=None, labelled=True, data_format=None):
    file = TaggedFile(path, TableOptions(data_format=data_format), ReadingContext(), label=column)
    return read_split_sentences(file, detect_format(file, labelled), labelled)


def is_conll(path):
    """Whether `predict` takes the file's words as they are given."""
    return detect_format(TaggedFile(path, TableOptions(), ReadingContext()), labelled=False) not in ("texts", "spans")


def read(path, **options):
    return [(sentence.words, sentence.tags) for sentence in read_sentences(path, **options)]


@pytest.mark.parametrize(
    ("name", "sentences", "words", "documents"),
    [
        ("conll2003/eng.testa", 3250, 51362, 216),
        ("conll2003/eng.testb", 3453, 46435, 231),
        ("wnut17/wnut17train.conll", 3394, 62730, 1),
        ("wnut17/emerging.test.annotated", 1287, 23394, 1),
        ("ud_ewt/en_ewt-ud-test.conllu", 2077, 25094, 316),
    ],
)
def test_published_sets_have_their_published_sizes(shared, name, sentences, words, documents):
    path = shared / f"{name}.gz"
    found = list(read_sentences(path))
    assert (len(found), sum(len(sentence.words) for sentence in found)) == (sentences, words)
    assert {sentence.document for sentence in found} == set(range(documents))
    assert is_conll(path)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace(" ", "\t"),
        PLAIN.replace(" ", "   ").replace("\n", " \r\n"),
        PLAIN.replace(" ", "\t").replace("\n\n", "\n\t\n\n"),
        PLAIN.replace(" ", "\t", 1).rstrip(),
        "\ufeff-DOCSTART- O\n\n" + PLAIN,
        "Word Tag\n" + PLAIN,
        "# exported\n# by hand, in May\n" + PLAIN.replace("\n\n", "\n\n# sent_id = 2\n"),
        "# id 7\tdomain=en\n" + PLAIN.replace(" ", " _ _ "),
        "0\tZoë\tB-PER\n1\tleft\tO\n\n0\tIn\tO\n1\tKöln\tB-LOC\n",
        "#\tsource\t[2009]\n1\tZoë\tB-PER\tO\n2\tleft\tO\tO\n\n#\tsource\t[2010]\n1\tIn\tO\tO\n2\tKöln\tB-LOC\tO\n",
        '{"tokens": ["Zoë", "left"], "tags": ["B-PER", "O"]}\n{"words": ["In", "Köln"], "labels": ["O", "B-LOC"]}',
    ],
)
def test_every_layout_gives_the_same_sentences(write, text):
    assert read(write(text)) == SENTENCES
    assert is_conll(write(text))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_the_encoding_is_detected(write, encoding):
    assert read(write(PLAIN, encoding=encoding)) == SENTENCES


@pytest.mark.parametrize("separator", [" ", "\t"])
@pytest.mark.parametrize("word", ["#", "#tag", '"', "\xa0", "\u200b", "a\u2028b", "1", "{", "1-2"])
def test_odd_words_stay_words_wherever_they_stand(write, word, separator):
    text = f"{word} O\n{word} B-X\n\n{PLAIN}".replace(" ", separator)
    assert read(write(text)) == [((word, word), ("O", "B-X")), *SENTENCES]


def test_sentences_know_their_document_and_line(write):
    path = write("a O\n\n-DOCSTART- O\n\n-DOCSTART- O\nb O\n\nc O\n")
    assert [sentence[2:] for sentence in read_sentences(path)] == [
        (0, f"{path}, line 1"),
        (1, f"{path}, line 6"),
        (1, f"{path}, line 8"),
    ]


@pytest.mark.parametrize(("column", "tags"), [(None, "AUX PART"), ("XPOS", "VB RB"), ("8", "root advmod")])
def test_conllu_gives_the_chosen_column_of_its_syntactic_words(write, column, tags):
    assert read(write(CONLLU), column=column) == [(("Do", "n't"), tuple(tags.split()))]


def test_a_column_is_chosen_by_number_or_key(write):
    assert read(write("Ann NNP B-PER\n"), column="2") == [(("Ann",), ("NNP",))]
    assert read(write([{"tokens": ["Ann"], "pos": ["NNP"], "tags": ["O"]}]), column="pos") == [(("Ann",), ("NNP",))]
    with pytest.raises(UserError, match=r"Choose one of 2, 3\."):
        read(write("Ann NNP B-PER\n"), column="4")


def test_lines_of_one_word_are_texts_until_a_full_stop_or_a_flag_says_otherwise(write):
    path = write("Zoë\nleft\n\nIn\nKöln\n")
    assert not is_conll(path)
    assert read(path, labelled=False, data_format="conll") == [(words, None) for words, _ in SENTENCES]
    assert is_conll(write("Zoë\nleft\n.\n\nIn\nKöln\n.\n"))


@pytest.mark.parametrize("text", [PLAIN, "1\tZoë\n2\tleft\n\n1\tIn\n2\tKöln\n"])
def test_unlabelled_files_need_only_words(write, text):
    assert read(write(text), labelled=False) == [(words, None) for words, _ in SENTENCES]
    assert is_conll(write(text))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Ann left.\nBob stayed.\n",
        "Ann left\nBob stayed\n\nCats purr\nDogs bark\n",
        "Paris\nLondon\n",
        "Paris\tTX\nPortland\tOR\n\nAustin\tTX\nSalem\tOR\n",
        "Vitamin B\nHepatitis B\nType O\n",
        "1 onion\n2 eggs\n\n1 lemon\n2 limes\n",
        "1 cup of flour\n2 eggs to beat\n",
        "I met Ann in Paris.\n\nShe works for the UN\n",
        "sentence\tlabel\na fine and moving film\t1\nnot worth the time at all\t0\n",
        "我昨天在北京见到了王先生。\n他在一家很大的公司工作。\n\n明天我们一起去上海开会。\n然后再坐火车回到北京。\n",
        '{"text": "Ann left."}\n',
    ],
)
def test_raw_texts_are_not_taken_for_words(write, text):
    assert not is_conll(write(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\n", "has no words"),
        ("Ann\nleft\n", "no column of tags"),
        (PLAIN + "today\n", "line 6: 'today' has 1 column"),
        (PLAIN + "\n#today\n", "line 7"),
        (PLAIN + "New York B-LOC\n", "line 6.*by tabs"),
        ("Ann left for Paris today\nBob stayed at home again\n", "whole texts"),
        ("a fine and moving film\t1\n", "whole texts"),
        ("#begin document (a); part 0\na 0 0 Ann (0)\n", "coreference"),
        ('{"tokens": ["Ann"], "ner_tags": [1.5]}', "line 1: 'ner_tags' has .1.5. in place of a text"),
        ('{"tokens": ["Ann"], "ner_tags": []}', "1 words have 0 tags"),
    ],
)
def test_faults_are_named(write, text, message):
    with pytest.raises(UserError, match=message):
        read(write(text))


WORDS = st.text('aZé#"-.\xa0\u200b\u2028', min_size=1, max_size=5) | st.just("New York")


@given(st.lists(st.lists(st.tuples(WORDS, st.sampled_from(["O", "B-a-b", "NN"])), min_size=1), min_size=1))
def test_written_sentences_are_read_back(write, rows):
    sentences = [tuple(zip(*row, strict=True)) for row in rows]
    assert read(write("".join(sentence_lines(*sentence) for sentence in sentences))) == sentences
