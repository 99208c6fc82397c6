from dataclasses import replace

import pytest

import lmjax
from lmjax.models.embedder_config import EmbedderConfig
from tests.support import tiny_finetuning


@pytest.fixture(scope="session")
def saved_embedder(pretrained, tmp_path_factory):
    """The folder of a tiny sentence embedder."""
    model = lmjax.load(pretrained)
    description = replace(model.description, embedding=EmbedderConfig(normalize=True))
    folder = tmp_path_factory.mktemp("embedder") / "model"
    lmjax.Model(description, model.tokenizer, model.weights, "float32").save(folder)
    return folder


@pytest.fixture(scope="session")
def saved_cross_encoder(pretrained, table, tmp_path_factory):
    """The folder of a tiny model that gives one number for a pair of texts."""
    changes = {"task": "regress", "text_pair": "other", "label": "price", "train.steps": 2}
    return lmjax.run(tiny_finetuning(pretrained, table, tmp_path_factory.mktemp("cross_encoder"), changes))["model"]
