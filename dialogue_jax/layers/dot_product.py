"""Scaled dot-product attention."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

MASKED = -1e9  # finite, so that a row with nothing to attend to gives no NaN


def scores(
    queries: Float[Array, "*rows heads queries depth"],
    keys: Float[Array, "*rows heads length depth"],
    mask: Bool[Array, "*rows #queries length"],
) -> Float[Array, "*rows heads queries length"]:
    products = (queries @ keys.mT).astype(jnp.float32) * queries.shape[-1] ** -0.5
    return jnp.where(mask[..., None, :, :], products, MASKED)


def attend(queries, keys, values, mask):
    return jax.nn.softmax(scores(queries, keys, mask)).astype(values.dtype) @ values
