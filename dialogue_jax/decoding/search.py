"""The decoding loop. It knows a model only as a step function and its state."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from dialogue_jax.decoding import filters
from dialogue_jax.decoding.consensus import by_consensus
from dialogue_jax.decoding.sampling import Sampling, sample
from dialogue_jax.settings import DecodeSettings
from input_pipeline.batching.batch import FILLER
from input_pipeline.tokens.tokenizer import BOS, EOS, PAD

# (state, previous tokens, position) -> (log-probabilities [rows, hypotheses, vocab], state)
StepFunction = Callable[[PyTree, Array, Array], tuple[Array, PyTree]]
_MANY_SAMPLES = 16  # with fewer, a second loop would not win back its compiling


class Hypotheses(NamedTuple):
    """The replies that are being written for each row.

    In a beam, a finished one keeps its place until a better one comes.
    """

    tokens: Int[Array, "rows hypotheses steps"]  # PAD after EOS
    log_prob: Float[Array, "rows hypotheses"]
    finished: Bool[Array, "rows hypotheses"]


class SearchState(NamedTuple):
    """All that changes from one step of decoding to the next."""

    position: Int[Array, ""]  # of the next token
    hypotheses: Hypotheses
    model_state: PyTree

    @classmethod
    def start(
        cls, model_state: PyTree, examples: Int[Array, " rows"], settings: DecodeSettings
    ) -> Self:
        """The state before the first token. Filler rows are finished from the start."""
        shape = (len(examples), settings.hypotheses)
        empty = Hypotheses(
            tokens=jnp.full((*shape, settings.max_length), PAD, jnp.int32),
            log_prob=jnp.full(shape, -jnp.inf, jnp.float32).at[:, : settings.candidates].set(0),
            finished=jnp.broadcast_to(examples[:, None] == FILLER, shape),
        )
        return cls(jnp.int32(0), empty, model_state)

    @property
    def previous(self) -> Int[Array, "rows hypotheses"]:
        """The last token of each hypothesis, or BOS at the start."""
        return jnp.where(self.position == 0, BOS, self.hypotheses.tokens[:, :, self.position - 1])


@dataclass(frozen=True)
class Search:
    """A beam search, or sampling. Greedy decoding is a beam of one."""

    step: StepFunction
    settings: DecodeSettings
    examples: Int[Array, " rows"]
    sampling: Sampling
    blanks: tuple[int, ...] = ()  # the tokens of white space
    may_quote: Bool[Array, "rows 1 1"] | bool = False  # the rows in which UNK may be written

    def __call__(self, model_state: PyTree) -> Hypotheses:
        """Decodes whole replies."""
        start = SearchState.start(model_state, self.examples, self.settings)
        return ranked(self.advance(start, self.settings.max_length).hypotheses, self.settings)

    def advance(self, state: SearchState, until: Int[Array, ""] | int) -> SearchState:
        """Decodes up to the position `until`, unless all hypotheses end before it."""
        candidates = self.settings.candidates
        # Most samples end in half the steps that the longest takes, so the last few go on alone.
        few = candidates // 4 if candidates >= _MANY_SAMPLES else 0
        state = self.run(state, until, lambda unfinished: unfinished.sum(1).max() > few)
        if not few:
            return state
        position, found, model_state = state
        last = jnp.argsort(found.finished)[:, :few]
        rest = SearchState(position, *_in_order(last, (found, model_state)))
        ended, rows = self.run(rest, until, jnp.any, last).hypotheses, jnp.indices(last.shape)[0]
        found = jax.tree.map(lambda x, new: x.at[rows, last].set(new), found, ended)
        return state._replace(hypotheses=found)

    def run(
        self,
        state: SearchState,
        until: Int[Array, ""] | int,
        goes_on: Callable[[Bool[Array, "rows hypotheses"]], Bool[Array, ""]],
        sample_numbers: Int[Array, "rows hypotheses"] | None = None,
    ) -> SearchState:
        """Adds tokens for as long as `goes_on` says, given which hypotheses are unfinished.

        `sample_numbers` tells which samples of its row these are, if they are not all of them.
        """
        if sample_numbers is None:
            sample_numbers = jnp.indices(state.hypotheses.finished.shape)[1]
        return jax.lax.while_loop(
            lambda x: (x.position < until) & goes_on(~x.hypotheses.finished),
            partial(self._add_token, sample_numbers),
            state,
        )

    def allowed(
        self,
        log_probs: Float[Array, "rows hypotheses vocab"],
        tokens: Int[Array, "rows hypotheses steps"],
        position: Int[Array, ""],
    ) -> Float[Array, "rows hypotheses vocab"]:
        """The log-probabilities, with -inf for each token that may not be written at `position`."""
        settings = self.settings
        log_probs = filters.only_text(log_probs, position >= settings.min_length, self.may_quote)
        if settings.min_length and self.blanks:
            log_probs = filters.not_blank(log_probs, tokens, position, self.blanks)
        if settings.block_ngrams:
            block = partial(filters.block_ngrams, position=position, n=settings.block_ngrams)
            log_probs = jax.vmap(jax.vmap(block))(log_probs, tokens)
        return log_probs

    def _add_token(
        self, sample_numbers: Int[Array, "rows hypotheses"], state: SearchState
    ) -> SearchState:
        settings, (position, beam, model_state) = self.settings, state
        log_probs, model_state = self.step(model_state, state.previous, position)
        log_probs = self.allowed(log_probs, beam.tokens, position)
        only_padding = jnp.where(jnp.arange(log_probs.shape[-1]) == PAD, 0, -jnp.inf)
        log_probs = jnp.where(beam.finished[..., None], only_padding, log_probs)
        totals = beam.log_prob[..., None] + log_probs
        if settings.temperature:
            token = sample(
                log_probs, self.examples, sample_numbers, position, settings, self.sampling
            )
            log_prob = jnp.take_along_axis(totals, token[..., None], -1)[..., 0]
        else:
            lengths = (beam.tokens != PAD).sum(-1) + ~beam.finished
            ranks = totals / lengths.clip(1)[..., None] ** settings.length_penalty
            parent, token, log_prob = _best(ranks, totals)
            if settings.beam_size > 1:
                beam, model_state = _in_order(parent, (beam, model_state))
        finished = beam.finished | (token == EOS) | jnp.isneginf(log_prob)
        tokens = beam.tokens.at[:, :, position].set(token)
        return SearchState(position + 1, Hypotheses(tokens, log_prob, finished), model_state)


def ranked(found: Hypotheses, settings: DecodeSettings) -> Hypotheses:
    """The hypotheses with the best first. A beam is in order, and samples go by their consensus."""
    if settings.candidates == 1:
        return found
    return _in_order(by_consensus(found.tokens, settings.recall), found)


def _best(
    ranks: Float[Array, "rows hypotheses vocab"], totals: Float[Array, "rows hypotheses vocab"]
) -> tuple[Array, Array, Array]:
    """The parent, last token and log-probability of each hypothesis that goes on."""
    rows, width, vocab = ranks.shape
    ranks = ranks.reshape(rows, -1)
    chosen = jax.lax.top_k(ranks, width)[1] if width > 1 else ranks.argmax(-1, keepdims=True)
    return chosen // vocab, chosen % vocab, jnp.take_along_axis(totals.reshape(rows, -1), chosen, 1)


def _in_order(order: Int[Array, "rows hypotheses"], arrays: PyTree) -> PyTree:
    """The arrays, with the hypotheses of each row picked by `order`."""
    return jax.tree.map(lambda x: jax.vmap(lambda x, i: x[i])(x, order), arrays)
