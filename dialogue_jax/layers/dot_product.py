"""Scaled dot-product attention."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Bias = Float[Array, "heads queries length"] | None  # on the scores, and the same for every row
MASKED = -1e9  # finite, so that a row with nothing to attend to gives no NaN
_LARGE = 128 * 128  # weights for each head
_CUTS = (0.55, 0.75, 1)  # of the padded length


def scores(
    queries: Float[Array, "rows heads queries head_size"],
    keys: Float[Array, "rows heads length head_size"],
    mask: Bool[Array, "rows #queries length"],
) -> Float[Array, "rows heads queries length"]:
    """The scaled product of each query with each key, and `MASKED` added for hidden keys."""
    # einsum and not a transpose, which would send XLA's CPU backend to a float32 product.
    products = jnp.einsum("...qd,...kd->...qk", queries * queries.shape[-1] ** -0.5, keys)
    return products.astype(jnp.float32) + jnp.where(mask[..., None, :, :], 0, MASKED)


def attend(
    queries: Float[Array, "rows heads queries head_size"],
    keys: Float[Array, "rows heads length head_size"],
    values: Float[Array, "rows heads length head_size"],
    mask: Bool[Array, "rows #queries length"],
    bias: Bias = None,
) -> Float[Array, "rows heads queries head_size"]:
    """The values, averaged by the softmax of each query's scores.

    A CPU takes long sequences a row at a time, so that the weights stay in its cache.
    """
    if not _by_row(queries.shape[2], keys.shape[2]):
        return plain_attend(queries, keys, values, mask, bias)
    one_row = jax.checkpoint(partial(plain_attend, bias=bias), prevent_cse=False)
    return jax.lax.map(lambda row: one_row(*row), (queries, keys, values, mask))


@jax.custom_jvp
def attend_to_self(
    queries: Float[Array, "rows heads length head_size"],
    keys: Float[Array, "rows heads length head_size"],
    values: Float[Array, "rows heads length head_size"],
    mask: Bool[Array, "rows 1 length"],
    bias: Bias = None,
) -> Float[Array, "rows heads length head_size"]:
    """Attends from each row's tokens to themselves, as `attend` would.

    Taking a row at a time, a CPU can also leave out most of the padding at its end.
    """
    length = mask.shape[-1]
    if not _by_row(length, length):
        return plain_attend(queries, keys, values, mask, bias)
    cuts = [math.ceil(share * length) for share in _CUTS]

    def up_to(cut: int, row: tuple[Array, ...]) -> Array:
        queries, keys, values, mask = (x[:, :cut] for x in row)
        heads = plain_attend(
            queries, keys, values, mask, None if bias is None else bias[:, :cut, :cut]
        )
        return jnp.pad(heads, ((0, 0), (0, length - cut), (0, 0)))

    def one_row(row: tuple[Array, ...]) -> Array:
        too_short = sum(row[-1][:, cut:].any() for cut in cuts)
        return jax.lax.switch(too_short, [partial(up_to, cut) for cut in cuts], row)

    return jax.lax.map(one_row, (queries, keys, values, mask))


@attend_to_self.defjvp
def _uncut_in_training(inputs: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Differentiates without the cuts, which gain nothing in training's tight shapes."""
    return jax.jvp(attend, inputs, tangents)


def plain_attend(
    queries: Array, keys: Array, values: Array, mask: Array, bias: Bias = None
) -> Array:
    """Attention with no tricks, which the others must equal."""
    weights = jax.nn.softmax(scores(queries, keys, mask) + (0 if bias is None else bias))
    return jnp.einsum("...qk,...kd->...qd", weights.astype(values.dtype), values)


def _by_row(queries: int, keys: int) -> bool:
    return jax.default_backend() == "cpu" and queries * keys >= _LARGE
