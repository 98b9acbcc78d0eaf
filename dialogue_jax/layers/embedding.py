"""From token ids to a Transformer's vectors, and from those to a score for every token."""

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from dialogue_jax.layers.basic import Dropout
from dialogue_jax.layers.blocks import Sizes
from dialogue_jax.layers.dot_product import MASKED
from dialogue_jax.layers.positions import Positions
from dialogue_jax.layers.products import is_float32_on_cpu, times_kernel, times_transposed
from input_pipeline.batching.batch import Packed
from input_pipeline.tokens.tokenizer import PAD

Tokens = Float[Array, "tokens width"]


class Embedding(nn.Module):
    """Embeds words and their positions, and scores every word with the same table."""

    vocab_size: int
    sizes: Sizes
    learned_positions: bool = False

    def setup(self) -> None:
        width = self.sizes.width
        self.table = self.param(
            "table", nn.initializers.normal(width**-0.5), (self.vocab_size, width)
        )
        self.place = Positions(width, self.learned_positions)
        self.drop = Dropout(self.sizes.dropout)

    def __call__(self, text: Packed) -> Tokens:
        return self.drop(self.words(text) + self.place(text))

    def words(self, text: Packed) -> Tokens:
        return self.table[text.ids] * self.sizes.width**0.5

    def logits(self, x: Tokens) -> Float[Array, "tokens vocab"]:
        return times_transposed(x, self.table.astype(x.dtype)).astype(jnp.float32)


class UntiedEmbedding(nn.Module):
    """Embeds words with no positions, and scores every word with another table."""

    vocab_size: int
    sizes: Sizes

    def setup(self) -> None:
        width, normal = self.sizes.width, nn.initializers.normal
        self.table = self.param("table", normal(1), (self.vocab_size, width))
        self.kernel = self.param("kernel", normal(width**-0.5), (width, self.vocab_size))
        self.drop = Dropout(self.sizes.dropout)

    def __call__(self, text: Packed) -> Tokens:
        return self.drop(self.table[text.ids])

    def logits(self, x: Tokens) -> Float[Array, "tokens vocab"]:
        """The score of every word. Padding has none, since T5 also starts with that token."""
        if is_float32_on_cpu(self.kernel):
            logits = times_kernel(self, x, self.kernel)
        else:
            logits = jnp.dot(x, self.kernel, preferred_element_type=jnp.float32)
        return jnp.where(jnp.arange(self.vocab_size) == PAD, MASKED, logits)
