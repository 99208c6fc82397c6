import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmjax.finetuning.similarity.made_queries import make_phrases, make_queries, split_into_passages


def queries_of(document):
    return {query.text: query.rest for query in make_queries(document, 9, np.random.default_rng(0))}


def test_each_sentence_of_a_few_words_is_a_query_and_an_abbreviation_ends_none():
    assert queries_of("Goats\nThey eat approx. 3 kg of hay. Yes. Do they like the barn?") == {
        "They eat approx. 3 kg of hay.": "Goats Yes. Do they like the barn?",
        "Do they like the barn?": "Goats\nThey eat approx. 3 kg of hay. Yes.",
    }
    assert set(queries_of("山羊在吃干草。它们喜欢谷仓。")) == {"山羊在吃干草。", "它们喜欢谷仓。"}


@given(st.text("ab A.\n。山", max_size=60))
def test_a_query_and_its_rest_are_not_empty_and_together_are_the_document(document):
    for query, rest in queries_of(document).items():
        assert query.strip() and rest.strip() and query in document
        assert sorted("".join((query + rest).split())) == sorted("".join(document.split()))


@given(st.integers(0, 700), st.sampled_from(["{} ", "{}\n\n", "山"]))
def test_passages_hold_all_of_a_documents_words_in_order_and_each_gives_phrases(num_words, word):
    document = " " + "".join(word.format(number) for number in range(num_words))
    passages = split_into_passages(document, 90)
    assert bool(passages) == (num_words > 1)
    if passages:
        assert "".join("".join(passages).split()) == "".join(document.split())
    for passage in passages:
        assert len(passage.replace("山", " x").split()) <= 135
        for phrase in make_phrases(passage, 2, np.random.default_rng(num_words)):
            assert phrase in passage
            assert 1 <= len(phrase.replace("山", " x").split()) <= 17
