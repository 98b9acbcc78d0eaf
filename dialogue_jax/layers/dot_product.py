"""Scaled dot-product attention."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

MASKED = -1e9  # finite, so that a row with nothing to attend to gives no NaN
_LARGE = 128 * 128  # weights for each head


def scores(
    queries: Float[Array, "rows heads queries depth"],
    keys: Float[Array, "rows heads length depth"],
    mask: Bool[Array, "rows #queries length"],
) -> Float[Array, "rows heads queries length"]:
    # einsum and not a transpose, which would send XLA's CPU backend to a float32 product.
    products = jnp.einsum("...qd,...kd->...qk", queries * queries.shape[-1] ** -0.5, keys)
    return products.astype(jnp.float32) + jnp.where(mask[..., None, :, :], 0, MASKED)


def attend(
    queries: Float[Array, "rows heads queries depth"],
    keys: Float[Array, "rows heads length depth"],
    values: Float[Array, "rows heads length depth"],
    mask: Bool[Array, "rows #queries length"],
) -> Float[Array, "rows heads queries depth"]:
    """A CPU takes long sequences a row at a time, so that the weights stay in its cache."""
    if jax.default_backend() != "cpu" or queries.shape[2] * keys.shape[2] < _LARGE:
        return plain_attend(queries, keys, values, mask)
    one_row = jax.checkpoint(lambda row: plain_attend(*row), prevent_cse=False)
    return jax.lax.map(one_row, (queries, keys, values, mask))


def plain_attend(queries: Array, keys: Array, values: Array, mask: Array) -> Array:
    weights = jax.nn.softmax(scores(queries, keys, mask))
    return jnp.einsum("...qk,...kd->...qd", weights.astype(values.dtype), values)
