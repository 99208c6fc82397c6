from dataclasses import replace

import pytest

from lmjax.tokenizers.loading import load_tokenizer
from tests.tasks.tagging.helpers import NAMES, NER, best_answers, read, save


@pytest.mark.parametrize(
    ("text", "span", "unit", "trained_on"),
    [
        ("Ann saw Oslo.", (8, 12), "word", "ann saw oslo ."),
        ("Oslo-based Ann", (0, 4), "part", "oslo - based ann"),
        ("Ann saw Oslos", (8, 12), "token", "ann saw oslo ##s"),
    ],
)
def test_a_span_that_cuts_a_word_can_be_predicted(tmp_path, tokenizer, text, span, unit, trained_on):
    passages = read(save(tmp_path / "a.jsonl", [{"text": text, "label": [[*span, "LOC"]]}]))
    task = NER.fit(passages)
    ((window,),) = task.featurize(passages, tokenizer, 16, training=True)
    assert (task.unit, tokenizer.pieces(window.text.ids[1:-1])) == (unit, trained_on.split())
    (answer,) = best_answers(task, passages, tokenizer)
    (entity,) = answer["entities"]
    assert 0 < entity.pop("score") <= 1
    assert entity == {"start": span[0], "end": span[1], "text": "Oslo", "label": "LOC"}


@pytest.mark.parametrize("unit", ["word", "part", "token"])
def test_true_spans_split_a_text_in_training_and_never_in_scoring(tmp_path, tokenizer, unit):
    passages = read(save(tmp_path / "a.jsonl", [{"text": "Ann saw Kenyan Ann", "label": [[8, 13, "LOC"]]}]))
    task = replace(NER.fit(passages), unit=unit)

    def units(passage, training=False):
        ((window,),) = task.featurize([passage], tokenizer, 16, training)
        return window.text.ids.tolist(), window.text.offsets[window.features.token["scored"]].tolist()

    assert units(passages[0]) == units(task.parse_input("Ann saw Kenyan Ann"))
    assert [8, 13] in units(passages[0], training=True)[1]
    assert task.score(passages, best_answers(task, passages, tokenizer))["f1"] == 0


def test_a_thai_clause_is_tagged_by_its_tokens_under_a_model_of_words(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nไป\n##ลาว", encoding="utf-8")
    task = replace(NER, labels=NAMES)
    ((window,),) = task.featurize([task.parse_input("ไปลาว")], load_tokenizer(tmp_path / "vocab.txt"), 16)
    assert window.text.offsets[window.features.token["scored"]].tolist() == [[0, 2], [2, 5]]
