"""Dense layers and dropout."""

import math

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from dialogue_jax.layers.loops import reusing


class Dense(nn.Module):
    """Of its inputs joined end to end."""

    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, *inputs: Float[Array, "*batch _"]) -> Float[Array, "*batch features"]:
        shape = (sum(x.shape[-1] for x in inputs), self.features)
        kernel = self.param("kernel", nn.initializers.glorot_uniform(), shape)
        x = jnp.concatenate([x.astype(kernel.dtype) for x in inputs], axis=-1)
        y = reusing(lambda kernel, x: x @ kernel, kernel, x)
        if not self.use_bias:
            return y
        return (y + self.param("bias", nn.initializers.zeros, self.features)).astype(y.dtype)


class Dropout(nn.Module):
    """Active when the model is given a "dropout" key.

    The mask is a hash of each element's index. It fuses with the work around it, whereas
    `jax.random.bernoulli` would take a sixth of a training step on a CPU.
    """

    rate: float

    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        if not self.rate or not self.has_rng("dropout"):
            return x
        offset, salt = jax.random.key_data(self.make_rng("dropout"))[:2]
        bits = jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape) + offset
        bits = (bits ^ bits >> 16) * jnp.uint32(0x85EBCA6B) ^ salt  # MurmurHash3's multipliers
        bits = (bits ^ bits >> 13) * jnp.uint32(0xC2B2AE35)
        return jnp.where(bits >= jnp.uint32(math.floor(self.rate * 2**32)), x / (1 - self.rate), 0)
