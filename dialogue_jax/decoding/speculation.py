"""Speculative greedy decoding of one reply, with guesses looked up in the input (Yang et al. 2023).

A grounded reply mostly quotes. So the next tokens are guessed to go on as the input does, and one
step of the model checks them all. On a CPU that costs under twice a step for one token, which
has to read the same weights. The reply is that of plain greedy decoding.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PyTree

from dialogue_jax.decoding.search import Hypotheses, Search, SearchState
from input_pipeline.tokens.tokenizer import EOS, PAD

GUESSES = 7  # tokens in each step
_LONGEST_MATCH = 6
# (state, consecutive tokens, position of the first) -> (log-probabilities [tokens, vocab], state)
StepThrough = Callable[[PyTree, Array, Array], tuple[Array, PyTree]]


def speculate(
    search: Search,
    step_through: StepThrough,
    source: Int[Array, " length"],
    state: SearchState,
    until: Int[Array, ""] | int,
) -> SearchState:
    """Decodes greedily to the position `until` or a little past it, with guesses from `source`."""
    return jax.lax.while_loop(
        lambda x: (x.position < until) & ~x.hypotheses.finished.all(),
        partial(_add_tokens, search, step_through, source),
        state,
    )


def guess(
    source: Int[Array, " length"], reply: Int[Array, " steps"], position: Int[Array, ""]
) -> Int[Array, " guesses"]:
    """The tokens that follow, in `source`, its longest match with the reply up to `position`."""
    is_matching, length = jnp.ones(len(source), bool), jnp.zeros(len(source), int)
    for back in range(1, _LONGEST_MATCH + 1):
        is_matching &= (back <= position) & (jnp.roll(source, back) == reply[position - back])
        length += is_matching
    return source.take(length.argmax() + jnp.arange(GUESSES), mode="wrap")


def _add_tokens(
    search: Search, step_through: StepThrough, source: Int[Array, " length"], state: SearchState
) -> SearchState:
    """Keeps the guesses that the model would have written, and its own next token."""
    position, (tokens, log_prob, _), model_state = state
    places, guesses = position + jnp.arange(GUESSES + 1), guess(source, tokens[0, 0], position)
    log_probs, model_state = step_through(
        model_state, jnp.append(state.previous, guesses), position
    )

    guessed = tokens.at[..., places[:-1]].set(guesses, mode="drop")
    log_probs = jax.vmap(search.allowed, (0, None, 0))(log_probs[:, None, None], guessed, places)
    best, chances = log_probs.argmax(-1).ravel(), log_probs.max(-1).ravel()
    goes_on = (best[:-1] == guesses) & (guesses != EOS) & (places[1:] < tokens.shape[-1])
    is_kept = jnp.append(True, goes_on).cumprod().astype(bool)

    tokens = tokens.at[..., places].set(jnp.where(is_kept, best, PAD), mode="drop")
    log_prob += chances.sum(where=is_kept)
    finished = (tokens == EOS).any(-1) | jnp.isneginf(log_prob)
    return SearchState(
        position + is_kept.sum(), Hypotheses(tokens, log_prob, finished), model_state
    )
