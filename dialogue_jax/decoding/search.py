"""The decoding loop. It knows a model only as a step function and its state."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from dialogue_jax.decoding import filters
from dialogue_jax.model import DialogueModel
from dialogue_jax.settings import DecodeSettings
from input_pipeline.layout import FILLER, Batch
from input_pipeline.tokenizer import BOS, EOS, PAD

# (state, previous tokens, position) -> (log-probabilities [rows, hypotheses, vocab], state)
Step = Callable[[PyTree, Array, Array], tuple[Array, PyTree]]


class Dice(NamedTuple):
    """The settings of sampling that can change with no new compilation."""

    seed: Any
    temperature: Any
    top_p: Any

    @classmethod
    def of(cls, settings: DecodeSettings) -> Self:
        temperature = np.clip(settings.temperature, 1e-30, 1e30)  # within the range of float32
        return cls(np.uint32(settings.seed), np.float32(temperature), np.float32(settings.top_p))


class Hypotheses(NamedTuple):
    """The best first. A finished one keeps its place, and its score, until a better one comes."""

    tokens: Int[Array, "rows hypotheses steps"]  # PAD after EOS
    log_prob: Float[Array, "rows hypotheses"]
    finished: Bool[Array, "rows hypotheses"]


def decode(
    model: DialogueModel,
    settings: DecodeSettings,
    weights: PyTree,
    batch: Batch,
    dice: Dice,
    blanks: tuple[int, ...] = (),
) -> Hypotheses:
    apply = partial(model.apply, {"params": weights})
    memory = apply(batch, method="encode")

    def step(state: PyTree, previous: Array, position: Array) -> tuple[Array, PyTree]:
        prediction, state = apply(memory, state, previous, position, method="step")
        return prediction.log_probs().reshape(*previous.shape, -1), state

    state = apply(memory, settings.beam_size, settings.max_length, method="initial_state")
    return search(step, state, batch.examples, settings, dice, blanks)


def search(
    step: Step,
    state: PyTree,
    examples: Int[Array, " rows"],
    settings: DecodeSettings,
    dice: Dice,
    blanks: tuple[int, ...] = (),
) -> Hypotheses:
    """Greedy decoding is a beam of one, and sampling is that with noise on the scores.

    `blanks` are the tokens of white space, with which a reply may not be left empty.
    """
    shape = (len(examples), settings.beam_size)

    def advance(loop: tuple[Array, Hypotheses, PyTree]) -> tuple[Array, Hypotheses, PyTree]:
        position, beam, state = loop
        previous = jnp.where(position == 0, BOS, beam.tokens[:, :, position - 1])
        log_probs, state = step(state, previous, position)
        log_probs = _allowed(log_probs, beam, position, settings, blanks)
        totals = beam.log_prob[..., None] + log_probs
        if settings.temperature:
            ranks = _sampling_ranks(log_probs, examples, position, settings, dice)
        else:
            lengths = (beam.tokens != PAD).sum(-1) + ~beam.finished
            ranks = totals / lengths.clip(1)[..., None] ** settings.length_penalty

        parent, token, log_prob = _best(ranks, totals)
        if settings.beam_size > 1:
            beam, state = jax.tree.map(
                lambda x: jax.vmap(lambda x, i: x[i])(x, parent), (beam, state)
            )
        finished = beam.finished | (token == EOS) | jnp.isneginf(log_prob)
        tokens = beam.tokens.at[:, :, position].set(token)
        return position + 1, Hypotheses(tokens, log_prob, finished), state

    start = Hypotheses(
        tokens=jnp.full((*shape, settings.max_length), PAD),
        log_prob=jnp.full(shape, -jnp.inf, jnp.float32).at[:, 0].set(0),
        finished=jnp.broadcast_to(examples[:, None] == FILLER, shape),
    )
    return jax.lax.while_loop(
        lambda loop: (loop[0] < settings.max_length) & ~loop[1].finished.all(),
        advance,
        (jnp.int32(0), start, state),
    )[1]


def _allowed(
    log_probs: Float[Array, "rows hypotheses vocab"],
    beam: Hypotheses,
    position: Array,
    settings: DecodeSettings,
    blanks: tuple[int, ...],
) -> Float[Array, "rows hypotheses vocab"]:
    log_probs = filters.only_text(log_probs, may_end=position >= settings.min_length)
    if settings.min_length and blanks:
        log_probs = filters.not_blank(log_probs, beam.tokens, position, blanks)
    if settings.block_ngrams:
        block = partial(filters.block_ngrams, position=position, n=settings.block_ngrams)
        log_probs = jax.vmap(jax.vmap(block))(log_probs, beam.tokens)
    only_padding = jnp.where(jnp.arange(log_probs.shape[-1]) == PAD, 0, -jnp.inf)
    return jnp.where(beam.finished[..., None], only_padding, log_probs)


def _sampling_ranks(
    log_probs: Float[Array, "rows 1 vocab"],
    examples: Int[Array, " rows"],
    position: Array,
    settings: DecodeSettings,
    dice: Dice,
) -> Float[Array, "rows 1 vocab"]:
    """Gumbel noise makes the highest a sample. It goes by the example, whatever its batch."""
    log_probs = (log_probs - log_probs.max(-1, keepdims=True)) / dice.temperature
    if settings.top_k:
        log_probs = filters.top_k(log_probs, settings.top_k)
    if settings.top_p < 1:
        log_probs = filters.top_p(log_probs, dice.top_p)
    key = jax.random.fold_in(jax.random.key(dice.seed), position)
    keys = jax.vmap(partial(jax.random.fold_in, key))(examples)
    return log_probs + jax.vmap(lambda key: jax.random.gumbel(key, log_probs.shape[1:]))(keys)


def _best(
    ranks: Float[Array, "rows hypotheses vocab"], totals: Float[Array, "rows hypotheses vocab"]
) -> tuple[Array, Array, Array]:
    """The parent, last token and log-probability of each hypothesis that goes on."""
    rows, width, vocab = ranks.shape
    ranks = ranks.reshape(rows, -1)
    chosen = jax.lax.top_k(ranks, width)[1] if width > 1 else ranks.argmax(-1, keepdims=True)
    return chosen // vocab, chosen % vocab, jnp.take_along_axis(totals.reshape(rows, -1), chosen, 1)
