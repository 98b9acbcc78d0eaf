"""HRED (Serban et al. 2016): one GRU reads each turn, and another reads the turns."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from dialogue_jax.families.recurrent import RecurrentModel, Vector, Weights
from dialogue_jax.layers.additive import Attended
from dialogue_jax.layers.recurrent import GRU, Bidirectional, final_states
from input_pipeline.batching.batch import Batch, Packed, Turns
from input_pipeline.batching.grouping import Dimensions


class Memory(NamedTuple):
    """What HRED's decoder starts from and reads at every step."""

    start: list[Vector]
    summary: list[Vector]
    turns: Attended | None = None  # for a model that also attends to them


class HRED(RecurrentModel):
    """A hierarchical encoder whose last state sums the history up for the decoder."""

    reads = ("turns",)

    def setup(self) -> None:
        super().setup()
        self.word_encoder = Bidirectional(GRU, self.width, self.layers, self.dropout)
        self.context_encoder = GRU(self.width)

    def encode(self, batch: Batch) -> Memory:
        return self.remember(self.context_states(batch.turns)[:, :1])

    def attend(self, memory: Memory, s: Vector) -> tuple[list[Vector], Weights]:
        return memory.summary, {}

    def turn_vectors(self, text: Packed) -> Float[Array, "rows *turns 2*width"]:
        """A vector for each turn, from the final states of the word encoder."""
        return final_states(self.word_encoder(self.words(text), text), text)

    def context_states(self, turns: Turns) -> Float[Array, "rows turns width"]:
        """The context encoder's state after each turn, the newest first.

        The encoder reads the turns from the oldest on.
        """
        is_oldest = ~jnp.pad(turns.mask[:, 1:, 0], ((0, 0), (0, 1)))
        x = self.turn_vectors(turns).swapaxes(0, 1)
        return self.context_encoder.along(x, is_oldest.T, reverse=True).swapaxes(0, 1)

    def remember(self, *summary: Vector) -> Memory:
        """The memory of a summary, which starts the decoder and is read at every step."""
        return Memory(self.start_from(*summary), list(summary))

    @nn.nowrap
    def cost(self, dims: Dimensions) -> Any:
        """The cost of the reply and the turns, and a constant for the word encoder."""
        return dims.get("reply", 0) + dims["depth"] / 2 + 100
