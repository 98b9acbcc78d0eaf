"""The distribution of the next token, with or without a pointer at some tokens in particular."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from dialogue_jax.layers.dot_product import MASKED
from input_pipeline.batching.batch import Text


class Pointer(NamedTuple):
    """Scores for a few tokens in particular, such as those that could be copied."""

    logits: Float[Array, "tokens choices"]
    ids: Int[Array, "tokens choices"]

    def logit_of(self, ids: Int[Array, " tokens"]) -> Float[Array, " tokens"]:
        """The log of the summed odds of the choices that point at each of `ids`."""
        return nn.logsumexp(jnp.where(self.ids == ids[:, None], self.logits, MASKED), axis=-1)


class Prediction(NamedTuple):
    """The distribution of each next token.

    p(w) is proportional to exp(logits[w]), plus exp(logit) of each choice that points at w.
    """

    logits: Float[Array, "tokens vocab"]
    pointer: Pointer | None = None
    # Weights for each token, by what they are on. The compiler drops them unless they are used.
    attention: Mapping[str, Float[Array, "tokens ..."]] = {}

    def plus(self, pointer: Pointer) -> Self:
        """The same prediction, with further choices for its pointer."""
        if self.pointer is not None:
            pointer = Pointer(*map(jnp.hstack, zip(self.pointer, pointer, strict=True)))
        return self._replace(pointer=pointer)

    def score(self, reply: Text) -> Float[Array, " tokens"]:
        """The log-probability of each token of a reply, and zero for padding."""
        mass = self._logit_of(reply.ids)
        if self.pointer is not None:
            mass = jnp.logaddexp(mass, self.pointer.logit_of(reply.ids))
        return jnp.where(reply.real, mass - self._log_total(), 0)

    def pointed_share(self, reply: Text) -> Float[Array, " tokens"] | None:
        """How much of each token's probability comes from the pointer."""
        if self.pointer is None:
            return None
        return nn.sigmoid(self.pointer.logit_of(reply.ids) - self._logit_of(reply.ids))

    def log_probs(self) -> Float[Array, "tokens vocab"]:
        """The log-probability of every word, at each token."""
        total = self._log_total()[:, None]
        own = self.logits - total
        if self.pointer is None:
            return own
        chosen = jnp.arange(len(own))[:, None], self.pointer.ids  # a word may be there many times
        pointed = jnp.zeros_like(own).at[chosen].add(jnp.exp(self.pointer.logits - total))
        return own.at[chosen].set(jnp.logaddexp(own[chosen], jnp.log(pointed[chosen])))

    def _logit_of(self, ids: Int[Array, " tokens"]) -> Float[Array, " tokens"]:
        # A masked sum, because the gradient of a gather would be a scatter into a large array.
        return jnp.where(jnp.arange(self.logits.shape[-1]) == ids[:, None], self.logits, 0).sum(-1)

    def _log_total(self) -> Float[Array, " tokens"]:
        total = nn.logsumexp(self.logits, axis=-1)
        if self.pointer is None:
            return total
        return jnp.logaddexp(total, nn.logsumexp(self.pointer.logits, axis=-1))
