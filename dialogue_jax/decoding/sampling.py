"""Draws the next token at random."""

from functools import reduce
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dialogue_jax.decoding import filters
from dialogue_jax.settings import DecodeSettings

_BLOCK = 64


class Sampling(NamedTuple):
    """The settings of sampling that can change with no new compilation."""

    seed: Any
    temperature: Any
    top_p: Any

    @classmethod
    def of(cls, settings: DecodeSettings) -> Self:
        temperature = np.clip(settings.temperature, 1e-30, 1e30)  # within the range of float32
        return cls(np.uint32(settings.seed), np.float32(temperature), np.float32(settings.top_p))

    def seeded_by(self, ids: Int[Array, "rows length"]) -> Self:
        """The same settings, with each row's seed shifted by the tokens that it read.

        With the same noise at every turn, a chat would repeat its words.
        """
        return self._replace(seed=self.seed + ids.sum(1, jnp.uint32))


def sample(
    log_probs: Float[Array, "rows samples vocab"],
    examples: Int[Array, " rows"],
    sample_numbers: Int[Array, "rows samples"],
    position: Int[Array, ""],
    settings: DecodeSettings,
    sampling: Sampling,
) -> Int[Array, "rows samples"]:
    """Draws a token for each sample.

    The noise goes by the example and the sample's number, whatever else is in the batch.
    """
    logits = (log_probs - log_probs.max(-1, keepdims=True)) / sampling.temperature
    if settings.top_k:
        logits = filters.top_k(logits, settings.top_k)
    logits = jax.lax.cond(sampling.top_p < 1, filters.top_p, lambda x, _: x, logits, sampling.top_p)

    def draw(seed: Array, example: Array, number: Array, logits: Array) -> Array:
        key = reduce(jax.random.fold_in, (position, example, number), jax.random.key(seed))
        return _draw(key, logits)

    seeds = jnp.broadcast_to(sampling.seed, examples.shape)
    return jax.vmap(jax.vmap(draw, (None, None, 0, 0)))(seeds, examples, sample_numbers, logits)


def _draw(key: PRNGKeyArray, logits: Float[Array, " vocab"]) -> Int[Array, ""]:
    """Draws a block of tokens and then one in it, since noise for every token would be slow."""
    padded = jnp.pad(logits, (0, -len(logits) % _BLOCK), constant_values=-jnp.inf)
    blocks, (first, second) = padded.reshape(-1, _BLOCK), jax.random.split(key)
    block = jax.random.categorical(first, jnp.log(jnp.exp(blocks).sum(-1)))
    return block * _BLOCK + jax.random.categorical(second, blocks[block])
