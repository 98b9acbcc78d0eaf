"""Matrix products whose sums are long, arranged to suit a CPU's cache.

XLA's CPU backend reads the whole left-hand matrix anew for every few columns of the right-hand one,
and the longer the sums, the fewer the columns. A large left-hand matrix then comes from main memory
again and again, at up to half the speed. So the smaller matrix goes on the left, and the sum over
tokens that makes a kernel's gradient is taken in blocks.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_LONG_SUM = 1024  # terms
_barrier = jax.lax.optimization_barrier  # or XLA would put a product back in its plain form


@jax.custom_jvp
def product(
    x: Float[Array, "rows inputs"], kernel: Float[Array, "inputs outputs"]
) -> Float[Array, "rows outputs"]:
    """The product `x @ kernel`."""
    return kernel_first(x, kernel) if _is_long(len(x), *kernel.shape) else x @ kernel


def kernel_first(
    x: Float[Array, "rows inputs"], kernel: Float[Array, "inputs outputs"]
) -> Float[Array, "rows outputs"]:
    """The product `x @ kernel`, with the kernel as the left-hand matrix."""
    return _barrier(jnp.einsum("io,ri->or", kernel, x)).T


def _is_long(rows: int, terms: int, columns: int) -> bool:
    """Whether a product has long sums, and the larger of its matrices on the left."""
    return terms >= _LONG_SUM and rows > columns


@product.defjvp
def _tangent(inputs: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """The product rule, with each term in the form that transposes to a fast gradient."""
    (x, kernel), (dx, dkernel) = inputs, tangents
    if _is_long(len(x), *kernel.T.shape):
        by_x = jnp.einsum("ir,io->ro", _barrier(dx.T), kernel)
    else:
        by_x = dx @ kernel
    # Blocks are equal, so there are fewer of them where the rows cannot be halved often enough.
    blocks = math.gcd(len(x), 2 ** (len(x) // _LONG_SUM).bit_length())
    for_each_block = _barrier(jnp.broadcast_to(dkernel, (blocks, *kernel.shape)))
    by_kernel = x.reshape(blocks, -1, len(kernel)) @ for_each_block
    return product(x, kernel), by_x + by_kernel.reshape(by_x.shape)
