"""The two products of any attention: queries with keys, and weights with values.

A step of a loop has one query for each row. XLA's CPU backend gives such a product a slow loop on
one core, so there it is written as a multiplication and a sum, which XLA fuses.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from dialogue_jax.layers.products import is_float32_on_cpu


def dot_products(
    keys: Float[Array, "*rows length size"], queries: Float[Array, "*rows queries size"]
) -> Float[Array, "*rows queries length"]:
    """The product of each query with each key, in float32."""
    queries = queries.astype(keys.dtype)
    if queries.shape[-2] == 1 and is_float32_on_cpu(keys):
        return (queries * keys).sum(-1)[..., None, :]
    # einsum and not a transpose, which would send XLA's CPU backend to a float32 product.
    return jnp.einsum("...qd,...kd->...qk", queries, keys).astype(jnp.float32)


def weighted_sums(
    values: Float[Array, "*rows length size"], weights: Float[Array, "*rows queries length"]
) -> Float[Array, "*rows queries size"]:
    """The sum of the values for each query, by its weights."""
    if weights.shape[-2] == 1 and is_float32_on_cpu(values):
        return (weights.mT * values).sum(-2, keepdims=True)
    return jnp.einsum("...qk,...kd->...qd", weights.astype(values.dtype), values)
