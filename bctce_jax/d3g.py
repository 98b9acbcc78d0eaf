"""D3G (Li, Bai, Wang and Yuan 2019): a reader of the document, and copying from three sources.

A reconstruction: we had neither its paper nor its code, so every equation here is our own choice.
"""

from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from dialogue_jax.families.recurrent import RecurrentModel, Step, Vector
from dialogue_jax.layers.additive import AdditiveAttention, Attended
from dialogue_jax.layers.basic import Dense
from dialogue_jax.layers.bilinear import BilinearAttention
from dialogue_jax.layers.dot_product import MASKED
from dialogue_jax.layers.packing import pack, pad
from dialogue_jax.layers.prediction import Pointer, Prediction
from dialogue_jax.layers.recurrent import GRU, Bidirectional, final_states
from input_pipeline.batching.batch import Batch, Text
from input_pipeline.errors import require

Tokens = Float[Array, "tokens _"]
State = tuple[list[Vector], Vector]  # of the layers, and the last summary of the sources
_LEAST_WEIGHT = 1e-30  # so that padding has a logarithm


class Memory(NamedTuple):
    """What D3G's decoder starts from, attends to and copies from."""

    start: State
    sources: list[Attended]  # in the order of `reads`
    ids: Int[Array, "rows length"]  # of all three, side by side


class Align(nn.Module):
    """A layer that joins each token with what it finds in another text."""

    @nn.compact
    def __call__(self, x: Tokens, text: Text, other: Tokens, other_text: Text) -> Tokens:
        attention = BilinearAttention(x.shape[-1], name="attention")
        found, _ = attention(attention.source_of(other, other_text), pad(x, text))
        return jnp.concatenate([x, pack(found, text)], axis=-1)


class D3G(RecurrentModel):
    """A recurrent model that aligns the question with the history and the document, and copies."""

    embedding: int = 512
    dropout: float = 0.1

    reads = ("utterance", "earlier", "document")

    def check(self) -> None:
        require(self.width % 2 == 0, "model.width must be even")

    def setup(self) -> None:
        super().setup()
        self.encoder = Bidirectional(GRU, self.width // 2, self.layers, self.dropout)
        self.align_query, self.read_query = Align(), Bidirectional(GRU, self.width // 2)
        self.align_document, self.read_document = Align(), Bidirectional(GRU, self.width // 2)
        self.relevance = Dense(2 * self.width)
        self.attentions = [AdditiveAttention(self.width) for _ in self.reads]
        self.gate = Dense(1 + len(self.reads))

    def encode(self, batch: Batch) -> Memory:
        texts = utterance, earlier, document = batch.utterance, batch.earlier, batch.document
        q, h, d = (self.encoder(self.words(text), text) for text in texts)
        q = self.read_query(self.align_query(q, utterance, h, earlier), utterance)
        z = self.align_document(d, document, q, utterance)
        r = self.read_document(nn.sigmoid(self.relevance(z)) * z, document)

        states = self.start_from(
            *(final_states(*x)[:, None] for x in ((q, utterance), (r, document)))
        )
        no_summary = jnp.zeros((len(document.grid), 1, len(texts) * self.width))
        sources = list(map(AdditiveAttention.source_of, self.attentions, (q, h, r), texts))
        return Memory((states, no_summary), sources, jnp.hstack([pad(t.ids, t) for t in texts]))

    def advance(
        self, memory: Memory, state: State, word: Vector, masks: list[Vector]
    ) -> tuple[State, Step]:
        states, context = state
        states, s = self.decoder(states, masks, word, context)
        pairs = zip(self.attentions, memory.sources, strict=True)
        summaries, weights = zip(*(attend(source, s) for attend, source in pairs), strict=True)
        context = jnp.concatenate(summaries, axis=-1, dtype=jnp.float32)
        attention = dict(zip(self.reads, weights, strict=True))
        return (states, context), Step(s, word, [context], attention)

    def predict(self, memory: Memory, step: Step, text: Text) -> Prediction:
        """Shares the probability, by a gate, among the vocabulary and the three sources."""
        logits = self.vocab_out(jnp.tanh(self.vocab_hidden(step.output, *step.context)))
        gate = self.gate(step.output, *step.context, step.word).astype(jnp.float32)
        generated = gate[:, :1] + nn.log_softmax(logits.astype(jnp.float32))
        copied = [
            jnp.where(
                source.mask[text.rows],
                gate[:, n, None] + jnp.log(step.attention[name].clip(_LEAST_WEIGHT)),
                MASKED,
            )
            for n, (name, source) in enumerate(zip(self.reads, memory.sources, strict=True), 1)
        ]
        pointer = Pointer(jnp.hstack(copied), memory.ids[text.rows])
        return Prediction(generated, pointer, step.attention)
