"""HRAN (Xing et al. 2018): attention over words, then over turns, anew at every step.

Numbers refer to the equations of HAT's paper, which takes these over.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from dialogue_jax.families.recurrent import RecurrentModel, Vector, Weights
from dialogue_jax.layers.additive import AdditiveAttention, ChunkedTurn
from dialogue_jax.layers.loops import scan
from dialogue_jax.layers.recurrent import GRU, Bidirectional, final_states
from input_pipeline.batching.batch import Batch, Turns
from input_pipeline.batching.grouping import Dimensions

Levels = Float[Array, "rows hypotheses turns width"]  # the states of the utterance encoder


class Memory(NamedTuple):
    """What HRAN's decoder starts from and attends to."""

    start: list[Vector]
    turns: ChunkedTurn  # with a leading axis of turns, newest first


class HRAN(RecurrentModel):
    """A hierarchical encoder whose words and turns are weighed anew for each token of the reply."""

    @property
    def reads(self) -> tuple[str, ...]:
        return ("turns",)

    def setup(self) -> None:
        super().setup()
        self.word_encoder = Bidirectional(GRU, self.width, self.layers, self.dropout)  # (1-5)
        self.utterance_encoder = GRU(self.width)
        self.word_attention = AdditiveAttention(self.width)
        self.dynamic_attention = AdditiveAttention(self.width)

    def encode(self, batch: Batch) -> Any:
        text = batch.turns
        h = self.word_encoder(self.words(text), text)
        return Memory(self.start_from(final_states(h, text)[:, :1]), self.turn_sources(h, text))

    def attend(self, memory: Any, s: Vector) -> tuple[list[Vector], Weights]:
        context, _, attention = self.attend_to_turns(memory.turns, s)
        return [context], attention

    def turn_sources(self, h: Float[Array, "tokens 2*width"], text: Turns) -> ChunkedTurn:
        """The words of each turn, ready to be attended to.

        The input layer of the utterance encoder is linear, so it can take each word once, before
        any weighing.
        """
        return self.word_attention.turns_of(h, self.utterance_encoder.input(h), text)

    def read_turns(
        self, turns: ChunkedTurn, s: Vector
    ) -> tuple[Levels, Vector, Float[Array, "rows hypotheses turns length"]]:
        """(6-8) Reads the turns from the newest back, weighing their words by what followed."""

        def read(level: Vector, turn: ChunkedTurn) -> tuple[Vector, tuple[Vector, Array]]:
            summary, weights = self.word_attention.over_turn(turn, s, level)
            advanced = self.utterance_encoder.advance(level, summary.astype(jnp.float32))
            level = jnp.where(turn.mask[:, :1, None], advanced, level)
            return level, (level, weights)

        start, has_words = jnp.zeros_like(s), turns.mask.any((1, 2))
        last, (levels, weights) = scan(self, read, start, turns, needed=has_words)
        return jnp.moveaxis(levels, 0, 2), last, jnp.moveaxis(weights, 0, 2)

    def attend_to_turns(self, turns: ChunkedTurn, s: Vector) -> tuple[Vector, Vector, Weights]:
        """(13-16) The turns' summary, the utterance encoder's last state, and the weights."""
        levels, last, on_words = self.read_turns(turns, s)
        context, on_turns = self.dynamic_attention.over(levels, turns.mask[..., 0].T, s)
        return context, last, {"turns": on_turns[..., None] * on_words}

    @nn.nowrap
    def cost(self, dims: Dimensions) -> Any:
        """The cost of reading every turn at every step, and a constant for the word encoder."""
        return dims.get("reply", 20) * (2.5 + dims["depth"]) + 150
