import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree

from lmjax.common.arrays import Inputs
from lmjax.models.transformer import Transformer
from lmjax.models.transformer_config import TransformerConfig
from lmjax.nn.execution import ExecutionConfig
from lmjax.nn.matmul import matmul
from lmjax.nn.matmul_gradients import dot, kernel_gradient, transpose
from lmjax.training.mesh import make_mesh

TRAINING = ExecutionConfig(make_mesh())
SIZES = st.sampled_from([1, 2, 7, 16, 48, 128])


@given(st.sampled_from([(), (1,), (2, 3)]), SIZES, SIZES, SIZES, st.booleans())
def test_bfloat16_products_and_gradients_are_exact_on_small_whole_numbers(batch, m, k, n, transposed):
    random = np.random.default_rng(0)
    shapes = ((*batch, m, k), (*batch, k, n), (n,), (*batch, m, n))
    left, right, bias, gradient = (random.integers(-9, 9, shape).astype(np.float32) for shape in shapes)

    def turn(x):
        return x.swapaxes(-1, -2) if transposed else x

    @jax.jit
    def both_ways(*operands):
        result, backward = jax.vjp(
            lambda x, y, b: matmul(x, y, jnp.bfloat16, TRAINING, transpose_rhs=transposed, bias=b), *operands[:3]
        )
        return result, *backward(operands[3])

    expected = (
        left @ right + bias,
        gradient @ right.swapaxes(-1, -2),
        turn(left.swapaxes(-1, -2) @ gradient),
        gradient.reshape(-1, n).sum(0),
    )
    for found, wanted in zip(both_ways(left, turn(right), bias, gradient), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(("rows", "length", "heads"), [(1, 32, 1), (2, 16, 2)])
def test_a_transformers_bfloat16_gradient_points_as_its_float32_one_does(rows, length, heads):
    config = TransformerConfig(layers=1, width=32, heads=heads, feed_forward=64, init_std=0.2)
    ids = np.random.default_rng(0).integers(0, 48, (rows, length))
    inputs = Inputs(ids, np.ones_like(ids), np.indices(ids.shape)[1], np.zeros_like(ids))
    params = jax.jit(Transformer(config, vocab_size=48).init)(jax.random.key(0), inputs)

    def gradient(dtype):
        def loss(free):
            return jnp.sin(Transformer(config, dtype, 48, execution=TRAINING).apply({"params": free}, inputs)[-1]).sum()

        return ravel_pytree(jax.jit(jax.grad(loss))(params["params"]))[0]

    exact, rounded = gradient(jnp.float32), gradient(jnp.bfloat16)
    assert 0 < np.linalg.norm(exact - rounded) < 0.03 * np.linalg.norm(exact)


@pytest.mark.parametrize(("width", "transposed"), [(3, False), (9, False), (9, True)])
def test_a_kernels_gradient_over_thousands_of_rows_is_numpys(width, transposed):
    random = np.random.default_rng(0)
    x, gradient = (random.integers(-3, 4, (2048, size)).astype(np.float32) for size in (5, width))
    kernel, bias = np.ones((width, 5) if transposed else (5, width), np.float32), np.zeros(width, np.float32)
    found = jax.jit(
        jax.grad(
            lambda w, b: (matmul(x, w, jnp.bfloat16, TRAINING, transpose_rhs=transposed, bias=b) * gradient).sum(),
            (0, 1),
        )
    )(kernel, bias)
    np.testing.assert_array_equal(found[0], gradient.T @ x if transposed else x.T @ gradient)
    np.testing.assert_array_equal(found[1], gradient.sum(0))


@pytest.mark.parametrize(("rows", "transposed"), [(32, False), (32, True), (7, True)])
def test_a_large_float32_kernels_gradients_are_numpys(rows, transposed):
    random = np.random.default_rng(0)
    shapes = ((rows, 512), (512, 8192), (8192,), (rows, 8192))
    x, kernel, bias, gradient = (random.standard_normal(shape, np.float32) for shape in shapes)

    @jax.jit
    def gradients(x, kernel, bias, gradient):
        _, backward = jax.vjp(
            lambda x, w, b: matmul(
                x, w.T if transposed else w, jnp.float32, TRAINING, transpose_rhs=transposed, bias=b
            ),
            x,
            kernel,
            bias,
        )
        return *backward(gradient), kernel_gradient(x, gradient, jnp.float32, "cpu")

    wide = gradient.astype(np.float64)
    expected = wide @ kernel.T, x.T @ wide, wide.sum(0), x.T @ wide
    results = gradients(x, kernel, bias, gradient)
    for found, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5 * abs(wanted).max())


def test_a_large_float32_product_has_a_forward_derivative_outside_a_run():
    random = np.random.default_rng(0)
    x, change, kernel = (random.standard_normal(shape, np.float32) for shape in ((4, 512), (4, 512), (512, 8192)))
    _, found = jax.jvp(lambda x: matmul(x, kernel, jnp.float32), (x,), (change,))
    np.testing.assert_allclose(found, change.astype(np.float64) @ kernel, atol=1e-3)


@pytest.mark.parametrize("shape", [(7, 48), (32, 48), (32, 16), (32, 33), (7, 5), (3, 7, 32), (3, 16, 5)])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_transpose_in_blocks_is_numpys_and_can_be_multiplied(shape, dtype):
    random = np.random.default_rng(0)
    x, y = (random.integers(-9, 9, size).astype(np.float32) for size in (shape, (*shape[:-1], 24)))
    found = jax.jit(lambda x, y: dot(transpose(x, "cpu"), y))(x.astype(dtype), y.astype(dtype))
    np.testing.assert_array_equal(found, x.swapaxes(-1, -2) @ y)
