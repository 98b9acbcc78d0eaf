"""The bichannel Transformer with context encoding. Numbers refer to the paper's equations.

Attention (1-3), the embeddings (4, 5) and the decoder are those of any Transformer.
"""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from dialogue_jax.families.transformer import Memory, TransformerModel
from dialogue_jax.layers.basic import Dense
from dialogue_jax.layers.packing import closed_up, join
from dialogue_jax.layers.prediction import Pointer, Prediction
from dialogue_jax.layers.transformer import Attend, Encoder, FeedForward, Residual, Sizes, Tokens
from input_pipeline import grouping
from input_pipeline.errors import require
from input_pipeline.layout import Batch, Text


class ContextEncoder(nn.Module):
    """Each channel attends to itself, then both to both."""

    sizes: Sizes
    layers: int

    @nn.compact
    def __call__(self, u: Tokens, dialogue: Text, d: Tokens, document: Text) -> Tokens:
        context = closed_up(join(dialogue, document))
        for layer in range(self.layers):
            u = Attend(self.sizes, name=f"intra_dialogue_{layer}")(u, dialogue)  # (6)
            d = Attend(self.sizes, name=f"intra_document_{layer}")(d, document)  # (7)
            both = Attend(self.sizes, name=f"inter_{layer}")(jnp.concatenate([u, d]), context)
            u = FeedForward(self.sizes, name=f"feed_dialogue_{layer}")(both[: len(u)])  # (8)
            d = FeedForward(self.sizes, name=f"feed_document_{layer}")(both[len(u) :])
        return Residual(self.sizes, name="end").read(jnp.concatenate([u, d]))


class BCTCE(TransformerModel):
    # The ablations of section 4.6.
    copying: bool = False
    document: bool = True
    history: bool = True
    bichannel: bool = True
    context_encoder: bool = True
    utterance_encoder: bool = True

    @property
    def reads(self) -> tuple[str, ...]:
        wanted = {
            "utterance": self.utterance_encoder or not self.history,
            "dialogue": self.context_encoder and self.history,
            "document": self.context_encoder and self.document,
        }
        return tuple(name for name in wanted if wanted[name])

    @property
    def context(self) -> tuple[str, ...]:
        dialogue = "dialogue" if "dialogue" in self.reads else "utterance"
        return (dialogue, "document") if self.reads_documents else (dialogue,)

    @property
    def source_count(self) -> int:
        return self.context_encoder + self.utterance_encoder

    def check(self) -> None:
        super().check()
        require(self.source_count, "the model needs one encoder")

    def setup(self) -> None:
        super().setup()
        self.read_utterance = Encoder(self.sizes, self.layers)
        two_channels = self.bichannel and self.document
        self.read_context = (ContextEncoder if two_channels else Encoder)(self.sizes, self.layers)
        self.gate = Dense(1)

    def encode(self, batch: Batch) -> Memory:
        encoded = [self._context(batch)] if self.context_encoder else []
        if self.utterance_encoder:
            utterance = batch.utterance
            encoded.append((self.read_utterance(self.embed(utterance), utterance), utterance))
        return self.remember(*encoded)

    def predict(
        self, memory: Memory, h: Tokens, log_attention: Float[Array, "tokens length"], text: Text
    ) -> Prediction:
        logits = self.embed.logits(h)  # (9)
        attention = {"context": jnp.exp(log_attention)}  # (14)
        if not self.copying:
            return Prediction(logits, None, attention)
        # (15, 16): p_gen = sigmoid(gate), so copying weighs exp(-gate) times all the vocabulary.
        gate = self.gate(h).astype(jnp.float32)
        weight = nn.logsumexp(logits, axis=-1, keepdims=True) - gate
        pointer = Pointer(weight + log_attention, memory.ids[text.rows])
        return Prediction(logits, pointer, attention | {"copy": nn.sigmoid(-gate[:, 0])})

    @nn.nowrap
    def cost(self, sizes: grouping.Sizes) -> Any:
        dialogue, document = sizes.get("dialogue", 0), sizes.get("document", 0)
        context = dialogue + document + sizes.get("reply", 0)
        return dialogue**2 + document**2 + context**2 + 400.0 * self.width

    def _context(self, batch: Batch) -> tuple[Tokens, Text]:
        dialogue, document = batch.dialogue if self.history else batch.utterance, batch.document
        context = join(dialogue, document) if self.document else dialogue
        if isinstance(self.read_context, Encoder):
            return self.read_context(self.embed(context), closed_up(context)), context
        u, d = self.embed(dialogue), self.embed(document)
        return self.read_context(u, dialogue, d, document), context
