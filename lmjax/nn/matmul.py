"""Matrix products whose operands are fp32 or bf16 and whose sums are fp32, in the backward pass too."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Float

from lmjax.common.arrays import AnyArray, Array
from lmjax.nn.execution import target

_BLOCK, _RUN, _LARGE = 16, 1024, 3 << 20


def matmul(
    left: Float[AnyArray, "*batch m k"],
    right: Float[AnyArray, "*batch _ _"],
    dtype: DTypeLike,
    flipped: bool = False,
    bias: Float[Array, " n"] | None = None,
    narrow: bool = False,
) -> Float[Array, "*batch m n"]:
    """`left @ right + bias`, with the operands cast to `dtype`. With `flipped`, `right` is `[n, k]`.

    `narrow` allows a result in `dtype` too. Only accelerators gain by that, where moving it costs more than making it.
    """
    if narrow and is_narrow(dtype):
        result = dot(jnp.asarray(left, dtype), jnp.asarray(right, dtype), flipped, result=dtype)
        return result if bias is None else _add_bias(result, bias)
    operands = jnp.asarray(left, jnp.float32), jnp.asarray(right, jnp.float32)
    # A backward pass of our own rules out `jax.jvp`, so a module that a user applies, with no mesh, has none in fp32.
    blocks = target().mesh is not None and left.ndim == 2 and _needs_blocks(right.size, dtype)
    if jnp.dtype(dtype) == jnp.float32 and not blocks:
        return dot(*operands, flipped, bias)
    return _product(dtype, flipped, *operands, bias)


def is_narrow(dtype: DTypeLike) -> bool:
    return jnp.dtype(dtype) == jnp.bfloat16 and target().platform != "cpu"


def activation_dtype(dtype: DTypeLike) -> DTypeLike:
    """Gives the type in which a transformer's activations pass between kernels, given that of its matrix products.

    An accelerator spends much of a step moving them, so there they are bf16 if the products are. A CPU gains nothing.
    """
    return dtype if is_narrow(dtype) else jnp.float32


@jax.custom_jvp
def _add_bias(x: Array, bias: Array) -> Array:
    """Adds in the type of `x`, so that cuBLAS does it as it writes the product."""
    return x + bias.astype(x.dtype)


@_add_bias.defjvp
def _add_bias_jvp(arguments: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """The tangents are added in fp32, so that the bias's gradient is summed over the tokens in fp32."""
    x_tangent, bias_tangent = tangents
    return _add_bias(*arguments), (x_tangent + bias_tangent).astype(x_tangent.dtype)


def _needs_blocks(size: int, dtype: DTypeLike) -> bool:
    """Whether `_over_rows` is the faster way to a kernel's gradient. In fp32 only a large one gains, by up to twice."""
    return target().platform == "cpu" and (jnp.dtype(dtype) != jnp.float32 or size > _LARGE)


def dot(
    left: Array, right: Array, flipped: bool = False, bias: Array | None = None, result: DTypeLike = jnp.float32
) -> Array:
    """The bare product, for a function with a backward pass of its own."""
    precision = "highest" if left.dtype == jnp.float32 else None  # accelerators round fp32 operands otherwise
    batch = tuple(range(left.ndim - 2))
    axes = (((left.ndim - 1,), (right.ndim - (1 if flipped else 2),)), (batch, batch))
    sums = jax.lax.dot_general(left, right, axes, precision, preferred_element_type=result)
    return sums if bias is None else sums + bias


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _product(dtype: DTypeLike, flipped: bool, left: Array, right: Array, bias: Array | None) -> Array:
    """JAX's own rule multiplies by the fp32 gradient, which leaves two thirds of bf16 training's products in fp32."""
    return _forward(dtype, flipped, left, right, bias)[0]


def _forward(dtype: DTypeLike, flipped: bool, left: Array, right: Array, bias: Array | None) -> tuple[Array, tuple]:
    left, right = left.astype(dtype), right.astype(dtype)
    return dot(left, right, flipped, bias), (left, right, bias)


def _backward(dtype: DTypeLike, flipped: bool, saved: tuple, gradient: Array) -> tuple[Array, Array, Array | None]:
    (left, right, bias), rounded = saved, gradient.astype(dtype)
    to_left = dot(rounded, right, not flipped)
    if target().platform != "cpu" or left.ndim > 2:
        first, second = (rounded, left) if flipped else (left, rounded)
        totals = None if bias is None else gradient.reshape(-1, len(bias)).sum(0)
        return to_left, dot(transposed(first), second), totals
    if bias is not None and left.shape[1] < len(bias):
        # A column of ones gives the bias's gradient too, so the wide result's is never written in fp32.
        both = _over_rows(jnp.pad(left, ((0, 0), (0, 1)), constant_values=1), rounded)
        to_right, totals = both[:-1], both[-1]
    else:  # a product with ones is several times faster than a sum
        to_right, totals = _over_rows(left, rounded), None if bias is None else jnp.ones(len(gradient)) @ gradient
    # Without the barrier XLA moves the transposition into the product, in a form that its CPU runtime refuses.
    return to_left, jax.lax.optimization_barrier(to_right).T if flipped else to_right, totals


def kernel_gradient(x: Float[Array, "*batch m"], y: Float[Array, "*batch n"], dtype: DTypeLike) -> Float[Array, "m n"]:
    """That of `kernel` in `x @ kernel`, given the result's gradient `y`."""
    x, y = (part.reshape(-1, part.shape[-1]).astype(dtype) for part in (x, y))
    return _over_rows(x, y) if _needs_blocks(x.shape[1] * y.shape[1], dtype) else dot(x.T, y)


def _over_rows(x: Float[Array, "row m"], y: Float[Array, "row n"]) -> Float[Array, "m n"]:
    """`x.T @ y` on a CPU, whose kernel is a quarter slower on thousands of rows at once."""
    if len(x) % _RUN or len(x) == _RUN or x.shape[1] * y.shape[1] > _LARGE:
        return dot(transposed(x), y)
    return reduce(jnp.add, dot(transposed(x.reshape(-1, _RUN, x.shape[1])), y.reshape(-1, _RUN, y.shape[1])))


def transposed(x: Array) -> Array:
    """On a CPU, XLA folds a plain transpose into the product and then has no fast kernel for it. Blocks stop that.

    A wide array moves several times faster in blocks of columns than in blocks of rows.
    """
    *batch, rows, columns = x.shape
    if target().platform == "cpu" and columns > _BLOCK and not columns % _BLOCK:
        blocks = x.reshape(*batch, rows, -1, _BLOCK).swapaxes(-3, -2).astype(jnp.float32).mT.astype(x.dtype)
    elif target().platform == "cpu" and not rows % _BLOCK:
        blocks = x.reshape(*batch, -1, _BLOCK, columns).astype(jnp.float32).mT.astype(x.dtype).swapaxes(-3, -2)
    else:
        return x.mT
    return blocks.reshape(*batch, columns, rows)


_product.defvjp(_forward, _backward)
