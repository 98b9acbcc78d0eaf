"""The bichannel Transformer with context encoding. Numbers refer to the paper's equations.

Attention (1-3), the embeddings (4, 5) and the decoder are those of any Transformer.
"""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, PyTree

from bctce_jax import grafting
from dialogue_jax.families.pretrainable import PretrainableModel
from dialogue_jax.families.transformer import Memory
from dialogue_jax.layers.basic import Dense
from dialogue_jax.layers.blocks import Sizes
from dialogue_jax.layers.embedding import Tokens
from dialogue_jax.layers.packing import left_aligned
from dialogue_jax.layers.positions import RelativePositions
from dialogue_jax.layers.prediction import Pointer, Prediction
from dialogue_jax.layers.transformer import Attend, Encoder, FeedForward, Residual
from input_pipeline.batching.batch import Batch, Text
from input_pipeline.batching.grouping import Dimensions
from input_pipeline.errors import require


class ContextEncoder(nn.Module):
    """An encoder in which each of two channels attends to itself, and then both to both."""

    sizes: Sizes
    layers: int

    @nn.compact
    def __call__(
        self, u: Tokens, dialogue: Text, d: Tokens, document: Text, context: Text
    ) -> Tokens:
        positions = RelativePositions(self.sizes, name="positions")
        in_u, in_d, across = (positions(x.length) for x in (dialogue, document, context))
        for layer in range(self.layers):
            u = Attend(self.sizes, name=f"intra_dialogue_{layer}")(u, dialogue, bias=in_u)  # (6)
            d = Attend(self.sizes, name=f"intra_document_{layer}")(d, document, bias=in_d)  # (7)
            both = jnp.concatenate([u, d])
            both = Attend(self.sizes, name=f"inter_{layer}")(both, context, bias=across)
            u = FeedForward(self.sizes, name=f"feed_dialogue_{layer}")(both[: len(u)])  # (8)
            d = FeedForward(self.sizes, name=f"feed_document_{layer}")(both[len(u) :])
        return Residual(self.sizes, name="end").read(jnp.concatenate([u, d]))


class CopyGate(Dense):
    """A layer that gives the log-odds of generating a token rather than copying it."""

    features: int = 1
    starts_shut: bool = False

    @nn.compact
    def __call__(self, *h: Tokens) -> Float[Array, "tokens 1"]:
        log_odds = super().__call__(*h).astype(jnp.float32)
        if not self.starts_shut:
            return log_odds
        # A bias large enough to shut it would get no gradient. A factor of zero on the odds does.
        opening = self.param("opening", nn.initializers.constant(0.1), ())
        return log_odds - jnp.log(abs(opening) + 1e-12)


class BCTCE(PretrainableModel):
    """A context encoder of two channels, an utterance encoder, and a decoder that reads both."""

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

    @property
    def has_two_channels(self) -> bool:
        return self.bichannel and self.document

    def check(self) -> None:
        super().check()
        require(self.source_count, "the model needs one encoder")

    def setup(self) -> None:
        super().setup()
        self.read_utterance = Encoder(self.sizes, self.layers)
        kind = ContextEncoder if self.has_two_channels else Encoder
        self.read_context = kind(self.sizes, self.layers)
        self.gate = CopyGate(starts_shut=bool(self.pretrained))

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
        gate = self.gate(h)
        weight = nn.logsumexp(logits, axis=-1, keepdims=True) - gate
        pointer = Pointer(weight + log_attention, memory.ids[text.rows])
        return Prediction(logits, pointer, attention | {"copy": nn.sigmoid(-gate[:, 0])})

    @nn.nowrap
    def cost(self, dims: Dimensions) -> Any:
        dialogue, document = dims.get("dialogue", 0), dims.get("document", 0)
        context = dialogue + document + dims.get("reply", 0)
        return dialogue**2 + document**2 + context**2 + 400.0 * self.width

    @nn.nowrap
    def params_from(self, t5: PyTree) -> PyTree:
        encoder = t5["encoder"]
        params = {
            "embed": t5["embed"],
            "decoder": grafting.decoder(t5["decoder"], self.source_count),
        }
        if self.context_encoder:
            is_split = self.has_two_channels
            params["read_context"] = grafting.context_encoder(encoder) if is_split else encoder
        if self.utterance_encoder:
            params["read_utterance"] = encoder
        if self.copying:
            params["gate"] = grafting.shut_gate(self.width)
        return params

    def _context(self, batch: Batch) -> tuple[Tokens, Text]:
        dialogue, document = batch.dialogue if self.history else batch.utterance, batch.document
        context = self.joined(dialogue, document) if self.document else dialogue
        if isinstance(self.read_context, Encoder):
            return self.read_context(self.embed(context), left_aligned(context)), context
        u, d = self.embed(dialogue), self.embed(document)
        return self.read_context(u, dialogue, d, document, left_aligned(context)), context
