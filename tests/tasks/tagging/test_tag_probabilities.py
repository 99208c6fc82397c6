from itertools import pairwise, product

import numpy as np
import pytest

import lmjax
from lmjax.tasks.tagging.tag_probabilities import crf_marginals
from tests.support import numbered_tokenizer


@pytest.mark.parametrize("num_words", [1, 2, 4])
def test_the_marginals_sum_the_probabilities_of_all_sequences(num_words):
    rng = np.random.default_rng(num_words)
    emissions = 3 * rng.normal(size=(num_words, 3))
    transitions = rng.normal(size=(4, 4))
    transitions[[0, -1], 2] = -np.inf
    expected = np.zeros_like(emissions)
    for tags in product(range(3), repeat=num_words):
        transition_scores = [transitions[step] for step in pairwise([-1, *tags, -1])]
        expected[range(num_words), tags] += np.exp(emissions[range(num_words), tags].sum() + sum(transition_scores))
    np.testing.assert_allclose(crf_marginals(emissions, transitions), expected / expected.sum(1, keepdims=True))


def test_entities_have_the_scores_of_transformers_pipeline(tmp_path):
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    labels = dict(enumerate(["O", "B-PER", "I-PER"]))
    config = transformers.BertConfig(vocab_size=20, initializer_range=0.5, id2label=labels, **shape)
    transformers.BertForTokenClassification(config).save_pretrained(tmp_path)
    numbered_tokenizer(tmp_path, 20)
    text = " ".join(f"w{word_id}" for word_id in range(5, 20))
    expected = transformers.pipeline("ner", str(tmp_path), aggregation_strategy="first")(text)
    (answer,) = lmjax.load(tmp_path).predict([text])
    assert any(" " in entity["text"] for entity in answer["entities"])
    assert [(entity["text"], entity["score"]) for entity in answer["entities"]] == [
        (entity["word"], pytest.approx(entity["score"], abs=1e-5)) for entity in expected
    ]
