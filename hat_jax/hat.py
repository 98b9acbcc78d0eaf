"""Hierarchical attention with topic words. Numbers refer to the paper's equations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from dialogue_jax.layers.additive import AdditiveAttention, Attended
from dialogue_jax.layers.basic import Dense, Dropout
from dialogue_jax.layers.loops import scan
from dialogue_jax.layers.packing import one_step, pack, pad
from dialogue_jax.layers.prediction import Pointer, Prediction
from dialogue_jax.layers.recurrent import GRU, BiGRU, StackedGRU, final_states
from dialogue_jax.model import DialogueModel
from hat_jax.published import HAT_SCORES
from input_pipeline.grouping import Sizes
from input_pipeline.layout import Batch, Text

Vector = Float[Array, "rows hypotheses _"]


class Memory(NamedTuple):
    turns: Attended  # with a leading axis of turns, newest first
    start: list[Vector]
    static: Vector
    topic: Attended | None
    topic_words: Int[Array, "rows topic_words"]
    topic_outputs: Float[Array, "rows topic_words width"] | None


class Step(NamedTuple):
    output: Vector
    word: Vector
    context: Vector
    attention: dict[str, Array]


class HAT(DialogueModel):
    width: int = 512
    embedding: int = 256
    layers: int = 2
    dropout: float = 0.3
    topics: bool = True

    published = HAT_SCORES

    @property
    def reads(self) -> tuple[str, ...]:
        return ("turns", "topic_words") if self.topics else ("turns",)

    def setup(self) -> None:
        self.embed = nn.Embed(
            self.vocab_size, self.embedding, embedding_init=nn.initializers.normal(1.0)
        )
        self.drop = Dropout(self.dropout)
        self.word_encoder = BiGRU(self.width, self.layers, self.dropout)  # (1-5)
        self.utterance_encoder = GRU(self.width)
        self.word_attention, self.static_attention, self.dynamic_attention, self.topic_attention = (
            AdditiveAttention(self.width) for _ in range(4)
        )
        self.bridge = Dense(self.layers * self.width)
        self.decoder = StackedGRU(self.width, self.layers, self.dropout)
        self.vocab_hidden, self.vocab_out = Dense(self.width), Dense(self.vocab_size)
        self.topic_hidden, self.topic_out = Dense(self.width), nn.Embed(self.vocab_size, self.width)

    def encode(self, batch: Batch) -> Memory:
        text = batch.turns
        h = self.word_encoder(self.drop(self.embed(text.ids)), text)
        turns = self.word_attention.source_of_turns(h, text)
        newest = final_states(h, text)[:, :1]
        start = jnp.split(jnp.tanh(self.bridge(newest).astype(jnp.float32)), self.layers, axis=-1)
        levels, _ = self._read_turns(turns, start[-1])
        static, _ = self.static_attention.over(levels, text.mask[..., 0], levels[:, :, 0])  # (9-12)
        if not self.topics:
            return Memory(turns, start, static, None, batch.topic_words, None)
        words = batch.topic_words
        topic = self.topic_attention.source(self.embed(words), jnp.ones(words.shape, bool))
        return Memory(turns, start, static, topic, words, self.topic_out(words).astype(h.dtype))

    def teacher_force(self, memory: Memory, previous: Text) -> Prediction:
        words = pad(self.drop(self.embed(previous.ids)), previous).swapaxes(0, 1)[:, :, None]
        inputs = words, self.decoder.dropout_masks(*words.shape[:-1])
        _, steps = scan(self, lambda s, x: self._advance(memory, s, *x), memory.start, inputs)
        return self._predict(
            memory, jax.tree.map(lambda x: x[:, :, 0].swapaxes(0, 1), steps), previous
        )

    def initial_state(self, memory: Memory, hypotheses: int, steps: int) -> list[Vector]:
        return [state.repeat(hypotheses, axis=1) for state in memory.start]

    def step(
        self,
        memory: Memory,
        state: list[Vector],
        previous: Int[Array, "rows hypotheses"],
        position: Int[Array, ""],
    ) -> tuple[Prediction, list[Vector]]:
        masks = self.decoder.dropout_masks(*previous.shape)
        state, step = self._advance(memory, state, self.embed(previous), masks)
        return self._predict(memory, step, one_step(previous, position)), state

    @nn.nowrap
    def cost(self, sizes: Sizes) -> Any:
        """Every step of the reply reads every turn. The constant stands for the word encoder."""
        return sizes.get("reply", 20) * (3 + sizes["depth"] * (1 + sizes["turns"] / 40)) + 100

    def _read_turns(
        self, turns: Attended, s: Vector
    ) -> tuple[
        Float[Array, "rows hypotheses turns width"], Float[Array, "rows hypotheses turns length"]
    ]:
        """(6-8) From the newest turn back, each one's words are weighed by what followed it."""

        def read(level: Vector, turn: Attended) -> tuple[Vector, tuple[Vector, Array]]:
            summary, weights = self.word_attention(turn, s, level)
            level = jnp.where(turn.mask[:, :1, None], self.utterance_encoder(level, summary), level)
            return level, (level, weights)

        levels, weights = scan(self, read, jnp.zeros_like(s), turns)[1]
        return jnp.moveaxis(levels, 0, 2), jnp.moveaxis(weights, 0, 2)

    def _advance(
        self, memory: Memory, state: list[Vector], word: Vector, masks: list[Vector]
    ) -> tuple[list[Vector], Step]:
        s, attention = state[-1], {}
        levels, attention["words"] = self._read_turns(memory.turns, s)
        is_turn = memory.turns.mask[..., 0].T
        dynamic, attention["turns"] = self.dynamic_attention.over(levels, is_turn, s)  # (13-16)
        context = jnp.concatenate([jnp.broadcast_to(memory.static, s.shape), dynamic], axis=-1)
        inputs = [word, context]
        if memory.topic is not None:  # (17)
            topic, attention["topic"] = self.topic_attention(memory.topic, s, levels[:, :, -1])
            inputs.append(topic)
        state, output = self.decoder(state, masks, *inputs)
        return state, Step(output, word, context, attention)

    def _predict(self, memory: Memory, steps: Step, text: Text) -> Prediction:
        """(18-20) A second head adds to the probability of the topic's words."""
        output, word, context, attention = jax.tree.map(lambda x: pack(x, text), steps)
        logits = self.vocab_out(jnp.tanh(self.vocab_hidden(output, word))).astype(jnp.float32)
        if memory.topic_outputs is None:
            return Prediction(logits, None, attention)
        hidden = pad(jnp.tanh(self.topic_hidden(output, word, context)), text)
        topic_logits = pack(jnp.einsum("rtw,rkw->rtk", hidden, memory.topic_outputs), text).astype(
            jnp.float32
        )
        return Prediction(logits, Pointer(topic_logits, memory.topic_words[text.rows]), attention)
