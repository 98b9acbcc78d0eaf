"""SEQ and SEQS (Zhou, Prabhumoye and Black 2018): LSTMs with Luong's attention on the dialogue."""

from typing import NamedTuple

import jax.numpy as jnp

from dialogue_jax.families.recurrent import RecurrentModel, Step, Vector
from dialogue_jax.layers.additive import Attended
from dialogue_jax.layers.bilinear import BilinearAttention
from dialogue_jax.layers.prediction import Prediction
from dialogue_jax.layers.recurrent import LSTM, Bidirectional, final_states
from input_pipeline.batching.batch import Batch, Text
from input_pipeline.errors import require

State = tuple[list[Vector], Vector]  # of the layers, and the last output, which is fed back


class Memory(NamedTuple):
    """What SEQ's decoder starts from and reads."""

    start: State
    dialogue: Attended
    constants: list[Vector]  # read at every step


class SEQ(RecurrentModel):
    """An LSTM encoder and decoder, with attention on the dialogue and input feeding."""

    embedding: int = 512
    dropout: float = 0.1
    history: bool = True  # without it, the newest turn alone

    cell = LSTM

    @property
    def reads(self) -> tuple[str, ...]:
        return ("dialogue" if self.history else "utterance",)

    def check(self) -> None:
        require(self.width % 2 == 0, "model.width must be even")

    def setup(self) -> None:
        super().setup()
        self.encoder = Bidirectional(LSTM, self.width // 2, self.layers, self.dropout)
        self.attention = BilinearAttention(self.width)

    def encode(self, batch: Batch) -> Memory:
        text = batch.dialogue if self.history else batch.utterance
        h = self.encoder(self.words(text), text)
        states = self.start_from(final_states(h, text)[:, None])
        no_output = jnp.zeros((len(text.grid), 1, self.width))
        return Memory((states, no_output), self.attention.source_of(h, text), [])

    def advance(
        self, memory: Memory, state: State, word: Vector, masks: list[Vector]
    ) -> tuple[State, Step]:
        states, output = state
        constants = [jnp.broadcast_to(x, output.shape) for x in memory.constants]
        states, s = self.decoder(states, masks, word, output, *constants)
        context, weights = self.attention(memory.dialogue, s)
        output = jnp.tanh(self.vocab_hidden(context, s).astype(jnp.float32))
        return (states, output), Step(output, word, [context], {"dialogue": weights})

    def predict(self, memory: Memory, step: Step, text: Text) -> Prediction:
        return Prediction(self.vocab_out(step.output).astype(jnp.float32), None, step.attention)


class SEQS(SEQ):
    """SEQ, whose encoder also sums the document up in a vector that is read at every step."""

    @property
    def reads(self) -> tuple[str, ...]:
        return (*super().reads, "document")

    def encode(self, batch: Batch) -> Memory:
        text = batch.document
        summary = final_states(self.encoder(self.words(text), text), text)[:, None]
        return super().encode(batch)._replace(constants=[summary])
