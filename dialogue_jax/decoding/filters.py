"""Rules on which token may come next. Each takes log-probabilities and sets some to -inf."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from input_pipeline.tokens.tokenizer import BOS, EOS, PAD, UNK

LogProbs = Float[Array, "*batch vocab"]


def only_text(log_probs: LogProbs, may_end: Array, may_quote: Array | bool = False) -> LogProbs:
    """Bans the special tokens, and EOS unless the reply `may_end`.

    UNK is text only where the request has one, whose characters it then stands for.
    """
    ids = jnp.arange(log_probs.shape[-1])
    banned = (
        (ids == PAD)
        | (ids == BOS)
        | (ids == UNK) & ~jnp.asarray(may_quote)
        | (ids == EOS) & ~may_end
    )
    return jnp.where(banned, -jnp.inf, log_probs)


def not_blank(
    log_probs: LogProbs,
    tokens: Int[Array, "*batch steps"],
    position: Array,
    blanks: tuple[int, ...],
) -> LogProbs:
    """Bans what would leave a reply blank.

    A reply may start with a space, as a rare first word does, but text must follow.
    """
    is_blank = np.isin(np.arange(log_probs.shape[-1]), (EOS, *blanks))
    opened_blank = (position == 1) & jnp.asarray(is_blank)[tokens[..., :1]]
    return jnp.where(opened_blank & is_blank, -jnp.inf, log_probs)


def block_ngrams(
    log_probs: Float[Array, " vocab"], tokens: Int[Array, " steps"], position: Array, n: int
) -> Float[Array, " vocab"]:
    """Bans each token that has already followed the last n - 1."""
    earlier = jnp.arange(len(tokens))
    repeats = (earlier >= n - 1) & (earlier < position)
    for back in range(1, min(n, len(tokens))):
        repeats &= jnp.roll(tokens, back) == tokens[position - back]
    return log_probs.at[jnp.where(repeats, tokens, PAD)].set(-jnp.inf)


def top_k(log_probs: LogProbs, k: int) -> LogProbs:
    """Bans all but the k likeliest tokens."""
    least = jax.lax.top_k(log_probs, min(k, log_probs.shape[-1]))[0].min(-1, keepdims=True)
    return jnp.where(log_probs >= least, log_probs, -jnp.inf)


def top_p(log_probs: LogProbs, p: float) -> LogProbs:
    """Bans all but the fewest likeliest tokens that hold `p`.

    The threshold is found bit by bit, which is many times faster than sorting the vocabulary.
    Positive floats are ordered as their bits are.
    """
    probs = jax.nn.softmax(log_probs)
    bits = probs.view(jnp.int32)

    def refine(index: Array, threshold: Array) -> Array:
        higher = threshold | (1 << 29 - index)
        mass = jnp.where(bits >= higher, probs, 0).sum(-1, keepdims=True)
        return jnp.where(mass >= p, higher, threshold)

    threshold = jax.lax.fori_loop(0, 30, refine, jnp.zeros_like(bits[..., :1]))
    return jnp.where(bits >= threshold, log_probs, -jnp.inf)
