"""HRED (Serban et al. 2016): one GRU reads each turn, and another reads the turns."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from dialogue_jax.families.recurrent import RecurrentModel, Vector, Weights
from dialogue_jax.layers.additive import Attended
from dialogue_jax.layers.recurrent import GRU, Bidirectional, final_states
from input_pipeline.grouping import Sizes
from input_pipeline.layout import Batch, Text


class Memory(NamedTuple):
    start: list[Vector]
    summary: list[Vector]
    turns: Attended | None = None  # for a model that also attends to them


class HRED(RecurrentModel):
    reads = ("turns",)

    def setup(self) -> None:
        super().setup()
        self.word_encoder = Bidirectional(GRU, self.width, self.layers, self.dropout)
        self.context_encoder = GRU(self.width)

    def encode(self, batch: Batch) -> Memory:
        return self.remember(self.context_states(batch.turns)[:, :1])

    def attend(self, memory: Memory, s: Vector) -> tuple[list[Vector], Weights]:
        return memory.summary, {}

    def turn_vectors(self, text: Text) -> Float[Array, "rows *turns 2*width"]:
        return final_states(self.word_encoder(self.words(text), text), text)

    def context_states(self, turns: Text) -> Float[Array, "rows turns width"]:
        """After each turn, read from the oldest on. The newest is first, as in the text."""
        is_oldest = ~jnp.pad(turns.mask[:, 1:, 0], ((0, 0), (0, 1)))
        x = self.turn_vectors(turns).swapaxes(0, 1)
        return self.context_encoder.along(x, is_oldest.T, reverse=True).swapaxes(0, 1)

    def remember(self, *summary: Vector) -> Memory:
        """The summary starts the decoder, which also reads it at every step."""
        return Memory(self.start_from(*summary), list(summary))

    @nn.nowrap
    def cost(self, sizes: Sizes) -> Any:
        """The constant stands for the word encoder, which sees little padding."""
        return sizes.get("reply", 0) + sizes["depth"] / 2 + 100
