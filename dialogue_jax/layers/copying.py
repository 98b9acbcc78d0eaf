"""Copying (Gu et al. 2016): each token of the turns has a score, beside those of the vocabulary."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int

from dialogue_jax.layers.attention_products import dot_products
from dialogue_jax.layers.basic import Dense
from dialogue_jax.layers.dot_product import MASKED
from dialogue_jax.layers.packing import pack, pad
from dialogue_jax.layers.prediction import Pointer
from input_pipeline.batching.batch import Text, Turns


class Copyable(NamedTuple):
    """The tokens that may be copied: the turns of each row, side by side."""

    keys: Float[Array, "rows length width"]
    ids: Int[Array, "rows length"]
    mask: Bool[Array, "rows length"]


class Copying(nn.Module):
    """Scores each token of the turns as a choice for the next token of the reply."""

    width: int

    def setup(self) -> None:
        self.query, self.key = Dense(self.width), Dense(self.width)

    def source_of(self, states: Float[Array, "tokens features"], turns: Turns) -> Copyable:
        by_turn = pad(self.key(states), turns), pad(turns.ids, turns), turns.mask
        return Copyable(*(jax.lax.collapse(x, 1, 3) for x in by_turn))

    def __call__(self, source: Copyable, reply: Text, *query: Float[Array, "tokens _"]) -> Pointer:
        queries = pad(self.query(*query) * self.width**-0.5, reply)
        scores = dot_products(source.keys, queries)
        logits = jnp.where(source.mask[:, None], scores, MASKED)
        return Pointer(pack(logits, reply), source.ids[reply.rows])
