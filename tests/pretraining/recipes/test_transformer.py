"""Each family, from text through a task to transformers."""

import json
import random

import pytest

import lmjax
from lmjax import UserError
from lmjax.tasks.squad.squad_task import Squad
from tests.interop.references import assert_near, assert_same_layers, reloaded, transformers
from tests.support import (
    TOPICS,
    evaluate,
    numbered_tokenizer,
    tiny_finetuning,
    tiny_pretraining,
    write_corpus,
    write_rows,
    write_table,
)

pytestmark = pytest.mark.slow

TEXTS = ["The goat and the barn.", "The whale and the storm and the island.", "The comet."]
LABELS = ["farm", "sea", "sky"]


@pytest.fixture(scope="module")
def pretrain(tmp_path_factory, corpus):
    """The result of a family's run, which is made once."""
    folder = tmp_path_factory.mktemp("families")

    def run(family):
        changes = {"train.steps": 600, "train.checkpoint_every": 600, "train.log_every": 200, "model.width": 32}
        changes |= {"train.optimizer": "adamw", "train.learning_rate": 0.01, "model.layers": 1 + (family == "albert")}
        changes |= {"data.eval": str(write_corpus(folder / "held.txt", 20, 1)), "model.init_std": 0.1}
        changes |= {"data.final_length": None}
        changes |= {"model.decoder_layers": 1, "model.max_length": 64} if family == "t5" else {}
        return lmjax.run(tiny_pretraining(corpus, folder / family, changes, f"{family}_tiny"))

    return run


def exported(result, folder, **settings):
    lmjax.run(lmjax.ExportConfig(model=result["model"], format="hf", output=str(folder), **settings))
    return reloaded(folder), transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    ("family", "architecture"),
    [
        ("roberta", "RobertaForMaskedLM"),
        ("albert", "AlbertForPreTraining"),
        ("electra", "ElectraForPreTraining"),
        ("gpt", "GPT2LMHeadModel"),
        ("t5", "T5ForConditionalGeneration"),
        ("fast", "ModernBertForMaskedLM"),
    ],
)
def test_it_learns_and_exports_with_its_tokenizer(pretrain, tmp_path, family, architecture):
    result = pretrain(family)
    assert result["eval_loss"] < (result["constant_loss"] if family == "electra" else result["unigram_loss"] - 0.2)
    (reference, tokenizer), model = exported(result, tmp_path), lmjax.load(result["model"])
    assert type(reference).__name__ == architecture
    assert_same_layers(model, reference, TEXTS)
    framed = model.tokenizer.prepare_for_model(*model.tokenizer.encode(["Zoë's  goat", "the 한 barn."]), 32)
    assert tokenizer("Zoë's  goat", "the 한 barn.").input_ids == framed.ids.tolist()
    assert lmjax.load(tmp_path).tokenizer.template == model.tokenizer.template


@pytest.mark.parametrize("family", ["roberta", "gpt", "fast"])
def test_a_classifier_answers_alike_through_pipeline(pretrain, tmp_path, family):
    table = write_table(tmp_path / "table.csv", 2000)
    changes = {"pooling": None, "train.steps": 200, "text_pair": "other"}
    result = lmjax.run(tiny_finetuning(pretrain(family)["model"], table, tmp_path / "run", changes))
    exported(result, tmp_path / "hf")
    pairs = [(text, "The sailor.") for text in TEXTS]
    expected = transformers.pipeline("text-classification", str(tmp_path / "hf"))(
        [{"text": first, "text_pair": second} for first, second in pairs]
    )
    answers = lmjax.load(result["model"]).predict(pairs)
    assert result["accuracy"] > 90 and [x["label"] for x in answers] == [x["label"] for x in expected]
    assert_near([x["score"] for x in answers], [x["score"] for x in expected])


def test_a_number_is_exported_in_its_own_units_and_another_pooling_is_refused(pretrain, table, tmp_path):
    changes = {"task": "regress", "label": "price", "pooling": None, "train.steps": 5}
    result = lmjax.run(tiny_finetuning(pretrain("gpt")["model"], table, tmp_path / "run", changes))
    reference, tokenizer = exported(result, tmp_path / "hf")
    (answer,) = lmjax.load(result["model"]).predict(TEXTS[:1])
    assert_near(reference(**tokenizer(TEXTS[0], return_tensors="pt")).logits.item(), answer["value"])
    with pytest.raises(UserError, match="is not empty"):
        exported(result, tmp_path / "hf")
    (tmp_path / "hf/notes.txt").write_text("mine")
    exported(result, tmp_path / "hf", overwrite=True, head=False)
    assert (tmp_path / "hf/notes.txt").exists()


