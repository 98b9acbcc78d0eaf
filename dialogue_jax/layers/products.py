"""Products of a few rows with a large matrix, which are most of a decoding step on a CPU.

XLA's CPU backend copies the right-hand matrix of each product into a layout of its own. With few
rows, that copy takes longer than the arithmetic. So for replying, each kernel is stored transposed
and made the left-hand matrix, which is read in place.
"""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import struct
from jaxtyping import Array, Float, PyTree

_FEW_ROWS = 32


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


def has_transposed_kernel(layer: nn.Module) -> bool:
    return isinstance(layer.get_variable("params", "kernel"), Transposed)


def times_transposed(
    x: Float[Array, "rows inputs"], matrix: Float[Array, "outputs inputs"]
) -> Float[Array, "rows outputs"]:
    """The product `x @ matrix.T`."""
    rows = len(x)
    if rows > _FEW_ROWS or jax.default_backend() != "cpu":
        return jnp.einsum("ri,oi->ro", x, matrix)
    # One row alone would get a slow loop, and without the barrier XLA would swap the two back.
    x = jnp.pad(x, ((0, int(rows == 1)), (0, 0)))
    return jax.lax.optimization_barrier(jnp.einsum("oi,ri->or", matrix, x)).T[:rows]
