"""Minimum Bayes risk over samples (Eikema and Aziz 2020): the one most like all the others.

The likeliest reply is short and dull, and a lone sample wanders. This is in between.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from input_pipeline.tokenizer import EOS, PAD

ORDERS = 4
RECALL_WEIGHT = 0.9  # F3. With less, the chosen replies are much shorter than people's.


def by_consensus(tokens: Int[Array, "rows samples steps"]) -> Int[Array, "rows samples"]:
    """The samples of each row, the best first. Those that were cut off come last."""
    others = ~jnp.eye(tokens.shape[1], dtype=bool)
    agreement = jax.lax.map(likeness, tokens).mean(-1, where=others)
    return jnp.argsort(-(agreement + (tokens == EOS).any(-1)))


def likeness(tokens: Int[Array, "samples steps"]) -> Float[Array, "samples samples"]:
    """Of each sample to each: the F-score of their n-grams of pieces, averaged over n."""
    is_text = (tokens != PAD) & (tokens != EOS)
    # By our sample, their sample, our position and their position.
    same = (tokens[:, None, :, None] == tokens[None, :, None]) & is_text[:, None, :, None]
    scores, totals = [], []
    for _ in range(min(ORDERS, tokens.shape[1])):
        use = jnp.tril(jnp.einsum("ssij->sij", same)).sum(-1)[:, None]  # 2 for a first repeat
        matches = ((use > 0) & (use <= same.sum(-1))).sum(-1)
        ours = (use > 0).sum(-1)
        scores.append(matches / ((1 - RECALL_WEIGHT) * ours + RECALL_WEIGHT * ours.T).clip(1))
        totals.append(ours + ours.T)
        same = same[..., :-1, :-1] & same[..., 1:, 1:]
    # Over the orders that either has, or two "No"s would be only a quarter alike.
    return jnp.stack(scores).sum(0) / jnp.count_nonzero(jnp.stack(totals), axis=0).clip(1)
