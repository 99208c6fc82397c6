from collections import Counter

import numpy as np

from lmjax.data.batching.mixture import Mixture
from lmjax.data.batching.pretraining_rows import RowSampler
from tests.data.batching.test_pretraining_rows import SPECIALS
from tests.support import stream_of


def test_a_temperature_sets_each_corpus_share_and_each_keeps_its_epochs():
    sources = [RowSampler(stream_of([size], first), SPECIALS, 12, 0) for size, first in ((9000, 5), (1000, 10_000))]
    mixture = Mixture(sources, 2.0)
    ids = mixture.rows(np.arange(400)).inputs.ids
    assert Counter(ids[ids >= 10_000].tolist()) == dict.fromkeys(range(10_000, 11_000), 1)  # a quarter, as 3 : 1
    np.testing.assert_array_equal(mixture.rows(np.arange(200, 207)).inputs.ids, ids[200:207])
