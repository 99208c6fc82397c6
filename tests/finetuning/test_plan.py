"""The defaults of fine-tuning. The expected values are worked out from the rules in the manual. Nothing here trains."""

from dataclasses import replace

import pytest

import lmjax
from lmjax import ElmoConfig, ReadoutConfig, TransformerConfig, UserError, VectorsConfig
from lmjax.finetuning.plan import make_plan, with_tagging_defaults
from lmjax.finetuning.plan_report import plan_to_json
from lmjax.finetuning.schedule import plan_schedule, sweep_learning_rates
from lmjax.finetuning.summaries import DataSummary, ModelSummary
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.embedder_config import EmbedderConfig, EmbeddingLayer
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.catalog import find_task
from lmjax.tasks.multilabel import MultiLabel

BERT_BASE = TransformerConfig()
CLASSES = replace(find_task("classify"), labels=("a", "b", "c"))
TAGS = ("O", "B-X", "I-X")
BILSTM = ReadoutConfig(kind="bilstm", hidden=32, characters=7, dropout=0.3, word_dropout=0.2)
DENSE_EMBEDDING = EmbedderConfig("cls", max_length=256, layers=(EmbeddingLayer("dense", 8),))


def model(encoder, *parts, head=None, embedding=None):
    return ModelSummary(ModelDescription(encoder, 1000, head, embedding), frozenset(["encoder", *parts]))


def tuned_elmo(task_name):
    head = HeadConfig(find_task(task_name), None, 64, BILSTM, mix=True, words=50)
    return model(ElmoConfig(), "mix", "words", "readout", "head", head=head)


def cross_encoder(activation):
    task = replace(find_task("regress"), any_texts=True)
    return model(BERT_BASE, "pooler", "head", head=HeadConfig(task, "pooler", 300, activation=activation))


MODELS = {
    "bert": model(BERT_BASE, "pooler", "masked_lm"),
    "6x384": model(TransformerConfig(layers=6, width=384)),
    "2x128": model(TransformerConfig(layers=2, width=128, heads=2)),
    "short": model(TransformerConfig(max_length=64)),
    "electra": model(TransformerConfig(family="electra")),
    "modernbert": model(TransformerConfig(family="modernbert"), "masked_lm"),
    "gpt": model(TransformerConfig(family="gpt2", causal=True)),
    "t5": model(TransformerConfig(family="t5", decoder_layers=12), "decoder"),
    "embedder": model(BERT_BASE, "pooler", "embedding", embedding=DENSE_EMBEDDING),
    "long embedder": model(TransformerConfig(max_length=8192), embedding=EmbedderConfig("mean")),
    "classifier": model(BERT_BASE, "head", head=HeadConfig(CLASSES, "mean", 64)),
    "elmo": model(ElmoConfig()),
    "tuned elmo": tuned_elmo("ner"),
    "vectors": model(VectorsConfig(width=300)),
}


def plan_for(summary, task="classify", target_range="any", devices=1, **settings):
    """Makes the plan as a run does. `task` is a task's name, or a task that has learned its labels."""
    task = find_task(task) if isinstance(task, str) else task
    config = lmjax.override(lmjax.FinetuneConfig(model="given", task=task.name), settings)
    config = with_tagging_defaults(config, summary.description, task)
    return make_plan(config, summary, DataSummary(task.with_options(config), target_range), devices)


def case(model_name, settings, **expected):
    given = ",".join(f"{name}={getattr(value, 'name', value)}" for name, value in settings.items())
    return pytest.param(model_name, settings, expected, id=f"{model_name}-{given}")


