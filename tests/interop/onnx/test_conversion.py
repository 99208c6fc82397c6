"""Single functions as graphs, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmjax.interop.onnx.conversion import GraphInput, Program, convert
from lmjax.interop.onnx.quantization import quantize_matrix
from lmjax.interop.onnx.weights_file import WEIGHTS_FILE, WeightsFile
from lmjax.nn.layers import Dense, Norm, gelu
from tests.interop.onnx.graphs import run

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 5, 4)).astype(np.float32)
COLUMNS = RNG.integers(0, 5, (3, 2))
HASH_FACTORS = np.full(4, 0xF1234567, np.uint32)


def converted(folder, function, weights=None, int8=False, portable=True, width=4):
    """Writes `function(weights, x, columns)` as a graph, and returns its path."""
    inputs = {"x": GraphInput(np.float32, ("row", "token", width)), "columns": GraphInput(np.int64, ("row", "slot"))}
    program = Program(lambda weights, arrays: {"y": function(weights, **arrays)}, inputs)
    with (folder / WEIGHTS_FILE).open("wb") as file:
        model = convert(program, weights or {}, WeightsFile(file), int8, portable)
    (folder / "graph.onnx").write_bytes(model.SerializeToString())
    return folder / "graph.onnx"


FUNCTIONS = {
    "take_along_axis": lambda xp, x, columns: xp.take_along_axis(x, columns[..., None], axis=1),
    "index_of_inner_axis": lambda xp, x, columns: x[:, columns],
    "slices": lambda xp, x, columns: x[:, ::-1][:, 1:, 1:] + x[:, -1, 1:][:, None],
    "einsum": lambda xp, x, columns: xp.einsum("rtw,suw->urts", x, x),
    "select": lambda xp, x, columns: xp.select([x > 1, x < 0], [x, x**3], 7.0),
    "size_as_value": lambda xp, x, columns: x.mean((0, 1)) + xp.arange(2 * x.shape[1] - 1).sum(),
    "hash": lambda xp, x, columns: ((x > 0).astype(np.uint32) * HASH_FACTORS).sum(-1, np.uint32).astype(np.int32),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_what_numpy_does(tmp_path, name):
    path = converted(tmp_path, lambda weights, x, columns: FUNCTIONS[name](jnp, x, columns))
    found = run(path, x=X, columns=COLUMNS)["y"]
    np.testing.assert_allclose(found, FUNCTIONS[name](np, X, COLUMNS), atol=1e-5, rtol=1e-6)


def test_a_step_without_a_rule_is_named(tmp_path):
    with pytest.raises(NotImplementedError, match="sort"):
        converted(tmp_path, lambda weights, x, columns: jnp.sort(x))
    with pytest.raises(NotImplementedError, match="fixed batch size or length"):
        converted(tmp_path, lambda weights, x, columns: x if x.shape[1] > 9 else -x)


def test_marked_functions_are_traced_as_written_outside_an_export():
    params = {"params": {"scale": np.ones(4), "bias": np.zeros(4)}}
    jaxpr = str(jax.make_jaxpr(lambda x: gelu(Norm(1e-5).apply(params, x)))(X))
    assert "erf" in jaxpr and "rsqrt" in jaxpr and "lmjax_operator" not in jaxpr


@pytest.mark.parametrize("portable", [True, False])
def test_a_quantized_layer_is_close_and_no_token_affects_another(tmp_path, portable):
    rng = np.random.default_rng(0)
    kernel = (rng.normal(size=(128, 64)) * np.logspace(-3, 3, 64)).astype(np.float32)
    weights = {"encoder": {"kernel": kernel, "bias": kernel[0]}}
    x = (rng.normal(size=(1, 6, 128)) * [[0], [1e-4], [1], [1], [1], [1e4]]).astype(np.float32)

    def layer(weights, x, columns):
        return Dense(64).apply({"params": weights["encoder"]}, x)

    path = converted(tmp_path, layer, weights, int8=True, portable=portable, width=128)
    assert (tmp_path / WEIGHTS_FILE).stat().st_size == kernel.size
    found = run(path, x=x)["y"]
    typical_product = np.linalg.norm(x, axis=-1, keepdims=True) * kernel.std(0)
    assert (abs(found - (x @ kernel + kernel[0])) <= 0.05 * typical_product).all()
    np.testing.assert_array_equal(run(path, x=x[:, 2:3])["y"], found[:, 2:3])


@given(st.integers(0, 1000), st.integers(1, 9), st.floats(-3, 3))
def test_two_neighbouring_weights_never_overflow_16_bits(seed, num_inputs, mean):
    kernel = np.random.default_rng(seed).normal(mean, 1, (num_inputs, 5)).astype(np.float32)
    kernel[:, 0] = 0
    integers, scales = quantize_matrix(kernel)
    assert (abs(integers * scales - kernel) <= 0.501 * scales).all()
    pairs = np.pad(integers.astype(int), [(0, num_inputs % 2), (0, 0)]).reshape(-1, 2, 5)
    assert 255 * pairs.clip(min=0).sum(1).max() <= np.iinfo(np.int16).max
    assert 255 * pairs.clip(max=0).sum(1).min() >= np.iinfo(np.int16).min
