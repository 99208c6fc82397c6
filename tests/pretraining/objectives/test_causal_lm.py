import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmjax
from lmjax.models.transformer import Transformer
from lmjax.pretraining.objectives.causal_lm import CausalLM
from lmjax.pretraining.objectives.transformer_objective import TokenizedCorpus
from lmjax.tokenizers.special_tokens import Template
from tests.support import numbered_tokenizer, stream_of

SEP, WORDS = 3, 1005
DOCUMENTS = st.lists(st.integers(2, 120), min_size=1, max_size=8)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return numbered_tokenizer(tmp_path_factory.mktemp("vocab"), WORDS).with_sentinels().with_template(Template(0, 1, 1))


def batch_of(tokenizer, documents, rows):
    config, stream = lmjax.preset("gpt_tiny"), stream_of(documents)
    corpus = TokenizedCorpus(tokenizer, [stream], [stream], lambda _: 64, rows, 1)
    return CausalLM(config.objective, Transformer(config.model, vocab_size=WORDS + 100), corpus, 0, {}).batch(0, 0.0)


@given(DOCUMENTS)
def test_each_target_is_the_next_token_or_the_true_end_of_a_document(tokenizer, documents):
    batch = batch_of(tokenizer, documents, 16)
    read, targets = (x[batch["weights"] > 0] for x in (batch["inputs"].ids, batch["targets"]))
    np.testing.assert_array_equal(targets, np.where(np.isin(read, 4 + np.cumsum(documents)), SEP, read + 1))
    assert (targets == SEP).any()
