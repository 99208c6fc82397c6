"""Tiny models for the tests of search, and the vectors that they should give, computed by hand."""

from dataclasses import replace

import numpy as np

import lmjax
from lmjax.inference.make_predictor import make_predictor
from lmjax.inference.saved_model import ModelDescription
from lmjax.models.embedder_config import EmbedderConfig
from lmjax.tasks.base.head_config import HeadConfig
from lmjax.tasks.regress import Regress
from lmjax.tokenizers.word_tokenizer import FIRST_WORD_ID, WordTokenizer
from tests.support import numbered_tokenizer

WORDS = [f"w{number}" for number in range(5, 45)]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 8)).astype(np.float32)


def word_model(table=TABLE, words=WORDS, dtype="float32", **embedding):
    """An embedder whose vector is the mean of a text's rows of the table. It reads 10 words."""
    tokenizer = WordTokenizer(words, lowercase=True)
    config = lmjax.VectorsConfig(width=table.shape[1])
    description = ModelDescription(config, tokenizer.vocab_size, None, EmbedderConfig(**{"max_length": 12} | embedding))
    tokens = np.concatenate([np.zeros((FIRST_WORD_ID, table.shape[1]), np.float32), table])
    return lmjax.Model(description, tokenizer, {"encoder": {"tokens": tokens}}, dtype)


def mean_vector(text):
    return TABLE[[WORDS.index(word) for word in text.split()]].mean(axis=0, dtype=np.float64)


def random_texts(count, seed=0, length=6):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, length)) for _ in range(count)]


def transformer(folder, task=None):
    """A random transformer over `WORDS`, with a head for the task if one is given."""
    config = lmjax.TransformerConfig(layers=1, width=16, heads=2, feed_forward=16, max_length=32)
    model = lmjax.new_model(config, numbered_tokenizer(folder, 45))
    if task is None:
        return model
    head = HeadConfig(task, "mean", max_length=32)
    weights = make_predictor(head, model.module, model.tokenizer).parameter_spec.initialize(0, {})
    return lmjax.Model(replace(model.description, head=head), model.tokenizer, weights, "float32")


def cross_encoder(folder):
    return transformer(folder, Regress("regress", any_texts=True))


def spy_on_embedding(model, monkeypatch, fail_after=None):
    """Returns the list to which the model adds each text that it embeds as a document."""
    embedded = []
    embed = model.embed

    def spy(texts, prompt_name, dimensions):
        if prompt_name != "query":
            if fail_after is not None and len(embedded) >= fail_after:
                raise KeyboardInterrupt
            embedded.extend(texts)
        return embed(texts, prompt_name=prompt_name, dimensions=dimensions)

    monkeypatch.setattr(model, "embed", spy)
    return embedded
