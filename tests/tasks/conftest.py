import pytest

import lmjax
from tests.support import TOPICS

WORDS = "the and a of what where is in . , ? he she met saw said that left ann sue bob tom new york rome ##s"


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """An untrained BERT of 32 positions, with a vocabulary of whole words."""
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    folder = tmp_path_factory.mktemp("encoder")
    vocabulary = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *WORDS.split(),
        *(w for words in TOPICS.values() for w in words),
    ]
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=32, **shape)
    transformers.BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(vocabulary))
    return folder


@pytest.fixture(scope="session")
def train(encoder, tmp_path_factory):
    """Fine-tunes that encoder, and gives the result."""

    def run(task, data, changes=None, steps=150):
        settings = lmjax.TrainConfig(steps=steps, learning_rate=5e-3)
        workdir = str(tmp_path_factory.mktemp(task))
        config = lmjax.FinetuneConfig(
            model=str(encoder), task=task, data=str(data), train=settings, dtype="float32", dropout=0.0, workdir=workdir
        )
        return lmjax.run(lmjax.override(config, {"cross_validate": False, **(changes or {})}))

    return run