# 3,200 windows, the default here, are 100 steps in batches of 32.
CASES = [
    # Each task's length, batch, epochs and rates.
    case("bert", {}, max_length=128, batch_size=32, epochs=3, learning_rate=4e-5, head_learning_rate=4e-5),
    case("embedder", {"task": "mrpc"}, batch_size=16, epochs=2, learning_rate=1.1e-4),
    case("embedder", {"task": "stsb", "train.batch_size": 32}, batch_size=32, epochs=2, learning_rate=1.1e-4),
    case("embedder", {"task": "mrpc", "train.learning_rate": 3e-5}, batch_size=32, epochs=3, learning_rate=3e-5),
    case("embedder", {"task": "mrpc", "lora": 4}, batch_size=32, epochs=3, learning_rate=4e-4),
    case("embedder", {"task": "sst2"}, batch_size=32, epochs=3, learning_rate=4e-5),
    case("bert", {"task": "mrpc"}, batch_size=32, epochs=3, learning_rate=4e-5),
    case("bert", {"task": MultiLabel("classify")}, learning_rate=4e-5, head_learning_rate=2e-3),
    case("bert", {"task": "ner"}, learning_rate=8e-5, head_learning_rate=8e-5, crf=False, scheme="iob2", pooling=None),
    case("bert", {"task": "ner", "crf": True}, learning_rate=8e-5, head_learning_rate=5e-3),
    case("bert", {"task": "ner", "context": True}, max_length=256, batch_size=4),
    case("bert", {"task": "squad"}, max_length=384, batch_size=16, epochs=2, head_learning_rate=4e-5),
    case("bert", {"task": "nq"}, max_length=384, batch_size=16, epochs=2, head_learning_rate=2e-3),
    case("bert", {"task": "coref", "num_windows": 80}, batch_size=1, epochs=10, learning_rate=8e-5),
    case("bert", {"task": "gap"}, max_length=256, batch_size=16, head_learning_rate=1e-3),
    case("bert", {"task": "wsc"}, max_length=128, batch_size=16),
    case("short", {}, max_length=64),
    case("bert", {"devices": 3, "train.accumulation": 2}, batch_size=36),
    # The rate and the epochs follow the encoder's size and the run's length.
    case("6x384", {}, learning_rate=9e-5, epochs=3),
    case("2x128", {}, learning_rate=3e-4, epochs=4),
    case("bert", {"train.steps": 1778}, learning_rate=3e-5, epochs=None, steps=1778),
    case("bert", {"train.epochs": 1000}, learning_rate=2e-5, epochs=1000),
    case("bert", {"train.minutes": 5}, learning_rate=4e-5, epochs=None),
    case("bert", {"num_windows": 641}, steps_per_epoch=21, epochs=10),
    case("bert", {"num_windows": 32}, epochs=20),
    case("bert", {"train.patience": 2}, epochs=20, eval_every=100, learning_rate=4e-5),
    case("bert", {"train.patience": 2, "train.eval_every": 7}, eval_every=7),
    case("bert", {"train.learning_rate": 0.1, "head_learning_rate": 0.01}, learning_rate=0.1, head_learning_rate=0.01),
    # What is trained, and what is kept.
    case("bert", {}, freeze=False, layers="top", pooling="pooler", readout=None, kept_weights=["encoder", "pooler"]),
    case("bert", {"freeze": True}, layers="mix", pooling="mean", learning_rate=5e-3, kept_weights=["encoder"]),
    case("bert", {"lora": 8}, learning_rate=4e-4, freeze=False),
    case("bert", {"scratch": True}, kept_weights=[], pooling="pooler"),
    case("bert", {"readout.kind": "bilstm"}, pooling="max", learning_rate=4e-5, head_learning_rate=4e-3, epochs=3),
    # Families.
    case("electra", {}, pooling="gelu_pooler"),
    case("modernbert", {}, kept_weights=["encoder", "neck"]),
    case("gpt", {"freeze": True}, pooling="last"),
    case("t5", {}, as_text=True, pooling=None, learning_rate=1e-4, kept_weights=["decoder", "encoder"]),
    case("t5", {"task": "ner"}, as_text=False, kept_weights=["encoder"]),
    case("t5", {"as_text": False}, as_text=False),
    case("t5", {"lora": 8}, as_text=False, learning_rate=4e-4),
    # A sentence embedder brings its own pooling and length.
    case("embedder", {}, pooling="cls", max_length=256, kept_weights=["encoder", "embedding"]),
    case("embedder", {"freeze": True}, layers="top", pooling="cls"),
    case("embedder", {"pooling": "mean"}, max_length=128, kept_weights=["encoder"]),
    case("long embedder", {}, pooling="mean", max_length=512),
    # A trained head is kept for the labels that it knows, on the pooling that it knows.
    case("classifier", {"task": CLASSES}, pooling="mean", max_length=128, kept_weights=["encoder", "head"]),
    case("classifier", {"labels": ("c", "z")}, pooling="mean", kept_weights=["encoder", "head"]),
    case("classifier", {"labels": ("y", "z")}, pooling="pooler", kept_weights=["encoder"]),
    case("classifier", {"task": CLASSES, "pooling": "cls"}, kept_weights=["encoder"]),
    # ELMo and word vectors.
    case("elmo", {}, freeze=True, layers="mix", pooling="max", learning_rate=4e-3, epochs=30),
    case("elmo", {}, word_vectors={"source": "random", "width": 100, "adds_task_words": True}),
    case("elmo", {"vector_width": 0}, word_vectors=None),
    case("elmo", {"task": "ner"}, crf=True, scheme="bioes"),
    case("elmo", {"task": "ner", "label_smoothing": 0.1}, crf=False, scheme="bioes"),
    case("elmo", {"scratch": True}, freeze=False, layers="mix", kept_weights=[]),
    case("elmo", {"freeze": False}, head_learning_rate=4e-3, epochs=30),
    case("tuned elmo", {}, word_vectors={"source": "model", "width": 50, "adds_task_words": True}),
    case("vectors", {"num_windows": 32_000}, freeze=False, layers="top", epochs=6, learning_rate=4e-3),
    case("vectors", {"num_windows": 320_000}, epochs=2),
    case("vectors", {"freeze": True}, word_vectors={"source": "model", "width": 300, "adds_task_words": False}),
    case("vectors", {"readout.kind": "bag"}, pooling="sum", learning_rate=1e-3),
    case("vectors", {"readout.kind": "mean"}, pooling="mean", learning_rate=2e-3),
    case("vectors", {"task": "squad"}, learning_rate=3e-3, head_learning_rate=3e-3),
]


