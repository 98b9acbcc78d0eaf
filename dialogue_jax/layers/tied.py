"""One table of words for a recurrent model's input and output (Press and Wolf 2017)."""

from flax import linen as nn
from jaxtyping import Array, Float, Int

from dialogue_jax.layers.basic import Dense
from dialogue_jax.layers.products import times_transposed


class TiedEmbed(nn.Embed):
    """An embedding whose table also scores words.

    Its rows start at unit length, to give scores. As inputs they are scaled to unit variance.
    """

    def __call__(self, inputs: Int[Array, "*batch"]) -> Float[Array, "*batch features"]:
        """The embedding of each token, scaled by the root of its width."""
        return super().__call__(inputs) * self.features**0.5


class TiedOutput(nn.Module):
    """An output layer that scores words with the table of their embedding."""

    embed: nn.Embed

    @nn.compact
    def __call__(self, x: Float[Array, "tokens width"]) -> Float[Array, "tokens vocab"]:
        x = Dense(self.embed.features, use_bias=False, name="narrow")(x)
        logits = times_transposed(x, self.embed.embedding.astype(x.dtype))
        return logits + self.param("bias", nn.initializers.zeros, self.embed.num_embeddings)