def test_what_transformers_cannot_express_is_refused_with_the_reason(finetuned, corpus, tmp_path):
    with pytest.raises(UserError, match="BertForSequenceClassification has no `pooling=mean`"):
        exported({"model": str(finetuned)}, tmp_path / "hf")
    result = lmjax.run(tiny_pretraining(corpus, tmp_path / "run", {"model.positions": "sinusoidal", "train.steps": 1}))
    with pytest.raises(
        UserError, match=r"nearest family is bert, which does not allow: `model.positions=sinusoidal`\."
    ):
        exported(result, tmp_path / "hf")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_t5s_encoder_tags_words_as_its_export_does(pretrain, tmp_path):
    lines = [f"{word} B-{topic}\nand O\n" for topic, words in TOPICS.items() for word in words]
    (tmp_path / "tags.conll").write_text("\n".join(["the O\n" + line for line in lines] * 6))
    train = lmjax.TrainConfig(steps=80, learning_rate=0.01)
    paths = {"data": str(tmp_path / "tags.conll"), "workdir": str(tmp_path / "run")}
    result = lmjax.run(lmjax.FinetuneConfig(model=pretrain("t5")["model"], task="ner", train=train, **paths))
    exported(result, tmp_path / "hf")
    (found,) = lmjax.load(result["model"]).predict(["the whale and"])[0]["entities"]
    expected = transformers.pipeline("ner", str(tmp_path / "hf"), aggregation_strategy="first")("the whale and")[0]
    assert (result["f1"], found["text"], found["label"], expected["entity_group"]) == (100, "whale", "sea", "sea")


def test_t5_writes_its_labels(pretrain, table, tmp_path):
    result = lmjax.run(tiny_finetuning(pretrain("t5")["model"], table, tmp_path / "run", {"pooling": None}))
    model = lmjax.load(result["model"])
    assert (
        model.description.head.prompt == "classify"
        and result["accuracy"] == evaluate(result["model"], table)["accuracy"] == 100
    )
    assert [x["label"] for x in model.predict(TEXTS)] == LABELS
    assert model.generate([f"classify text: {text}" for text in TEXTS[:2]], 8) == LABELS[:2]  # the corpus has no y
    rows = write_rows(tmp_path / "other.csv", [["text", "label"], ["The goat.", "farm"]])
    with pytest.raises(UserError, match="must be told the labels"):
        evaluate(pretrain("t5")["model"], rows, task="classify")


def test_t5_writes_answers_and_finds_them_in_the_passage(pretrain, tmp_path):
    rng, paragraphs = random.Random(0), []
    for number in range(1000):
        words = {topic: rng.choice(choices) for topic, choices in TOPICS.items()}
        context, topic = "The " + " and the ".join(rng.sample([*words.values()], 3)), "sea"
        answer = {"text": words[topic], "answer_start": context.index(words[topic])}
        paragraphs.append(
            {"context": context, "qas": [{"id": number, "question": TOPICS[topic][0], "answers": [answer]}]}
        )
    (tmp_path / "a.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    train = lmjax.TrainConfig(steps=600, learning_rate=5e-3)
    paths = {"data": str(tmp_path / "a.json"), "workdir": str(tmp_path / "run")}
    result = lmjax.run(lmjax.FinetuneConfig(model=pretrain("t5")["model"], task="squad", train=train, **paths))
    answers = lmjax.load(result["model"]).predict([("whale", "  " + x["context"]) for x in paragraphs[:100]])
    golds = [x["qas"][0]["answers"][0] for x in paragraphs[:100]]
    right = [
        (x["answer"], x["start"]) == (y["text"], y["answer_start"] + 2) for x, y in zip(answers, golds, strict=True)
    ]
    assert result["exact_match"] > 90 and sum(right) > 90


def test_corpora_share_one_vocabulary_and_are_scored_apart(corpus, tmp_path):
    (tmp_path / "greek.txt").write_text("Η κατσίκα και η φάλαινα.\n" * 12)
    changes = {"data.train": (str(corpus), str(tmp_path / "greek.txt")), "tokenizer.vocab_size": 90}
    changes |= {"data.final_length": None, "train.optimizer": "adamw", "train.steps": 2}
    result = lmjax.run(tiny_pretraining(corpus, tmp_path / "run", changes, "multilingual_tiny"))
    assert result["eval_loss"] == pytest.approx((result["eval_loss_1"] + result["eval_loss_2"]) / 2)
    tokenizer, text = lmjax.load(result["model"]).tokenizer, "η φάλαινα and the goat"
    assert tokenizer.decode(tokenizer.encode([text])[0].ids) == text


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        ("gpt_tiny", {"model.causal": False}, "trains a causal model, and its model is an encoder alone"),
        ("bert_tiny", {"objective.sentence_order": 1.0}, "share one head"),
        ("ernie_tiny", {"objective.phrases": "absent.txt", "data.final_length": None}, "`objective.phrases"),
    ],
)
def test_a_mistake_is_named(corpus, tmp_path, preset, changes, message):
    with pytest.raises(UserError, match=message):
        lmjax.run(tiny_pretraining(corpus, tmp_path, changes, preset))


def test_a_written_answer_is_found_despite_letters_that_the_vocabulary_lacks(tmp_path):
    tokenizer, context = numbered_tokenizer(tmp_path, 9), "w7 w5 Zoë, w6 w5  Łu w6"
    question = Squad("squad").parse_input(("w8", context))
    assert Squad("squad").text_format.decode(question, [([5, 1, 6], 0.5)], tokenizer, [])["answer"] == "w5 Zoë, w6"
