"""The encoder and decoder of a Transformer (Vaswani et al. 2017), and their sublayers."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from dialogue_jax.layers.attention import MultiHeadAttention, Source
from dialogue_jax.layers.basic import Dense, Dropout
from dialogue_jax.layers.blocks import FEED_FORWARDS, NORMS, Sizes
from dialogue_jax.layers.dot_product import Bias
from dialogue_jax.layers.embedding import Tokens
from dialogue_jax.layers.packing import consecutive
from dialogue_jax.layers.positions import RelativePositions
from input_pipeline.batching.batch import Text


class Residual(nn.Module):
    """The residual connection round a sublayer, with its norm and dropout."""

    sizes: Sizes

    def setup(self) -> None:
        self.norm = NORMS[self.sizes.parts.norm](epsilon=self.sizes.parts.norm_epsilon)
        self.drop = Dropout(self.sizes.dropout)

    def read(self, x: Tokens) -> Tokens:
        """The sublayer's input."""
        return self.norm(x) if self.sizes.norm_first else x

    def __call__(self, x: Tokens, update: Tokens) -> Tokens:
        x = x + self.drop(update)
        return x if self.sizes.norm_first else self.norm(x)


class FeedForward(nn.Module):
    """The sublayer that works on each token alone."""

    sizes: Sizes

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        activation, is_gated = FEED_FORWARDS[self.sizes.parts.feed_forward]
        dense = partial(Dense, use_bias=self.sizes.parts.biases)
        add = Residual(self.sizes, name="add")
        read = add.read(x)
        hidden = activation(dense(self.sizes.inner, name="hidden")(read))
        if is_gated:
            hidden *= dense(self.sizes.inner, name="linear")(read)
        return add(x, dense(self.sizes.width, name="out")(hidden))


class Attend(nn.Module):
    """The sublayer in which a text attends to a source, or else to itself."""

    sizes: Sizes

    def setup(self) -> None:
        sizes, parts = self.sizes, self.sizes.parts
        self.attention = MultiHeadAttention(
            sizes.width, sizes.heads, sizes.qk_norm, parts.head_size, parts.biases
        )
        self.add = Residual(sizes)

    def __call__(
        self, x: Tokens, text: Text, source: Source | None = None, bias: Bias = None
    ) -> Tokens:
        return self.add(x, self.attention(self.add.read(x), text, source, bias))


class Encoder(nn.Module):
    """A stack of self-attention and feed-forward sublayers."""

    sizes: Sizes
    layers: int

    @nn.compact
    def __call__(self, x: Tokens, text: Text) -> Tokens:
        bias = RelativePositions(self.sizes, name="positions")(text.length)
        for layer in range(self.layers):
            x = Attend(self.sizes, name=f"attend_{layer}")(x, text, bias=bias)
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
        self,
        x: Tokens,
        past: Text,
        reply: Text,
        sources: Sequence[Source],
        cache: Source | None,
        bias: Bias,
    ) -> tuple[Tokens, Source | None, Float[Array, "tokens length"]]:
        """The new vectors, the cache with these tokens in it, and the first source's log weights.

        `past` and `reply` hold the same tokens: by hypothesis, and by the row of their sources.
        """
        own = self.own.attention.source(self.own.add.read(x), past)
        if cache is None:
            own = own.causal()
        else:
            cache = cache.write(past.positions[0], own)
            own = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), cache)
            own = own.causal(past.positions[0], past.length)
        x = self.own(x, past, own, bias)
        first = self.cross[0]
        log_weights = first.attention.log_weights(first.add.read(x), reply, sources[0])
        for attend, source in zip(self.cross, sources, strict=True):
            x = attend(x, reply, source)
        return self.feed(x), cache, log_weights


class Decoder(nn.Module):
    """A stack of decoder layers, for a whole reply or for one step of it."""

    sizes: Sizes
    layers: int
    source_count: int

    def setup(self) -> None:
        self.stack = [DecoderLayer(self.sizes, self.source_count) for _ in range(self.layers)]
        self.positions = RelativePositions(self.sizes, causal=True)
        self.end = Residual(self.sizes)

    def sources(self, *encoded: tuple[Tokens, Text]) -> list[list[Source]]:
        """The keys and values of each encoded text for each layer, however many steps follow."""
        return [
            [a.attention.source(*pair) for a, pair in zip(layer.cross, encoded, strict=True)]
            for layer in self.stack
        ]

    def empty_caches(
        self, sources: list[list[Source]], hypotheses: int, steps: int
    ) -> list[Source]:
        """A cache for each layer's self-attention, with space for `steps` tokens."""
        keys = sources[0][0].keys
        rows, heads, _, head_size = keys.shape
        empty = jnp.zeros((rows, hypotheses, heads, steps, head_size), keys.dtype)
        return [Source(empty, empty, jnp.zeros((rows, hypotheses, 1, steps), bool))] * self.layers

    def __call__(
        self, x: Tokens, reply: Text, sources: list[list[Source]], caches: list[Source] | None
    ) -> tuple[Tokens, list[Source] | None, Float[Array, "tokens length"]]:
        """Decodes the whole reply or, given caches, its next tokens. See `DecoderLayer`."""
        if caches:  # each hypothesis has a past of its own, while those of a row share the sources
            rows, hypotheses, _, steps = caches[0].mask.shape
            past = consecutive(reply.ids.reshape(rows * hypotheses, -1), reply.positions[0])
            bias = self.positions(steps, past.positions[: past.length])
        else:
            past, bias = reply, self.positions(reply.length)
        written: list[Source] = []
        for n, layer in enumerate(self.stack):
            cache = caches[n] if caches else None
            x, cache, log_weights = layer(x, past, reply, sources[n], cache, bias)
            written += [cache] if cache else []
        return self.end.read(x).astype(sources[0][0].keys.dtype), written or None, log_weights
