"""HAT: HRAN, with a static summary of the turns and with topic words.

Numbers refer to the paper's equations.
"""

from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from dialogue_jax.families.recurrent import Step, Vector, Weights
from dialogue_jax.layers.additive import AdditiveAttention, Attended, ChunkedTurn
from dialogue_jax.layers.attention_products import dot_products
from dialogue_jax.layers.basic import Dense
from dialogue_jax.layers.copying import Copyable, Copying
from dialogue_jax.layers.packing import pack, pad
from dialogue_jax.layers.prediction import Pointer, Prediction
from dialogue_jax.layers.recurrent import final_states
from hat_jax.hran import HRAN
from input_pipeline.batching.batch import Batch, Text, Turns


class Topic(NamedTuple):
    """The words of each row's topic, ready to be attended to and pointed at."""

    words: Int[Array, "rows topic_words"]
    source: Attended
    outputs: Float[Array, "rows topic_words width"]


class Memory(NamedTuple):
    """What HAT's decoder starts from and reads. The parts that an ablation removes are None."""

    start: list[Vector]
    turns: ChunkedTurn | None
    static: Vector
    topic: Topic | None
    copyable: Copyable | None


class HAT(HRAN):
    """HRAN, with a static summary of the turns, and with attention and a pointer on topic words."""

    # The ablations of tables 10 to 15.
    topics: bool = True
    attention: bool = True
    copying: bool = False  # from the turns; not in the paper

    @property
    def reads(self) -> tuple[str, ...]:
        return ("turns", "topic_words") if self.topics else ("turns",)

    @property
    def pointer_label(self) -> str:
        return " or ".join(["copied"] * self.copying + ["from the topic"] * self.topics)

    def setup(self) -> None:
        super().setup()
        self.static_attention = AdditiveAttention(self.width)
        self.topic_attention = AdditiveAttention(self.width)
        self.topic_hidden, self.topic_out = Dense(self.width), nn.Embed(self.vocab_size, self.width)
        self.copy_head = Copying(self.width)

    def encode(self, batch: Batch) -> Memory:
        text, is_turn = batch.turns, batch.turns.mask[..., 0]
        h = self.word_encoder(self.words(text), text)
        finals = final_states(h, text)
        start = self.start_from(finals[:, :1])
        topic = self._topic(batch.topic_words) if self.topics else None
        copyable = self.copy_head.source_of(h, text) if self.copying else None
        if not self.attention:
            return Memory(start, None, self._last_level(finals, text), topic, copyable)
        turns = self.turn_sources(h, text)
        levels, _, _ = self.read_turns(turns, start[-1])
        static, _ = self.static_attention.over(levels, is_turn, levels[:, :, 0])  # (9-12)
        return Memory(start, turns, static, topic, copyable)

    def attend(self, memory: Memory, s: Vector) -> tuple[list[Vector], Weights]:
        last_level = jnp.broadcast_to(memory.static, s.shape)
        context, attention = [memory.static], Weights()
        if memory.turns is not None:
            dynamic, last_level, attention = self.attend_to_turns(memory.turns, s)
            context.append(dynamic)
        if memory.topic is not None:  # (17)
            topic, weights = self.topic_attention(memory.topic.source, s, last_level)
            attention |= {"topic_words": weights}
            context.append(topic)
        return context, attention

    def predict(self, memory: Memory, step: Step, text: Text) -> Prediction:
        prediction = super().predict(memory, step, text)
        if memory.topic is not None:
            prediction = prediction.plus(self._topic_head(memory.topic, step, text))
        if memory.copyable is not None:
            copies = self.copy_head(memory.copyable, text, step.output, step.word)
            attention = step.attention | {"turns": nn.softmax(copies.logits)}
            prediction = prediction.plus(copies)._replace(attention=attention)
        return prediction

    def _topic_head(self, topic: Topic, step: Step, text: Text) -> Pointer:
        """(18-20) The pointer that adds to the probability of the topic's words."""
        hidden = jnp.tanh(self.topic_hidden(step.output, step.word, *step.context[:-1]))
        logits = pack(dot_products(topic.outputs, pad(hidden, text)), text)
        return Pointer(logits, topic.words[text.rows])

    def _topic(self, words: Int[Array, "rows topic_words"]) -> Topic:
        source = self.topic_attention.source(self.embed(words), jnp.ones(words.shape, bool))
        return Topic(words, source, self.topic_out(words).astype(source.values.dtype))

    def _last_level(self, finals: Float[Array, "rows turns 2*width"], text: Turns) -> Vector:
        """The summary of the turns without attention: the utterance encoder's last state.

        Each turn is given to that encoder as the final states of its words.
        """
        is_turn = text.mask[..., 0]
        levels = self.utterance_encoder.along(finals.swapaxes(0, 1), ~is_turn.T).swapaxes(0, 1)
        return jnp.take_along_axis(levels, is_turn.sum(1).clip(1)[:, None, None] - 1, axis=1)
