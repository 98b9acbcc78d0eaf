"""The distribution of the next token, with or without a pointer at some tokens in particular."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from dialogue_jax.layers.dot_product import MASKED
from input_pipeline.layout import Text


class Pointer(NamedTuple):
    logits: Float[Array, "tokens choices"]
    ids: Int[Array, "tokens choices"]


class Prediction(NamedTuple):
    """p(w) is proportional to exp(logits[w]), plus exp(logit) of each choice that points at w."""

    logits: Float[Array, "tokens vocab"]
    pointer: Pointer | None = None
    # Weights for each token, by what they are on. The compiler drops them unless they are used.
    attention: Mapping[str, Float[Array, "tokens ..."]] = {}

    def score(self, reply: Text) -> Float[Array, " tokens"]:
        """The log-probability of each of its tokens, and zero for padding."""
        ids = reply.ids
        # A masked sum, because the gradient of a gather would be a scatter into a large array.
        chosen = jnp.arange(self.logits.shape[-1]) == ids[:, None]
        mass = jnp.where(chosen, self.logits, 0).sum(-1)
        if self.pointer is not None:
            hits = jnp.where(self.pointer.ids == ids[:, None], self.pointer.logits, MASKED)
            mass = jnp.logaddexp(mass, nn.logsumexp(hits, axis=-1))
        return jnp.where(reply.real, mass - self._log_total(), 0)

    def log_probs(self) -> Float[Array, "tokens vocab"]:
        total = self._log_total()[:, None]
        if self.pointer is None:
            return self.logits - total
        tokens = jnp.arange(len(self.logits))[:, None]
        pointed = jnp.zeros_like(self.logits).at[tokens, self.pointer.ids]
        return jnp.logaddexp(
            self.logits - total, jnp.log(pointed.add(jnp.exp(self.pointer.logits - total)))
        )

    def _log_total(self) -> Float[Array, " tokens"]:
        total = nn.logsumexp(self.logits, axis=-1)
        if self.pointer is None:
            return total
        return jnp.logaddexp(total, nn.logsumexp(self.pointer.logits, axis=-1))
