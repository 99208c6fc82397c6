"""What a fine-tuning run takes over from a fine-tuned model. Nothing here trains."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import lmjax
from lmjax.inference.make_predictor import make_predictor
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.transformer_config import TransformerConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.classify import Classify
from lmjax.tasks.multilabel import MultiLabel
from lmjax.tasks.tagging.tag import Tag
from tests.finetuning.support import initial_model
from tests.support import numbered_tokenizer

CONFIG = TransformerConfig(layers=1, width=8, heads=2, feed_forward=8, max_length=16)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return numbered_tokenizer(tmp_path_factory.mktemp("tokenizer"), 20)


def trained(task, tokenizer, config=CONFIG):
    head = HeadConfig(task, "mean" if task.uses_pooled_output else None, 16)
    description = ModelDescription(config, 20, head)
    shapes = make_predictor(head, description.build_encoder("float32"), tokenizer).parameter_spec.shapes
    rng = np.random.default_rng(0)
    weights = jax.tree.map(lambda like: rng.normal(size=like.shape).astype(np.float32), shapes)
    return lmjax.Model(description, tokenizer, weights, "float32")


@pytest.mark.parametrize("kind", [Classify, MultiLabel])
@pytest.mark.parametrize("labels", [("c", "a"), ("new", "c", "b", "a"), ("b", "new")])
def test_a_head_keeps_the_rows_of_the_labels_that_it_knows(tokenizer, kind, labels):
    model = trained(kind("classify", labels=("a", "b", "c")), tokenizer)
    start = initial_model(model, kind("classify", labels=labels))
    assert (start.description.head.task.labels, start.description.head.pooling) == (labels, "mean")
    old, new = model.weights["head"]["segment"], start.weights["head"]["segment"]
    assert new["kernel"].shape == (8, len(labels))
    for place, label in enumerate(labels):
        if label == "new":
            assert 0 < np.abs(new["kernel"][:, place]).max() < 0.1 and new["bias"][place] == 0
        else:
            np.testing.assert_array_equal(new["kernel"][:, place], np.asarray(old["kernel"])[:, "abc".index(label)])
            assert new["bias"][place] == np.asarray(old["bias"])["abc".index(label)]


def test_labels_are_matched_across_spellings_and_other_labels_get_a_new_head(tokenizer):
    model = trained(Classify("classify", labels=("Spam", "Not-Spam")), tokenizer)
    start = initial_model(model, Classify("classify", labels=("not_spam", "spam", "unsure")))
    np.testing.assert_array_equal(
        start.weights["head"]["segment"]["bias"][1::-1], model.weights["head"]["segment"]["bias"]
    )
    assert "head" not in initial_model(model, Classify("classify", labels=("x", "y"))).weights


def test_a_tagger_keeps_the_rows_and_the_transitions_of_the_tags_that_it_knows(tokenizer):
    model = trained(Tag("ner", labels=("O", "B-LOC", "I-LOC", "B-PER", "I-PER"), crf=True), tokenizer)
    start = initial_model(model, Tag("ner", labels=("O", "B-ORG", "I-ORG", "B-LOC", "I-LOC"), crf=True))
    old, new = jax.device_get(model.weights["head"]), start.weights["head"]
    np.testing.assert_array_equal(new["token"]["kernel"][:, [0, 3, 4]], old["token"]["kernel"][:, :3])
    places = {0: 0, 3: 1, 4: 2, 5: 5}  # the last is the sentence's boundary
    for source in range(6):
        for target in range(6):
            is_known = source in places and target in places
            expected = old["transitions"][places[source], places[target]] if is_known else 0
            assert new["transitions"][source, target] == expected


def test_an_imported_taggers_tags_are_matched_in_the_standard_spelling(tokenizer):
    model = trained(Tag("tag", labels=("O", "B_LOC", "I_LOC", "B_PER", "I_PER"), constrained=False), tokenizer)
    start = initial_model(model, Tag("ner", labels=("O", "B-PER", "I-PER")))
    expected = np.asarray(model.weights["head"]["token"]["bias"])[[0, 3, 4]]
    np.testing.assert_array_equal(start.weights["head"]["token"]["bias"], expected)


@pytest.mark.parametrize(("dropout", "head_dropout", "expected"), [(0.0, 0.5, 0.5), (0.2, None, 0.2), (0.2, 0.0, 0.0)])
def test_the_head_has_its_own_dropout_rate(tokenizer, monkeypatch, dropout, head_dropout, expected):
    rates = []
    config = replace(CONFIG, dropout=dropout, head_dropout=head_dropout)
    model = trained(Classify("classify", labels=("a", "b")), tokenizer, config)
    module = make_predictor(model.description.head, model.module, tokenizer).module
    monkeypatch.setattr("lmjax.models.task_model.dropout", lambda x, rate, *_: rates.append(rate) or x)
    keys = np.zeros(1, np.uint32)
    jax.eval_shape(lambda weights: module.apply({"params": weights}, lmjax.Inputs.blank(), 1, {}, keys), model.weights)
    assert rates == [expected]
