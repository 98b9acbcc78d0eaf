"""Additive attention (Bahdanau et al. 2015): softmax(v · tanh(W query + U value))."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float

from dialogue_jax.layers.basic import Dense
from dialogue_jax.layers.dot_product import MASKED
from dialogue_jax.layers.loops import reusing


class Attended(NamedTuple):
    """What is attended to. The keys are projected once, however many steps follow."""

    keys: Float[Array, "rows length width"]
    values: Float[Array, "rows length features"]
    mask: Bool[Array, "rows length"]


class AdditiveAttention(nn.Module):
    width: int

    def setup(self) -> None:
        self.query, self.key = Dense(self.width), Dense(self.width, use_bias=False)
        self.score = self.param("score", nn.initializers.normal(self.width**-0.5), (self.width,))

    def source(
        self, values: Float[Array, "rows length features"], mask: Bool[Array, "rows length"]
    ) -> Attended:
        keys = self.key(values)
        return Attended(keys, values.astype(keys.dtype), mask)

    def __call__(
        self, source: Attended, *query: Float[Array, "rows hypotheses _"]
    ) -> tuple[Float[Array, "rows hypotheses features"], Float[Array, "rows hypotheses length"]]:
        """The summary and its weights. In a loop, the source must not change from step to step."""
        scores = reusing(_scores, (source.keys, self.score), self.query(*query))
        weights = nn.softmax(jnp.where(source.mask[:, None], scores, MASKED))
        return reusing(_summary, source.values, weights), weights

    def over(
        self,
        values: Float[Array, "rows hypotheses length features"],
        mask: Bool[Array, "rows length"],
        query: Float[Array, "rows hypotheses _"],
    ) -> tuple[Float[Array, "rows hypotheses features"], Float[Array, "rows hypotheses length"]]:
        """Over values that each hypothesis makes anew at each step."""
        scores = _scores((self.key(values), self.score), self.query(query)[:, :, None])[:, :, 0]
        weights = nn.softmax(jnp.where(mask[:, None], scores, MASKED))
        return (weights[..., None] * values).sum(-2), weights


def _scores(
    constants: tuple[Float[Array, "*rows length width"], Float[Array, " width"]],
    queries: Float[Array, "*rows queries width"],
) -> Float[Array, "*rows queries length"]:
    keys, score = constants
    return (
        jnp.tanh(keys[..., None, :, :] + queries[..., None, :].astype(jnp.float32)) * score
    ).sum(-1)


def _summary(
    values: Float[Array, "rows length features"], weights: Float[Array, "rows queries length"]
) -> Float[Array, "rows queries features"]:
    return weights.astype(values.dtype) @ values
