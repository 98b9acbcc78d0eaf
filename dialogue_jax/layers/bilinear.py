"""Bilinear attention (Luong et al. 2015): softmax(query · W value), scaled by the width's root."""

from flax import linen as nn
from jaxtyping import Array, Float

from dialogue_jax.layers.additive import Attended
from dialogue_jax.layers.attention_products import dot_products
from dialogue_jax.layers.basic import Dense
from dialogue_jax.layers.loops import reusing
from dialogue_jax.layers.packing import pad
from input_pipeline.batching.batch import Text


class BilinearAttention(nn.Module):
    """Attention whose scores are products of the queries with projected values."""

    width: int  # of the query

    def setup(self) -> None:
        self.key = Dense(self.width, use_bias=False)

    def source_of(self, states: Float[Array, "tokens features"], text: Text) -> Attended:
        keys = self.key(states)
        return Attended(pad(keys, text), pad(states.astype(keys.dtype), text), text.mask)

    def __call__(
        self, source: Attended, queries: Float[Array, "rows queries width"]
    ) -> tuple[Float[Array, "rows queries features"], Float[Array, "rows queries length"]]:
        """The summary of a source for each query, and its weights. An empty one gives zeros."""
        return source.weigh(reusing(dot_products, source.keys, queries * self.width**-0.5))
