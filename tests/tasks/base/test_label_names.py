import pytest

from lmjax.tasks.base.label_names import label_as_text

NAMES = {
    "card_arrival": "card arrival",
    "CardArrival": "card arrival",
    "CARD-ARRIVAL": "card arrival",
    "billing.refund": "billing refund",
    "lostATMCard": "lost ATM card",
    "PDFs": "PDFs",
    "Sci/Tech": "Sci Tech",
    "__label__sports": "sports",
    "bug_in_2.1": "bug in 2.1",
    " Follow-up on  PayPal ": "Follow-up on PayPal",
    "no_refund": "no refund",
    "5 stars": "5 stars",
    "C++": "c++",
    "ВозвратДенег": "возврат денег",
    "धन_वापसी": "धन वापसी",
    "猫": "猫",
}


@pytest.mark.parametrize("name", NAMES)
def test_a_name_becomes_plain_words(name):
    assert label_as_text(name) == NAMES[name]


def test_a_name_that_says_nothing_gives_none():
    names = [
        "",
        "0",
        "-1",
        "3.0",
        "٣",
        "LABEL_1",
        "class_2",
        "Class 2",
        "topic7",
        "A",
        "P1",
        "Б",
        "True",
        "yes",
        "no",
        "?",
    ]
    assert [name for name in names if label_as_text(name) is not None] == []