@pytest.mark.parametrize(("model_name", "settings", "expected"), CASES)
def test_the_plan_follows_the_documented_rules(model_name, settings, expected):
    settings = dict(settings)
    num_windows = settings.pop("num_windows", 3200)
    plan = plan_for(MODELS[model_name], **settings)
    decided = plan_to_json(plan, plan_schedule(plan, num_windows))
    assert {name: decided[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("task", "word_dropout", "beside_elmo", "alone"),
    [
        ("ner", None, 0.35, 0.1),
        ("tag", None, 0.35, 0.1),
        ("sst2", None, 0.1, 0.1),
        ("ner", 0.1, 0.1, 0.1),
        ("ner", 0, 0, 0),
    ],
)
def test_only_a_tagger_beside_elmo_drops_more_word_vectors(task, word_dropout, beside_elmo, alone):
    plans = [plan_for(MODELS[name], task, **{"readout.word_dropout": word_dropout}) for name in ("elmo", "vectors")]
    assert [plan.head.readout.word_dropout for plan in plans] == [beside_elmo, alone]


@pytest.mark.parametrize(
    ("trained_task", "task", "settings", "expected"),
    [
        ("ner", "tag", {}, (32, 7, 0.2)),
        ("ner", "ner", {"readout.hidden": 100}, (100, 7, 0.2)),
        ("sst2", "ner", {}, (32, 25, 0.35)),
        ("ner", "sst2", {}, (32, 0, 0.1)),
    ],
)
def test_a_readout_is_kept_but_for_what_is_asked_or_is_for_tags(trained_task, task, settings, expected):
    readout = plan_for(tuned_elmo(trained_task), task, **settings).head.readout
    assert (readout.hidden, readout.characters, readout.word_dropout) == expected
    assert readout.dropout == 0.3


@pytest.mark.parametrize(
    ("encoder", "crf", "scheme"),
    [(ElmoConfig(), False, "iob2"), (ElmoConfig(), False, "bioes"), (BERT_BASE, True, "bioes")],
)
def test_a_tagger_that_is_trained_further_keeps_its_head(encoder, crf, scheme):
    tagger = replace(find_task("ner"), crf=crf, scheme=scheme, labels=TAGS)
    summary = model(encoder, "head", head=HeadConfig(tagger, None, 64))
    plan = plan_for(summary, "ner", labels=TAGS)
    assert (plan.head.task, plan.kept_parts) == (tagger, ("encoder", "head"))
    other = plan_for(summary, "ner", labels=TAGS, crf=not crf)
    assert other.head.task.with_head_of(tagger) is None


@pytest.mark.parametrize(
    ("activation", "target_range", "expected"),
    [
        ("sigmoid", "unit_interval", "sigmoid"),
        ("sigmoid", "any", "identity"),
        ("identity", "binary", "sigmoid"),
        ("identity", "unit_interval", "identity"),
    ],
)
def test_a_cross_encoder_keeps_its_head_and_length_and_has_a_sigmoid_where_the_targets_suit_one(
    activation, target_range, expected
):
    plan = plan_for(cross_encoder(activation), replace(find_task("regress"), mean=0.5, std=0.1), target_range)
    assert (plan.head.activation, plan.head.max_length, plan.kept_parts[-1]) == (expected, 300, "head")
    assert plan.head_reuse.rescales == (expected == "identity")


def test_the_dropout_setting_replaces_every_rate():
    summary = model(replace(BERT_BASE, head_dropout=0.5, embedding_dropout=0.4))
    assert plan_for(summary, dropout=0.3).encoder == replace(BERT_BASE, dropout=0.3, attention_dropout=0.3)


def test_a_sweep_tries_berts_rates_only_on_a_tuned_transformer():
    assert sweep_learning_rates(lmjax.FinetuneConfig(), BERT_BASE) == (5e-5, 3e-5, 2e-5)
    assert sweep_learning_rates(lmjax.FinetuneConfig(freeze=True), BERT_BASE) == (4e-3, 2e-3, 1e-3)
    assert sweep_learning_rates(lmjax.FinetuneConfig(), ElmoConfig()) == (4e-3, 2e-3, 1e-3)


@pytest.mark.parametrize(
    ("model_name", "settings", "message"),
    [
        ("bert", {"max_length": 513}, "exceeds the model's 512 tokens"),
        ("bert", {"as_text": True}, "needs an encoder-decoder"),
        ("bert", {"task": "ner", "pooling": "mean"}, "`pooling` has no meaning for the task ner"),
        ("bert", {"task": "regress", "label_smoothing": 0.1}, "`label_smoothing` has no meaning"),
        ("bert", {"readout.hidden": 8}, "need a `readout.kind`"),
        ("gpt", {"pooling": "cls"}, "in a causal model sees no other"),
        ("t5", {"as_text": True, "freeze": True}, "trains the whole model"),
        ("vectors", {"task": "squad", "readout.kind": "bag"}, "lets no word see another"),
        ("elmo", {"readout.kind": "none", "vector_width": 8}, "join ELMo in a readout"),
    ],
)
def test_a_setting_that_does_not_suit_the_model_or_the_task_is_refused(model_name, settings, message):
    with pytest.raises(UserError, match=message):
        plan_for(MODELS[model_name], **settings)


@pytest.mark.parametrize(
    ("model_name", "rows", "settings", "is_frozen"),
    [
        ("embedder", 63, {}, True),
        ("embedder", 64, {}, False),
        ("embedder", 8, {"freeze": False}, False),
        ("embedder", 8, {"train.epochs": 3}, False),
        ("embedder", 8, {"lora": 4}, False),
        ("embedder", 8, {"unlabelled": "more.txt"}, False),
        ("embedder", 8, {"pooling": "mean"}, False),
        ("bert", 8, {}, False),
    ],
)
def test_very_few_rows_only_probe_an_embedder(model_name, rows, settings, is_frozen):
    config = lmjax.override(lmjax.FinetuneConfig(model="given", task="classify"), settings)
    plan = make_plan(config, MODELS[model_name], DataSummary(CLASSES, num_classified_rows=rows))
    assert (plan.config.freeze, plan.classifier.is_probe, plan.config.layers) == (is_frozen, is_frozen, "top")


def test_a_run_on_pairs_that_the_first_release_began_keeps_its_batches_and_dropout():
    config = lmjax.FinetuneConfig(model="given", task="mrpc")
    plan = make_plan(config, MODELS["embedder"], DataSummary(find_task("mrpc"), resumes_v1_run=True))
    assert (plan.config.train.batch_size, plan.classifier.uses_dropout) == (32, True)
