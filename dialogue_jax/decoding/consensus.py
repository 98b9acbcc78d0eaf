"""Minimum Bayes risk over samples (Eikema and Aziz 2020): the one most like all the others.

The likeliest reply is short and dull, and a lone sample wanders. This is in between.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from input_pipeline.tokens.tokenizer import EOS, PAD

ORDERS = 4


def by_consensus(
    tokens: Int[Array, "rows samples steps"], recall: float
) -> Int[Array, "rows samples"]:
    """Ranks each row's samples by their likeness to the others. Cut ones come last."""
    others = ~jnp.eye(tokens.shape[1], dtype=bool)
    agreement = jax.lax.map(partial(likeness, recall=recall), tokens).mean(-1, where=others)
    return jnp.argsort(-(agreement + (tokens == EOS).any(-1)))


def likeness(tokens: Int[Array, "samples steps"], recall: float) -> Float[Array, "samples samples"]:
    """The F-score of each sample against each, over n-grams of pieces and averaged over n."""
    (samples, steps), is_text = tokens.shape, (tokens != PAD) & (tokens != EOS)
    scores, totals = [], []
    grams = pieces = _numbered(tokens)
    for n in range(min(ORDERS, steps)):
        # A repeat counts as another n-gram, so that it matches only a repeat.
        repeat = jnp.tril(grams[:, :, None] == grams[:, None], -1).sum(-1)
        cells = jnp.arange(samples)[:, None], _numbered(grams * steps + repeat)
        has = jnp.zeros((samples, tokens.size)).at[cells].add(is_text[:, n:])
        ours = is_text[:, n:].sum(-1, keepdims=True)
        scores.append(has @ has.T / ((1 - recall) * ours + recall * ours.T).clip(1))
        totals.append(ours + ours.T)
        grams = _numbered(grams[:, :-1] * tokens.size + pieces[:, n + 1 :])
    # Over the orders that either has, or two "No"s would be only a quarter alike.
    return jnp.stack(scores).sum(0) / jnp.count_nonzero(jnp.stack(totals), axis=0).clip(1)


def _numbered(x: Int[Array, "samples steps"]) -> Int[Array, "samples steps"]:
    """Renumbers values from zero, keeping equal ones equal, so that two fit one integer."""
    return jnp.searchsorted(x.ravel().sort(), x)
