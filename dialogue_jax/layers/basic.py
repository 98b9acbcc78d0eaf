"""Dense layers and dropout."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from dialogue_jax.layers.products import times_kernel


class Dense(nn.Module):
    """A linear layer over its inputs, concatenated."""

    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, *inputs: Float[Array, "*batch _"]) -> Float[Array, "*batch features"]:
        shape = (sum(x.shape[-1] for x in inputs), self.features)
        kernel = self.param("kernel", nn.initializers.glorot_uniform(), shape)
        x = jnp.concatenate([x.astype(kernel.dtype) for x in inputs], axis=-1)
        # As one matrix: with more axes, XLA's CPU backend transposes the gradient in memory.
        y = times_kernel(self, x.reshape(-1, len(kernel)), kernel)
        y = y.reshape(*x.shape[:-1], self.features)
        if not self.use_bias:
            return y
        return (y + self.param("bias", nn.initializers.zeros, self.features)).astype(y.dtype)


class Dropout(nn.Module):
    """Dropout that is active when the model is given a "dropout" key."""

    rate: float

    def __call__(self, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        if not self.rate or not self.has_rng("dropout"):
            return x
        dropped = jax.random.bits(self.make_rng("dropout"), x.shape) < jnp.uint32(self.rate * 2**32)
        return jnp.where(dropped, 0, x / (1 - self.rate))
