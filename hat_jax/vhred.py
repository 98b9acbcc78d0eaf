"""VHRED (Serban et al. 2017): HRED, with a Gaussian latent variable for each reply."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from dialogue_jax.families.recurrent import Vector
from dialogue_jax.layers.basic import Dense
from dialogue_jax.layers.packing import pad, shift_right
from dialogue_jax.layers.random import cheap_key
from hat_jax.hred import HRED, Memory
from input_pipeline.batching.batch import Batch, Text, Turns
from input_pipeline.errors import require
from input_pipeline.tokens.tokenizer import UNK


class Gaussian(NamedTuple):
    """A Gaussian distribution with a diagonal covariance."""

    mean: Vector
    variance: Vector

    def sample(self, noise: Vector) -> Vector:
        return self.mean + jnp.sqrt(self.variance) * noise

    def divergence_from(self, prior: Self) -> Float[Array, "rows 1"]:
        """The Kullback-Leibler divergence of this distribution from the prior."""
        spread = (self.variance + (self.mean - prior.mean) ** 2) / prior.variance
        return (jnp.log(prior.variance / self.variance) + spread - 1).sum(-1) / 2


class Latent(nn.Module):
    """A network that gives the distribution of the latent variable."""

    size: int

    @nn.compact
    def __call__(self, *inputs: Vector) -> Gaussian:
        hidden = jnp.tanh(Dense(self.size, name="first")(*inputs))
        hidden = jnp.tanh(Dense(self.size, name="second")(hidden))
        mean, spread = jnp.split(
            Dense(2 * self.size, name="out")(hidden).astype(jnp.float32), 2, -1
        )
        return Gaussian(mean, 0.1 * nn.softplus(spread))


class VHRED(HRED):
    """HRED, whose decoder also reads a latent variable that is drawn for each reply."""

    latent: int = 100
    anneal_steps: int = 75_000  # over which the weight of the divergence rises to 1
    word_dropout: float = 0.25

    def check(self) -> None:
        require(0 <= self.word_dropout < 1, "model.word_dropout must be at least 0 and under 1")

    def setup(self) -> None:
        super().setup()
        self.prior, self.posterior = Latent(self.latent), Latent(self.latent)

    def encode(self, batch: Batch) -> Memory:
        """Encodes the history and draws from the prior, with no sight of the true reply.

        Perplexity is therefore a bound.
        """
        context = self.context_states(batch.turns)[:, :1]
        return self.remember(context, self.prior(context).sample(self._noise(batch.turns)))

    def loss(self, batch: Batch, step: Int[Array, ""]) -> Float[Array, ""]:
        context, reply = self.context_states(batch.turns)[:, :1], batch.reply
        posterior = self.posterior(context, self.turn_vectors(reply)[:, None])
        z = posterior.sample(jax.random.normal(self.make_rng("dropout"), posterior.mean.shape))
        previous = self._hide_words(shift_right(reply))
        likelihood = self.teacher_force(self.remember(context, z), previous).score(reply)
        divergence = posterior.divergence_from(self.prior(context)).sum(where=reply.mask[:, :1])
        return jnp.minimum(step / self.anneal_steps, 1) * divergence - likelihood.sum()

    def _hide_words(self, text: Text) -> Text:
        """Replaces some tokens with UNK, so that the decoder needs the latent variable."""
        hidden = jax.random.bernoulli(self.make_rng("dropout"), self.word_dropout, text.ids.shape)
        return text._replace(ids=jnp.where(hidden & (text.positions > 0), UNK, text.ids))

    def _noise(self, turns: Turns) -> Vector:
        """Noise that is fixed by the words of the history, whatever batch it is in."""
        seeds = pad(turns.ids * (turns.positions + 1), turns).sum((1, 2))
        return jax.vmap(lambda seed: jax.random.normal(cheap_key(seed), (1, self.latent)))(seeds)
