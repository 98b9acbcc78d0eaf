"""Products of a few rows with a large matrix, which are most of any loop's work on a CPU.

XLA's CPU backend copies the right-hand matrix of each product into a layout of its own. With few
rows, that copy takes longer than the arithmetic. So the kernel is made the left-hand matrix, which
is read in place, and for that it must have been transposed beforehand: once before each loop in
training, and once for all in replying.
"""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from jaxtyping import Array, Float, PyTree

from dialogue_jax.layers import long_sums
from dialogue_jax.layers.loops import reusing

_FEW_ROWS = 64
_VECTOR = 16  # rows that a CPU multiplies at once


class Transposed(struct.PyTreeNode, nn.meta.AxisMetadata):
    """A kernel that is stored transposed. Flax hands a layer the kernel itself."""

    matrix: Float[Array, "outputs inputs"]

    def unbox(self) -> Float[Array, "inputs outputs"]:
        return self.matrix.T

    def replace_boxed(self, kernel: Any) -> Self:
        return type(self)(kernel.T)

    def add_axis(self, index: int, params: dict[Any, Any]) -> Self:
        return self

    def remove_axis(self, index: int, params: dict[Any, Any]) -> Self:
        return self


def with_transposed_kernels(weights: PyTree) -> PyTree:
    """On a CPU, stores each 2-D kernel as `Transposed`, which `nn.unbox` undoes."""

    def stored(path: tuple, x: Array) -> Array | Transposed:
        return Transposed(x.T) if path[-1].key == "kernel" and x.ndim == 2 else x

    is_cpu = jax.default_backend() == "cpu"
    return jax.jit(partial(jax.tree.map_with_path, stored))(weights) if is_cpu else weights


def times_kernel(
    layer: nn.Module, x: Float[Array, "rows inputs"], kernel: Float[Array, "inputs outputs"]
) -> Float[Array, "rows outputs"]:
    """The product `x @ kernel`, where `kernel` is the layer's parameter of that name."""
    if isinstance(layer.get_variable("params", "kernel"), Transposed):
        return times_transposed(x, kernel.T)
    if len(x) <= _FEW_ROWS and is_float32_on_cpu(kernel):
        return reusing(_product, kernel, x, _BothWays.of, broadcasts=True)
    return reusing(_product, kernel, x, broadcasts=True)


def is_float32_on_cpu(x: Array) -> bool:
    """Whether products with `x` go to the routines of XLA that these tricks were made for."""
    return x.dtype == jnp.float32 and jax.default_backend() == "cpu"


def times_transposed(
    x: Float[Array, "rows inputs"], matrix: Float[Array, "outputs inputs"]
) -> Float[Array, "rows outputs"]:
    """The product `x @ matrix.T`."""
    rows = len(x)
    if not is_float32_on_cpu(matrix):
        return jnp.einsum("ri,oi->ro", x, matrix)
    if rows > _FEW_ROWS:
        return long_sums.product(x, matrix.T)
    # One row alone would get a slow loop, and so would the rows beyond the last whole vector.
    filler = -rows % _VECTOR if rows > _VECTOR else int(rows == 1)
    return long_sums.kernel_first(jnp.pad(x, ((0, filler), (0, 0))), matrix.T)[:rows]


class _BothWays(NamedTuple):
    """A kernel for the forward pass of a loop, and for the backward pass."""

    transposed: Float[Array, "outputs inputs"]
    kernel: Float[Array, "inputs outputs"]

    @classmethod
    def of(cls, kernel: Array) -> Self:
        return cls(jax.lax.optimization_barrier(kernel.mT), kernel)


def _product(
    kernel: Array | _BothWays, x: Float[Array, "*rows inputs"]
) -> Float[Array, "*rows outputs"]:
    if isinstance(kernel, _BothWays):
        return _from_the_left(kernel, x)
    if not is_float32_on_cpu(kernel):
        return x @ kernel
    y = long_sums.product(x.reshape(-1, len(kernel)), kernel)
    return y.reshape(*x.shape[:-1], kernel.shape[1])


@jax.custom_vjp
def _from_the_left(kernels: _BothWays, x: Array) -> Array:
    return times_transposed(x, kernels.transposed)


# The kernel gets no gradient here, since `reusing` works that out after the loop.
_from_the_left.defvjp(
    lambda kernels, x: (_from_the_left(kernels, x), kernels.kernel),
    lambda kernel, gradient: (None, times_transposed(gradient, kernel)),
)
