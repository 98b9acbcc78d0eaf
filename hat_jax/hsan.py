"""HSAN (Kong et al. 2021): ReCoSa, with self-attention in place of the GRU over words.

A reconstruction from its abstract and from HAT's paper: the pooling and the sizes are our choice.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dialogue_jax.layers.additive import AdditiveAttention
from dialogue_jax.layers.packing import each_turn
from dialogue_jax.layers.transformer import Encoder
from hat_jax.recosa import ReCoSa
from input_pipeline.batching.batch import Turns


class HSAN(ReCoSa):
    """ReCoSa, in which self-attention and a pooling make each turn's vector."""

    learned_positions = False

    def setup(self) -> None:
        super().setup()
        self.word_encoder = Encoder(self.sizes, self.layers)
        self.pool = AdditiveAttention(self.width)

    def turn_vectors(self, text: Turns) -> Float[Array, "rows turns width"]:
        h = self.word_encoder(self.embed(text), each_turn(text))
        words = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), self.pool.source_of(h, text))
        vectors, _ = self.pool(words, jnp.ones((1, 1, 1)))  # a constant makes a learned query
        return vectors.reshape(*text.grid.shape[:2], self.width)
