"""The bichannel Transformer with context encoding. Numbers refer to the paper's equations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Int

from bctce_jax.published import BCTCE_SCORES
from dialogue_jax.layers.attention import Source
from dialogue_jax.layers.basic import Dense
from dialogue_jax.layers.packing import join, one_step, pad
from dialogue_jax.layers.prediction import Pointer, Prediction
from dialogue_jax.layers.transformer import (
    Attend,
    Decoder,
    Embedding,
    Encoder,
    FeedForward,
    Sizes,
    Tokens,
)
from dialogue_jax.model import DialogueModel
from input_pipeline import grouping
from input_pipeline.errors import require
from input_pipeline.layout import Batch, Text


class ContextEncoder(nn.Module):
    """Each channel attends to itself, then both to both."""

    sizes: Sizes
    layers: int

    @nn.compact
    def __call__(self, u: Tokens, dialogue: Text, d: Tokens, document: Text) -> Tokens:
        context = join(dialogue, document)
        for layer in range(self.layers):
            u = Attend(self.sizes, name=f"intra_dialogue_{layer}")(u, dialogue)  # (6)
            d = Attend(self.sizes, name=f"intra_document_{layer}")(d, document)  # (7)
            both = Attend(self.sizes, name=f"inter_{layer}")(jnp.concatenate([u, d]), context)
            u = FeedForward(self.sizes, name=f"feed_dialogue_{layer}")(both[: len(u)])  # (8)
            d = FeedForward(self.sizes, name=f"feed_document_{layer}")(both[len(u) :])
        return jnp.concatenate([u, d])


class Memory(NamedTuple):
    sources: list[list[Source]]  # for each decoder layer: the context, then the utterance
    copyable: Int[Array, "rows length"]  # the ids under the first source


class BCTCE(DialogueModel):
    width: int = 512
    heads: int = 8
    inner: int = 2048
    layers: int = 4
    dropout: float = 0.1
    # The ablations of section 4.6.
    copying: bool = False
    document: bool = True
    history: bool = True
    bichannel: bool = True
    context_encoder: bool = True
    utterance_encoder: bool = True

    published = BCTCE_SCORES

    @property
    def reads(self) -> tuple[str, ...]:
        wanted = {
            "utterance": self.utterance_encoder or not self.history,
            "dialogue": self.context_encoder and self.history,
            "document": self.context_encoder and self.document,
        }
        return tuple(name for name in wanted if wanted[name])

    def setup(self) -> None:
        require(self.width % (2 * self.heads) == 0, "model.width must divide by twice model.heads")
        require(self.context_encoder or self.utterance_encoder, "the model needs one encoder")
        sizes = Sizes(self.width, self.heads, self.inner, self.dropout)
        self.embed = Embedding(self.vocab_size, sizes)  # (4, 5)
        self.read_utterance = Encoder(sizes, self.layers)
        two_channels = self.bichannel and self.document
        self.read_context = (ContextEncoder if two_channels else Encoder)(sizes, self.layers)
        self.decoder = Decoder(sizes, self.layers, self.context_encoder + self.utterance_encoder)
        self.gate = Dense(1)

    def encode(self, batch: Batch) -> Memory:
        encoded = [self._context(batch)] if self.context_encoder else []
        if self.utterance_encoder:
            utterance = batch.utterance
            encoded.append((self.read_utterance(self.embed(utterance), utterance), utterance))
        _, first = encoded[0]
        return Memory(self.decoder.sources(encoded), pad(first.ids, first))

    def teacher_force(self, memory: Memory, previous: Text) -> Prediction:
        return self._decode(memory, previous, None)[0]

    def initial_state(self, memory: Memory, hypotheses: int, steps: int) -> list[Source]:
        caches = self.decoder.empty_caches(memory.sources, hypotheses, steps)
        return jax.tree.map(lambda x: x.reshape(-1, hypotheses, *x.shape[1:]), caches)

    def step(
        self,
        memory: Memory,
        state: list[Source],
        previous: Int[Array, "rows hypotheses"],
        position: Int[Array, ""],
    ) -> tuple[Prediction, list[Source]]:
        caches = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), state)
        prediction, caches = self._decode(memory, one_step(previous, position), caches)
        return prediction, jax.tree.map(lambda x, like: x.reshape(like.shape), caches, state)

    @nn.nowrap
    def cost(self, sizes: grouping.Sizes) -> Any:
        """Only attention sees padding. The constant stands for the dense layers."""
        dialogue, document = sizes.get("dialogue", 0), sizes.get("document", 0)
        context = dialogue + document + sizes.get("reply", 0)
        return dialogue**2 + document**2 + context**2 + 400.0 * self.width

    def _context(self, batch: Batch) -> tuple[Tokens, Text]:
        dialogue, document = batch.dialogue if self.history else batch.utterance, batch.document
        context = join(dialogue, document) if self.document else dialogue
        if isinstance(self.read_context, Encoder):
            return self.read_context(self.embed(context), context), context
        u, d = self.embed(dialogue), self.embed(document)
        return self.read_context(u, dialogue, d, document), context

    def _decode(
        self, memory: Memory, previous: Text, caches: list[Source] | None
    ) -> tuple[Prediction, list[Source]]:
        h, caches, log_attention = self.decoder(
            self.embed(previous), previous, memory.sources, caches
        )
        logits = self.embed.logits(h)  # (9)
        attention = {"context": jnp.exp(log_attention)}  # (14)
        if not self.copying:
            return Prediction(logits, None, attention), caches
        # (15, 16): p_gen = sigmoid(gate), so copying weighs exp(-gate) times all the vocabulary.
        gate = self.gate(h).astype(jnp.float32)
        weight = nn.logsumexp(logits, axis=-1, keepdims=True) - gate
        pointer = Pointer(weight + log_attention, memory.copyable[previous.rows])
        return Prediction(logits, pointer, attention | {"copy": nn.sigmoid(-gate[:, 0])}), caches
