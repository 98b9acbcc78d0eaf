"""The parts of a Transformer (Vaswani et al. 2017)."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from dialogue_jax.layers.attention import MultiHeadAttention, Source
from dialogue_jax.layers.basic import Dense, Dropout
from dialogue_jax.layers.packing import one_step
from input_pipeline.layout import Text

Tokens = Float[Array, "tokens width"]
_LEARNED_POSITIONS = 50


class Sizes(NamedTuple):
    width: int
    heads: int
    inner: int
    dropout: float
    norm_first: bool = False  # before each sublayer, in place of after its residual
    qk_norm: bool = False


class Positions(nn.Module):
    """Sinusoids, or a learned table whose last entry serves all later positions."""

    width: int
    learned: bool = False

    @nn.compact
    def __call__(self, text: Text) -> Tokens:
        if self.learned:
            table = nn.Embed(_LEARNED_POSITIONS, self.width, name="table")
            return table(text.positions.clip(max=_LEARNED_POSITIONS - 1))
        angles = text.positions[:, None] / 10_000 ** (jnp.arange(0, self.width, 2) / self.width)
        return jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1).reshape(-1, self.width)


class Embedding(nn.Module):
    """Words and their positions in; scores for every word out, through the same table."""

    vocab_size: int
    sizes: Sizes
    learned_positions: bool = False

    def setup(self) -> None:
        width = self.sizes.width
        self.table = self.param(
            "table", nn.initializers.normal(width**-0.5), (self.vocab_size, width)
        )
        self.place = Positions(width, self.learned_positions)
        self.drop = Dropout(self.sizes.dropout)

    def __call__(self, text: Text) -> Tokens:
        return self.drop(self.words(text) + self.place(text))

    def words(self, text: Text) -> Tokens:
        return self.table[text.ids] * self.sizes.width**0.5

    def logits(self, x: Tokens) -> Float[Array, "tokens vocab"]:
        return jnp.einsum("tw,vw->tv", x, self.table.astype(x.dtype)).astype(jnp.float32)


class Residual(nn.Module):
    sizes: Sizes

    def setup(self) -> None:
        self.norm, self.drop = nn.LayerNorm(epsilon=1e-5), Dropout(self.sizes.dropout)

    def read(self, x: Tokens) -> Tokens:
        """The sublayer's input."""
        return self.norm(x) if self.sizes.norm_first else x

    def __call__(self, x: Tokens, update: Tokens) -> Tokens:
        x = x + self.drop(update)
        return x if self.sizes.norm_first else self.norm(x)


class FeedForward(nn.Module):
    sizes: Sizes

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        add = Residual(self.sizes, name="add")
        hidden = nn.relu(Dense(self.sizes.inner, name="hidden")(add.read(x)))
        return add(x, Dense(self.sizes.width, name="out")(hidden))


class Attend(nn.Module):
    sizes: Sizes

    def setup(self) -> None:
        self.attention = MultiHeadAttention(self.sizes.width, self.sizes.heads, self.sizes.qk_norm)
        self.add = Residual(self.sizes)

    def __call__(self, x: Tokens, text: Text, source: Source | None = None) -> Tokens:
        return self.add(x, self.attention(self.add.read(x), text, source))


class Encoder(nn.Module):
    sizes: Sizes
    layers: int

    @nn.compact
    def __call__(self, x: Tokens, text: Text) -> Tokens:
        for layer in range(self.layers):
            x = Attend(self.sizes, name=f"attend_{layer}")(x, text)
            x = FeedForward(self.sizes, name=f"feed_{layer}")(x)
        return Residual(self.sizes, name="end").read(x)


class DecoderLayer(nn.Module):
    """Attends to the reply so far, then to each source in turn."""

    sizes: Sizes
    source_count: int

    def setup(self) -> None:
        self.own = Attend(self.sizes)
        self.cross = [Attend(self.sizes) for _ in range(self.source_count)]
        self.feed = FeedForward(self.sizes)

    def __call__(
        self, x: Tokens, reply: Text, sources: Sequence[Source], cache: Source | None
    ) -> tuple[Tokens, Source | None, Float[Array, "tokens length"]]:
        """Also gives the cache with this step in it, and its log weights on the first source."""
        source_of = partial(self.own.attention.source, self.own.add.read(x))
        if cache is None:
            own_text, own = reply, source_of(reply).causal()
        else:  # each hypothesis has a past of its own, while those of a row share the sources
            own_text = one_step(reply.ids[:, None], reply.positions[0])
            cache = cache.write(reply.positions[0], source_of(own_text))
            own = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), cache)
        x = self.own(x, own_text, own)
        first = self.cross[0]
        log_weights = first.attention.log_weights(first.add.read(x), reply, sources[0])
        for attend, source in zip(self.cross, sources, strict=True):
            x = attend(x, reply, source)
        return self.feed(x), cache, log_weights


class Decoder(nn.Module):
    sizes: Sizes
    layers: int
    source_count: int

    def setup(self) -> None:
        self.stack = [DecoderLayer(self.sizes, self.source_count) for _ in range(self.layers)]
        self.end = Residual(self.sizes)

    def sources(self, *encoded: tuple[Tokens, Text]) -> list[list[Source]]:
        """Projected once for each layer, however many steps follow."""
        return [
            [a.attention.source(*pair) for a, pair in zip(layer.cross, encoded, strict=True)]
            for layer in self.stack
        ]

    def empty_caches(
        self, sources: list[list[Source]], hypotheses: int, steps: int
    ) -> list[Source]:
        keys = sources[0][0].keys
        rows, heads, _, depth = keys.shape
        empty = jnp.zeros((rows, hypotheses, heads, steps, depth), keys.dtype)
        return [Source(empty, empty, jnp.zeros((rows, hypotheses, 1, steps), bool))] * self.layers

    def __call__(
        self, x: Tokens, reply: Text, sources: list[list[Source]], caches: list[Source] | None
    ) -> tuple[Tokens, list[Source] | None, Float[Array, "tokens length"]]:
        """The whole reply or, given caches, one step. The log weights are the last layer's."""
        written: list[Source] = []
        for n, layer in enumerate(self.stack):
            x, cache, log_weights = layer(x, reply, sources[n], caches[n] if caches else None)
            written += [cache] if cache else []
        return self.end.read(x).astype(sources[0][0].keys.dtype), written or None, log_weights
