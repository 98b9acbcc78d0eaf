"""Models that write with a Transformer decoder."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from dialogue_jax.layers.attention import Source
from dialogue_jax.layers.blocks import Sizes
from dialogue_jax.layers.embedding import Embedding, Tokens
from dialogue_jax.layers.packing import consecutive, one_step, pad
from dialogue_jax.layers.prediction import Prediction
from dialogue_jax.layers.transformer import Decoder
from dialogue_jax.model import DialogueModel
from input_pipeline.batching.batch import Text
from input_pipeline.batching.grouping import Dimensions
from input_pipeline.errors import require


class Memory(NamedTuple):
    """What a Transformer's decoder attends to."""

    sources: list[list[Source]]  # for each decoder layer
    ids: Int[Array, "rows length"]  # under the first source


class TransformerModel(DialogueModel):
    """A model that writes with a Transformer decoder.

    Its `encode` ends with `remember`, given as many texts as `source_count` says.
    """

    width: int = 512
    heads: int = 8
    inner: int = 2048
    layers: int = 4
    dropout: float = 0.1
    norm_first: bool = False
    qk_norm: bool = False

    learned_positions = False

    @property
    def source_count(self) -> int:
        return 1

    @property
    def sizes(self) -> Sizes:
        return Sizes(
            self.width, self.heads, self.inner, self.dropout, self.norm_first, self.qk_norm
        )

    def check(self) -> None:
        require(self.width % (2 * self.heads) == 0, "model.width must divide by twice model.heads")

    def setup(self) -> None:
        self.embed: Any = Embedding(self.vocab_size, self.sizes, self.learned_positions)
        self.decoder = Decoder(self.sizes, self.layers, self.source_count)

    def remember(self, *encoded: tuple[Tokens, Text]) -> Memory:
        """The memory of some encoded texts, to which each decoder layer attends in turn."""
        _, first = encoded[0]
        return Memory(self.decoder.sources(*encoded), pad(first.ids, first))

    def predict(
        self, memory: Memory, h: Tokens, log_attention: Float[Array, "tokens length"], text: Text
    ) -> Prediction:
        """The distribution of each next token, from the decoder's output."""
        return Prediction(self.embed.logits(h), None, {"context": jnp.exp(log_attention)})

    def teacher_force(self, memory: Memory, previous: Text) -> Prediction:
        return self._decode(memory, previous, None)[0]

    def initial_state(self, memory: Memory, hypotheses: int, steps: int) -> list[Source]:
        return self.decoder.empty_caches(memory.sources, hypotheses, steps)

    def step(
        self,
        memory: Memory,
        state: list[Source],
        previous: Int[Array, "rows hypotheses"],
        position: Int[Array, ""],
    ) -> tuple[Prediction, list[Source] | None]:
        return self._decode(memory, one_step(previous, position), state)

    def step_through(
        self,
        memory: Memory,
        state: list[Source],
        previous: Int[Array, " tokens"],
        position: Int[Array, ""],
    ) -> tuple[Prediction, list[Source] | None]:
        return self._decode(memory, consecutive(previous[None], position), state)

    @nn.nowrap
    def cost(self, dims: Dimensions) -> Any:
        """The cost of attention, which alone sees padding, and a constant for the rest."""
        return sum(dims.values()) ** 2 + 200.0 * self.width

    def _decode(
        self, memory: Memory, text: Text, caches: list[Source] | None
    ) -> tuple[Prediction, list[Source] | None]:
        h, caches, log_attention = self.decoder(self.embed(text), text, memory.sources, caches)
        return self.predict(memory, h, log_attention, text), caches
