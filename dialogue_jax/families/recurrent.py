"""Models that write with a recurrent decoder."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from dialogue_jax.layers.basic import Dense, Dropout
from dialogue_jax.layers.loops import scan
from dialogue_jax.layers.packing import one_step, pack, pad
from dialogue_jax.layers.prediction import Prediction
from dialogue_jax.layers.recurrent import GRU, Cell, Stack
from dialogue_jax.layers.tied import TiedEmbed, TiedOutput
from dialogue_jax.model import DialogueModel, Memory, State
from input_pipeline.batching.batch import Batch, Packed, Text

Vector = Float[Array, "rows hypotheses _"]
Weights = dict[str, Float[Array, "rows hypotheses ..."]]  # of attention, by what they are on


class Step(NamedTuple):
    """What one step hands to the output layer, which runs after the loop on real tokens only."""

    output: Vector
    word: Vector
    context: list[Vector]
    attention: Weights


class RecurrentModel(DialogueModel):
    """A model that writes with a recurrent decoder.

    Its memory has a field `start`: the decoder's first state, for one hypothesis.
    """

    width: int = 512
    embedding: int = 256
    layers: int = 2
    dropout: float = 0.3
    tied: bool = False  # words are scored by the table that embeds them

    cell: ClassVar[type[Cell]] = GRU

    def setup(self) -> None:
        if self.tied:
            self.embed: nn.Embed = TiedEmbed(self.vocab_size, self.embedding)
            self.vocab_out: Dense | TiedOutput = TiedOutput(self.embed)
        else:
            unit_normal = nn.initializers.normal(1.0)
            self.embed = nn.Embed(self.vocab_size, self.embedding, embedding_init=unit_normal)
            self.vocab_out = Dense(self.vocab_size)
        self.drop = Dropout(self.dropout)
        self.bridge = Dense(self.layers * self.cell.parts * self.width)
        self.decoder = Stack(self.cell, self.width, self.layers, self.dropout)
        self.vocab_hidden = Dense(self.width)

    @nn.nowrap
    def initial_params(
        self, key: PRNGKeyArray, example: Batch, unigram: Float[Array, " vocab"] | None = None
    ) -> PyTree:
        """The first parameters, with the output's bias at the frequencies of words.

        Left to learn the frequencies of words, the last tanh saturates, and may stay so.
        """
        params = super().initial_params(key, example)
        if unigram is not None:
            params["vocab_out"]["bias"] = unigram + jnp.log(self.vocab_size)
        return params

    def words(self, text: Packed) -> Float[Array, "tokens embedding"]:
        """The embedding of each token, with dropout."""
        return self.drop(self.embed(text.ids))

    def start_from(self, *summary: Vector) -> list[Vector]:
        """A first state for each layer of the decoder, from a summary of the input."""
        return jnp.split(jnp.tanh(self.bridge(*summary).astype(jnp.float32)), self.layers, axis=-1)

    def attend(self, memory: Memory, s: Vector) -> tuple[list[Vector], Weights]:
        """What the decoder reads beside the previous word, given its state."""
        raise NotImplementedError

    def advance(
        self, memory: Memory, state: State, word: Vector, masks: list[Vector]
    ) -> tuple[State, Step]:
        """One step of the decoder, before its output layer."""
        context, attention = self.attend(memory, state[-1])
        context = [jnp.broadcast_to(x, (*word.shape[:2], x.shape[-1])) for x in context]
        state, output = self.decoder(state, masks, word, *context)
        return state, Step(output, word, context, attention)

    def predict(self, memory: Memory, step: Step, text: Text) -> Prediction:
        """The distribution of each next token. `step` has a row for each token of `text`."""
        logits = self.vocab_out(jnp.tanh(self.vocab_hidden(step.output, step.word)))
        return Prediction(logits.astype(jnp.float32), None, step.attention)

    def teacher_force(self, memory: Memory, previous: Text) -> Prediction:
        words = pad(self.words(previous), previous).swapaxes(0, 1)[:, :, None]
        inputs = words, self.decoder.dropout_masks(*words.shape[:-1])
        _, steps = scan(self, lambda s, x: self.advance(memory, s, *x), memory.start, inputs)
        packed = jax.tree.map(lambda x: pack(x[:, :, 0].swapaxes(0, 1), previous), steps)
        return self.predict(memory, packed, previous)

    def initial_state(self, memory: Memory, hypotheses: int, steps: int) -> State:
        return jax.tree.map(lambda x: x.repeat(hypotheses, axis=1), memory.start)

    def step(
        self,
        memory: Memory,
        state: State,
        previous: Int[Array, "rows hypotheses"],
        position: Int[Array, ""],
    ) -> tuple[Prediction, State]:
        masks, text = self.decoder.dropout_masks(*previous.shape), one_step(previous, position)
        state, step = self.advance(memory, state, self.embed(previous), masks)
        return self.predict(memory, jax.tree.map(lambda x: pack(x, text), step), text), state
