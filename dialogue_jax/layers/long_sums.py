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


@jax.custom_vjp
def product(
    x: Float[Array, "rows inputs"], kernel: Float[Array, "inputs outputs"]
) -> Float[Array, "rows outputs"]:
    """The product `x @ kernel`."""
    is_long = len(kernel) >= _LONG_SUM and x.size > kernel.size
    return kernel_first(x, kernel) if is_long else x @ kernel


def kernel_first(
    x: Float[Array, "rows inputs"], kernel: Float[Array, "inputs outputs"]
) -> Float[Array, "rows outputs"]:
    """The product `x @ kernel`, with the kernel as the left-hand matrix."""
    # Without the barrier, XLA would swap the two matrices back.
    return jax.lax.optimization_barrier(jnp.einsum("io,ri->or", kernel, x)).T


def _backward(inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    blocks = math.gcd(len(x), 2 ** (len(x) // _LONG_SUM).bit_length())
    in_blocks = (part.reshape(blocks, -1, part.shape[1]) for part in (x, gradient))
    of_each = jax.lax.optimization_barrier(jnp.einsum("bri,bro->bio", *in_blocks))
    return product(gradient, kernel.T), of_each.sum(0)


product.defvjp(lambda *inputs: (product(*inputs), inputs), _backward)
