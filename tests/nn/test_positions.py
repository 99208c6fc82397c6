import math

import numpy as np

from lmjax.nn.positions import sinusoids


def test_sinusoids_follow_the_papers_formula():
    expected = [(math.sin, math.cos)[column % 2](37 / 10000 ** (column // 2 * 2 / 8)) for column in range(8)]
    np.testing.assert_allclose(sinusoids(np.array(37), 8, 64), expected, atol=1e-6)
