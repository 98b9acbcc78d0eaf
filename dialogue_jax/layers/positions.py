"""Ways to tell a Transformer where each token is."""

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int

from dialogue_jax.layers.blocks import Buckets, Sizes
from dialogue_jax.layers.dot_product import Bias
from input_pipeline.batching.batch import Packed

_LEARNED_POSITIONS = 50


class Positions(nn.Module):
    """A vector for each position: sinusoids, or a table whose last entry serves all later ones."""

    width: int
    learned: bool = False

    @nn.compact
    def __call__(self, text: Packed) -> Float[Array, "tokens width"]:
        if self.learned:
            table = nn.Embed(_LEARNED_POSITIONS, self.width, name="table")
            return table(text.positions.clip(max=_LEARNED_POSITIONS - 1))
        angles = text.positions[:, None] / 10_000 ** (jnp.arange(0, self.width, 2) / self.width)
        return jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1).reshape(-1, self.width)


class RelativePositions(nn.Module):
    """A learned bias on attention's scores for each head and distance (Raffel et al. 2020)."""

    sizes: Sizes
    causal: bool = False

    @nn.compact
    def __call__(self, length: int, queries: Int[Array, " queries"] | None = None) -> Bias:
        """The bias within a row, for queries at these positions or else at all.

        It is None for blocks that have no relative positions.
        """
        buckets = self.sizes.parts.relative_positions
        if buckets is None:
            return None
        table = self.param("table", nn.initializers.normal(1), (buckets.number, self.sizes.heads))
        by_offset = table.T[:, bucket_of(np.arange(1 - length, length), buckets, self.causal)]
        queries = jnp.arange(length) if queries is None else queries
        return by_offset[:, jnp.arange(length) - queries[:, None] + length - 1]


def bucket_of(
    offsets: Int[np.ndarray, " n"], buckets: Buckets, causal: bool
) -> Int[np.ndarray, " n"]:
    """The bucket of each offset from a query to a key.

    Near offsets have one each, and farther ones share ever wider buckets. Where keys may follow
    the query, half of the buckets are theirs.
    """
    each_way = buckets.number if causal else buckets.number // 2
    distance, exact = (-offsets).clip(0) if causal else abs(offsets), each_way // 2
    on_log_scale = np.log2(distance.clip(exact) / exact) / np.log2(buckets.max_distance / exact)
    far = (exact + on_log_scale * (each_way - exact)).astype(int).clip(max=each_way - 1)
    return np.where(distance < exact, distance, far) + each_way * ((offsets > 0) & (not causal))
