"""Multi-head attention between packed texts."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int

from dialogue_jax.layers.basic import Dense
from dialogue_jax.layers.dot_product import Bias, attend, scores
from dialogue_jax.layers.packing import pack, pad
from input_pipeline.batching.batch import Text

# The root mean square of a normed key. No score exceeds this times the root of the head size.
_KEY_SIZE = 1.5


class Source(NamedTuple):
    """The keys and values that are attended to, already projected."""

    keys: Float[Array, "rows heads length head_size"]
    values: Float[Array, "rows heads length head_size"]
    mask: Bool[Array, "rows #queries length"]

    def only(self, visible: Bool[Array, "#rows #queries length"]) -> Self:
        """The same source, with all but the visible keys hidden."""
        return self._replace(mask=self.mask & visible)

    def causal(self, start: Int[Array, ""] | int = 0, queries: int | None = None) -> Self:
        """The same source, hidden after each query's position. The first query is at `start`."""
        length = self.mask.shape[-1]
        return self.only(jnp.arange(length) <= start + jnp.arange(queries or length)[None, :, None])

    def write(self, position: Int[Array, ""], new: Self) -> Self:
        """The source as a cache, filled from `position` on. Its axes start (rows, hypotheses)."""

        def fill(past: Array, now: Array) -> Array:
            now = now.reshape(*past.shape[:2], *now.shape[1:])
            return jax.lax.dynamic_update_slice_in_dim(past, now, position, 3)

        # Without the barrier, XLA repeats the write for each reader, on a copy of the whole cache.
        return jax.lax.optimization_barrier(jax.tree.map(fill, self, new))


class MultiHeadAttention(nn.Module):
    """Scaled dot-product attention in several heads, with its four projections."""

    width: int
    heads: int
    # Without it, at a high rate, the scores grow until attention sticks (Henry et al. 2020).
    qk_norm: bool = False
    head_size: int | None = None  # the width divided among the heads, if not given
    biases: bool = True

    def setup(self) -> None:
        all_heads = self.heads * self.head_size if self.head_size else self.width
        self.query, self.value = Dense(all_heads, self.biases), Dense(all_heads, self.biases)
        self.key = Dense(all_heads, use_bias=False)  # softmax would cancel a bias
        self.out = Dense(self.width, self.biases)

    def source(self, x: Float[Array, "tokens width"], text: Text) -> Source:
        """Projects a text's vectors to keys and values."""
        keys = self._split(self._normed(self.key(x), _KEY_SIZE), text)
        return Source(keys, self._split(self.value(x), text), text.mask[:, None])

    def __call__(
        self,
        x: Float[Array, "tokens width"],
        text: Text,
        source: Source | None = None,
        bias: Bias = None,
    ) -> Float[Array, "tokens width"]:
        """Attends from a text to a source or, if there is none, to itself."""
        heads = attend(self._queries(x, text), *(source or self.source(x, text)), bias)
        return self.out(pack(heads.swapaxes(1, 2), text).reshape(len(x), -1))

    def log_weights(
        self, x: Float[Array, "tokens width"], text: Text, source: Source
    ) -> Float[Array, "tokens length"]:
        """The log of the attention weights, averaged over the heads."""
        logits = scores(self._queries(x, text), source.keys, source.mask)
        by_head = nn.log_softmax(pack(logits.swapaxes(1, 2), text))
        return nn.logsumexp(by_head, axis=1) - jnp.log(self.heads)

    def _queries(
        self, x: Float[Array, "tokens width"], text: Text
    ) -> Float[Array, "rows heads length head_size"]:
        return self._split(self._normed(self.query(x), 1), text)

    def _normed(self, x: Float[Array, "tokens width"], size: float) -> Float[Array, "tokens width"]:
        """Scales each head's part to a root mean square of `size`, if `qk_norm` is on."""
        if not self.qk_norm:
            return x
        heads = x.reshape(len(x), self.heads, -1).astype(jnp.float32)
        scale = size * jax.lax.rsqrt((heads**2).mean(-1, keepdims=True) + 1e-6)
        return (scale * heads).reshape(x.shape).astype(x.dtype)

    def _split(
        self, x: Float[Array, "tokens width"], text: Text
    ) -> Float[Array, "rows heads length head_size"]:
        return pad(x.reshape(len(x), self.heads, -1), text).swapaxes(1, 2)
