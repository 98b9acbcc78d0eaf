"""The parts of a Transformer (Vaswani et al. 2017), with the norm after the residual."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from dialogue_jax.layers.attention import MultiHeadAttention, Source
from dialogue_jax.layers.basic import Dense, Dropout
from dialogue_jax.layers.packing import one_step
from input_pipeline.layout import Text

Tokens = Float[Array, "tokens width"]


class Sizes(NamedTuple):
    width: int
    heads: int
    inner: int
    dropout: float


def sinusoids(positions: Int[Array, " tokens"], width: int) -> Tokens:
    angles = positions[:, None] / 10_000 ** (jnp.arange(0, width, 2) / width)
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1).reshape(-1, width)


class Embedding(nn.Module):
    """Words and their positions in; scores for every word out, through the same table."""

    vocab_size: int
    sizes: Sizes

    def setup(self) -> None:
        width = self.sizes.width
        self.table = self.param(
            "table", nn.initializers.normal(width**-0.5), (self.vocab_size, width)
        )
        self.drop = Dropout(self.sizes.dropout)

    def __call__(self, text: Text) -> Tokens:
        width = self.sizes.width
        return self.drop(self.table[text.ids] * width**0.5 + sinusoids(text.positions, width))

    def logits(self, x: Tokens) -> Float[Array, "tokens vocab"]:
        return jnp.einsum("tw,vw->tv", x, self.table.astype(x.dtype)).astype(jnp.float32)


class AddNorm(nn.Module):
    dropout: float

    @nn.compact
    def __call__(self, x: Tokens, update: Tokens) -> Tokens:
        return nn.LayerNorm(epsilon=1e-5, name="norm")(x + Dropout(self.dropout)(update))


class FeedForward(nn.Module):
    sizes: Sizes

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        hidden = nn.relu(Dense(self.sizes.inner, name="hidden")(x))
        return AddNorm(self.sizes.dropout, name="add")(
            x, Dense(self.sizes.width, name="out")(hidden)
        )


class Attend(nn.Module):
    sizes: Sizes

    def setup(self) -> None:
        self.attention = MultiHeadAttention(self.sizes.width, self.sizes.heads)
        self.add = AddNorm(self.sizes.dropout)

    def __call__(self, x: Tokens, text: Text, source: Source | None = None) -> Tokens:
        return self.add(x, self.attention(x, text, source))


class Encoder(nn.Module):
    sizes: Sizes
    layers: int

    @nn.compact
    def __call__(self, x: Tokens, text: Text) -> Tokens:
        for layer in range(self.layers):
            x = Attend(self.sizes, name=f"attend_{layer}")(x, text)
            x = FeedForward(self.sizes, name=f"feed_{layer}")(x)
        return x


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
    ) -> tuple[Tokens, Source, Float[Array, "tokens length"]]:
        """Also gives the reply's own keys and values, and its log weights on the first source."""
        if cache is None:
            own_text, own = reply, self.own.attention.source(x, reply).causal()
        else:  # each hypothesis has a past of its own, while those of a row share the sources
            own_text = one_step(reply.ids[:, None], reply.positions[0])
            own = cache.write(reply.positions[0], self.own.attention.source(x, own_text))
        x = self.own(x, own_text, own)
        log_weights = self.cross[0].attention.log_weights(x, reply, sources[0])
        for attend, source in zip(self.cross, sources, strict=True):
            x = attend(x, reply, source)
        return self.feed(x), own, log_weights


class Decoder(nn.Module):
    sizes: Sizes
    layers: int
    source_count: int

    def setup(self) -> None:
        self.stack = [DecoderLayer(self.sizes, self.source_count) for _ in range(self.layers)]

    def sources(self, encoded: Sequence[tuple[Tokens, Text]]) -> list[list[Source]]:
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
        empty = jnp.zeros((rows * hypotheses, heads, steps, depth), keys.dtype)
        return [Source(empty, empty, jnp.zeros((len(empty), 1, steps), bool))] * self.layers

    def __call__(
        self, x: Tokens, reply: Text, sources: list[list[Source]], caches: list[Source] | None
    ) -> tuple[Tokens, list[Source], Float[Array, "tokens length"]]:
        """The whole reply or, given caches, one step. The log weights are the last layer's."""
        written = []
        for index, layer in enumerate(self.stack):
            x, cache, log_weights = layer(
                x, reply, sources[index], caches[index] if caches else None
            )
            written.append(cache)
        return x.astype(sources[0][0].keys.dtype), written, log_weights
