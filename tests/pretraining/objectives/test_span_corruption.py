import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmjax
from lmjax.models.transformer import Transformer
from lmjax.pretraining.objectives.span_corruption import SpanCorruption
from lmjax.pretraining.objectives.transformer_objective import TokenizedCorpus
from lmjax.tokenizers.special_tokens import Template
from tests.support import numbered_tokenizer, stream_of

SEP, WORDS = 3, 1005
DOCUMENTS = st.lists(st.integers(2, 120), min_size=1, max_size=8)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return numbered_tokenizer(tmp_path_factory.mktemp("vocab"), WORDS).with_sentinels().with_template(Template(0, 1, 1))


def batch_of(tokenizer, documents, rows):
    config, stream = lmjax.preset("t5_base"), stream_of(documents)
    corpus = TokenizedCorpus(tokenizer, [stream], [stream], lambda _: 64, rows, 1)
    return SpanCorruption(config.objective, Transformer(config.model, vocab_size=WORDS + 100), corpus, 0, {}).batch(
        0, 0.0
    )


@given(DOCUMENTS)
def test_the_spans_put_back_in_their_sentinels_places_give_the_text(tokenizer, documents):
    batch = batch_of(tokenizer, documents, 4)
    source, written = batch["inputs"], batch["decoder_inputs"]
    for row in np.flatnonzero(written.segments[:, -1] == 0):
        for segment in range(1, source.segments[row].max() + 1):
            here, there = source.segments[row] == segment, written.segments[row] == segment
            text, spans = source.ids[row, here].tolist(), batch["targets"][row, there].tolist()
            assert text.pop() == spans.pop() == SEP and written.ids[row, there].tolist() == [0, *spans]
            assert source.positions[row, here].tolist() == list(range(len(text) + 1))
            marks = [token for token in text if token >= WORDS]
            assert marks == list(range(WORDS + 99, WORDS + 99 - len(marks), -1)) == [x for x in spans if x >= WORDS]
            parts = dict(zip(marks, np.split(spans, [spans.index(mark) for mark in marks])[1:], strict=True))
            whole = [x for token in text for x in (parts[token][1:] if token in parts else [token])]
            assert whole == list(range(whole[0], whole[0] + len(whole)))


def test_fifteen_percent_go_in_spans_of_about_three(tokenizer):
    batch = batch_of(tokenizer, [1000], 2000)
    targets = batch["targets"][batch["weights"] > 0]
    gone, spans = ((targets > SEP) & (targets < WORDS)).sum(), (targets >= WORDS).sum()
    assert gone / (batch["tokens"] - 1).sum() == pytest.approx(0.15, abs=0.005) and 2.3 < gone / spans < 3.3
