"""WSeq (Tian et al. 2017): HRED, with each turn weighed by its likeness to the newest."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from dialogue_jax.layers.dot_product import MASKED
from dialogue_jax.layers.packing import pad
from hat_jax.hred import HRED, Memory
from input_pipeline.batching.batch import Batch


class WSeq(HRED):
    """HRED, whose summary weighs each turn by its cosine with the newest."""

    def encode(self, batch: Batch) -> Memory:
        turns = batch.turns
        bags = pad(self.embed(turns.ids), turns).sum(2)
        units = bags * jax.lax.rsqrt((bags**2).sum(-1, keepdims=True) + 1e-6)  # padding is zero
        cosines = (units * units[:, :1]).sum(-1)
        weights = nn.softmax(jnp.where(turns.mask[..., 0], cosines, MASKED))
        summary = (weights[..., None] * self.context_states(turns)).sum(1, keepdims=True)
        return self.remember(summary)
