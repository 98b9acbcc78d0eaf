"""Scaled dot-product attention."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from dialogue_jax.layers.attention_products import dot_products, weighted_sums

Bias = Float[Array, "heads queries length"] | None  # on the scores, and the same for every row
MASKED = -1e9  # finite, so that a row with nothing to attend to gives no NaN
_MANY_WEIGHTS = 2**25


def scores(
    queries: Float[Array, "rows heads queries head_size"],
    keys: Float[Array, "rows heads length head_size"],
    mask: Bool[Array, "rows #queries length"],
) -> Float[Array, "rows heads queries length"]:
    """The scaled product of each query with each key, and `MASKED` added for hidden keys."""
    products = dot_products(keys, queries * queries.shape[-1] ** -0.5)
    return products + jnp.where(mask[..., None, :, :], 0, MASKED)


def attend(
    queries: Float[Array, "rows heads queries head_size"],
    keys: Float[Array, "rows heads length head_size"],
    values: Float[Array, "rows heads length head_size"],
    mask: Bool[Array, "rows #queries length"],
    bias: Bias = None,
) -> Float[Array, "rows heads queries head_size"]:
    """The values, averaged by the softmax of each query's scores.

    Where the weights are very many, a CPU takes a row at a time, and works them out again for the
    gradient. That is a tenth slower, but keeping them would fill its memory.
    """
    weight_count = math.prod(queries.shape[:-1]) * keys.shape[-2]
    if weight_count < _MANY_WEIGHTS or jax.default_backend() != "cpu":
        return plain_attend(queries, keys, values, mask, bias)
    one_row = jax.checkpoint(partial(plain_attend, bias=bias), prevent_cse=False)
    return jax.lax.map(lambda row: one_row(*row), (queries, keys, values, mask))


def plain_attend(
    queries: Array, keys: Array, values: Array, mask: Array, bias: Bias = None
) -> Array:
    """Attention for all rows at once."""
    weights = jax.nn.softmax(scores(queries, keys, mask) + (0 if bias is None else bias))
    return weighted_sums(values, weights)
