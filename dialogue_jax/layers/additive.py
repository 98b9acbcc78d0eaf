"""Additive attention (Bahdanau et al. 2015): softmax(v · tanh(W query + U value))."""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float

from dialogue_jax.layers.attention_products import weighted_sums
from dialogue_jax.layers.basic import Dense
from dialogue_jax.layers.dot_product import MASKED
from dialogue_jax.layers.loops import reusing
from dialogue_jax.layers.packing import in_chunks, pack, pad
from input_pipeline.batching.batch import CHUNK, Packed, Text, Turns


class Attended(NamedTuple):
    """The keys and values that are attended to, projected once however many steps follow."""

    keys: Float[Array, "rows length width"]
    values: Float[Array, "rows length features"]
    mask: Bool[Array, "rows length"]

    def weigh(
        self, scores: Float[Array, "rows queries length"]
    ) -> tuple[Float[Array, "rows queries features"], Float[Array, "rows queries length"]]:
        """The values averaged by the softmax of the scores, and those weights."""
        weights = nn.softmax(jnp.where(self.mask[:, None], scores, MASKED))
        return reusing(weighted_sums, self.values, weights), weights


class ChunkedTurn(NamedTuple):
    """The keys and values of one turn of each row, in chunks of a few tokens.

    Padded to the longest turn, they would be three times the size, and all of it is read at every
    step of the reply.
    """

    keys: Float[Array, "chunks chunk width"]
    values: Float[Array, "chunks chunk features"]
    mask: Bool[Array, "rows length"]
    chunks: Text  # whose tokens they are


class AdditiveAttention(nn.Module):
    """Attention whose scores come from a hidden layer over each query and key."""

    width: int

    def setup(self) -> None:
        self.query, self.key = Dense(self.width), Dense(self.width, use_bias=False)
        self.score = self.param("score", nn.initializers.normal(self.width**-0.5), (self.width,))

    def source(
        self, values: Float[Array, "rows length features"], mask: Bool[Array, "rows length"]
    ) -> Attended:
        """Projects padded values, for queries to attend to."""
        keys = self.key(values)  # kept in float32, since their gradient is a sum over the steps
        return Attended(keys.astype(jnp.float32), values.astype(keys.dtype), mask)

    def source_of(self, states: Float[Array, "tokens features"], text: Packed) -> Attended:
        """Projects the packed states of a text, for queries to attend to."""
        keys, values, _ = self.source(states, text.real)
        return Attended(pad(keys, text), pad(values, text), text.mask)

    def __call__(
        self, source: Attended, *query: Float[Array, "rows hypotheses _"]
    ) -> tuple[Float[Array, "rows hypotheses features"], Float[Array, "rows hypotheses length"]]:
        """The summary of a source for each query, and its weights.

        In a loop, the source must not change from step to step.
        """
        return source.weigh(_scores(source.keys, self.query(*query), self.score))

    def turns_of(
        self, states: Float[Array, "tokens _"], values: Float[Array, "tokens features"], text: Turns
    ) -> ChunkedTurn:
        """Each turn in chunks, along a leading axis. The keys are projected from `states`."""
        tokens, chunks = in_chunks(text)
        keys = self.key(states).astype(jnp.float32)
        keys, values = (jnp.take(x, tokens, axis=0, fill_value=0) for x in (keys, values))
        return ChunkedTurn(keys, values, text.mask.swapaxes(0, 1), chunks)

    def over_turn(
        self, turn: ChunkedTurn, *query: Float[Array, "rows hypotheses _"]
    ) -> tuple[Float[Array, "rows hypotheses features"], Float[Array, "rows hypotheses length"]]:
        """The summary of one turn for each query, and its weights."""
        length, per_row = turn.mask.shape[1], turn.chunks.grid.shape[1]
        queries = pack(self.query(*query)[:, None].repeat(per_row, axis=1), turn.chunks)
        scores = pad(_scores(turn.keys, queries, self.score), turn.chunks).swapaxes(1, 2)
        mask = jnp.pad(turn.mask, ((0, 0), (0, -length % CHUNK)))[:, None]
        weights = nn.softmax(jnp.where(mask, jax.lax.collapse(scores, 2), MASKED))
        by_chunk = pack(weights.reshape(scores.shape).swapaxes(1, 2), turn.chunks)
        parts = reusing(_chunk_summary, turn.values, by_chunk)
        return reduce(jnp.add, jnp.unstack(pad(parts, turn.chunks), axis=1)), weights[..., :length]

    def over(
        self,
        values: Float[Array, "rows hypotheses length features"],
        mask: Bool[Array, "rows length"],
        query: Float[Array, "rows hypotheses _"],
    ) -> tuple[Float[Array, "rows hypotheses features"], Float[Array, "rows hypotheses length"]]:
        """The summary and weights of values that each hypothesis makes anew at each step."""
        scores = _scores(self.key(values), self.query(query)[:, :, None], self.score)[:, :, 0]
        weights = nn.softmax(jnp.where(mask[:, None], scores, MASKED))
        return (weights[..., None] * values).sum(-2), weights


@partial(jax.checkpoint, prevent_cse=False)  # the tanh of every step would fill the memory
def _scores(
    keys: Float[Array, "*rows length width"],
    queries: Float[Array, "*rows queries width"],
    score: Float[Array, " width"],
) -> Float[Array, "*rows queries length"]:
    hidden = jnp.tanh(keys[..., None, :, :] + queries[..., None, :].astype(jnp.float32))
    return (hidden * score).sum(-1)  # as a product with a vector, it would get a slow loop on a CPU


@jax.custom_jvp
def _chunk_summary(
    values: Float[Array, "chunks chunk features"], weights: Float[Array, "chunks queries chunk"]
) -> Float[Array, "chunks queries features"]:
    """The weighted sum of each chunk's values.

    It is written term by term, which XLA fuses with the loop's slicing. For a product it would copy
    the values.
    """
    return reduce(jnp.add, (weights[..., n, None] * values[:, None, n] for n in range(CHUNK)))


@_chunk_summary.defjvp
def _as_a_product(inputs: tuple, tangents: tuple) -> tuple[Array, Array]:
    return _chunk_summary(*inputs), jax.jvp(weighted_sums, inputs, tangents)[1].astype(jnp.float32)
