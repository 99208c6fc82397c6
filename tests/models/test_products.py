import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lmjax.models.products import product

SIZES = st.sampled_from([1, 2, 7, 16, 48, 128])


@given(st.sampled_from([(), (1,), (2, 3)]), SIZES, SIZES, SIZES, st.booleans())
def test_bfloat16_products_and_gradients_are_exact_on_small_whole_numbers(batch, m, k, n, flipped):
    random = np.random.default_rng(0)
    shapes = ((*batch, m, k), (*batch, k, n), (n,), (*batch, m, n))
    left, right, bias, gradient = (random.integers(-9, 9, shape).astype(np.float32) for shape in shapes)

    def turn(x):
        return x.swapaxes(-1, -2) if flipped else x

    @jax.jit
    def both_ways(*operands):
        result, backward = jax.vjp(lambda x, y, b: product(x, y, jnp.bfloat16, flipped, b), *operands[:3])
        return result, *backward(operands[3])

    expected = (
        left @ right + bias,
        gradient @ right.swapaxes(-1, -2),
        turn(left.swapaxes(-1, -2) @ gradient),
        gradient.reshape(-1, n).sum(0),
    )
    for found, wanted in zip(both_ways(left, turn(right), bias, gradient), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
