"""Joins a model to the decoding loop, as pure functions that can be compiled."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from dialogue_jax.decoding.sampling import Sampling
from dialogue_jax.decoding.search import Hypotheses, Search, SearchState, ranked
from dialogue_jax.decoding.speculation import GUESSES, speculate
from dialogue_jax.layers.packing import pad
from dialogue_jax.model import DialogueModel, Memory, State
from dialogue_jax.settings import DecodeSettings
from input_pipeline.batching.batch import Batch
from input_pipeline.batching.plan import channels_in
from input_pipeline.tokens.tokenizer import UNK

_FEWEST_TO_HALVE = 32  # hypotheses. With fewer, a step takes hardly longer than with half of them.


class Prefill(NamedTuple):
    """What is worked out from a batch before the first token, and stays the same after it."""

    memory: Memory
    examples: Int[Array, " rows"]
    ids: Int[Array, "rows length"]  # all that was read, with the document first
    sampling: Sampling  # with a seed for each row

    def of_rows(self, rows: Int[Array, " some"]) -> Self:
        """The part for some of the rows, if the model's memory is laid out by row."""
        memory, examples, ids, seed = _take((*self[:3], self.sampling.seed), rows)
        return type(self)(memory, examples, ids, self.sampling._replace(seed=seed))


@dataclass(frozen=True)
class Generator:
    """A model with one way of decoding."""

    model: DialogueModel
    settings: DecodeSettings
    blanks: tuple[int, ...] = ()  # the tokens of white space, which alone make no reply

    def __call__(self, weights: PyTree, batch: Batch, sampling: Sampling) -> Hypotheses:
        """Decodes whole replies, and gives those of each row with the best first."""
        prefill, state = self.start(weights, batch, sampling)
        return ranked(self._to_the_end(weights, prefill, state), self.settings)

    def start(
        self, weights: PyTree, batch: Batch, sampling: Sampling
    ) -> tuple[Prefill, SearchState]:
        """Encodes the batch, and sets up the search."""
        apply, settings = partial(self.model.apply, {"params": weights}), self.settings
        memory = apply(batch, method="encode")
        steps = settings.max_length + GUESSES * self._speculates(batch.examples)
        state = apply(memory, settings.hypotheses, steps, method="initial_state")
        texts = [getattr(batch, name) for name in reversed(channels_in(self.model.reads))]
        ids = jnp.hstack([pad(text.ids, text).reshape(len(batch.examples), -1) for text in texts])
        prefill = Prefill(memory, batch.examples, ids, sampling.seeded_by(ids))
        return prefill, SearchState.start(state, batch.examples, settings)

    def advance(
        self, weights: PyTree, prefill: Prefill, state: SearchState, until: Int[Array, ""] | int
    ) -> SearchState:
        """Decodes at least up to the position `until`, unless all replies end before it.

        With several hypotheses, `until` must be the end, at which they are ranked.
        """
        search = self._search(weights, prefill)
        if self._speculates(prefill.examples):
            step_through = partial(self._step, "step_through", weights, prefill.memory)
            return speculate(search, step_through, prefill.ids[0], state, until)
        state = search.advance(state, until)
        return state._replace(hypotheses=ranked(state.hypotheses, self.settings))

    def _to_the_end(self, weights: PyTree, prefill: Prefill, state: SearchState) -> Hypotheses:
        """Decodes until half of the rows have ended, and then goes on with the others alone."""
        search, end = self._search(weights, prefill), self.settings.max_length
        half, hypotheses = len(prefill.examples) // 2, state.hypotheses.finished.size
        if not (self.model.drops_finished_rows and half and hypotheses >= _FEWEST_TO_HALVE):
            return search.advance(state, end).hypotheses
        position, found, model_state = search.run(state, end, lambda x: x.any(1).sum() > half)
        rows = jnp.argsort(found.finished.all(1))[:half]
        rest = SearchState(position, *_take((found, model_state), rows))
        ended = self._to_the_end(weights, prefill.of_rows(rows), rest)
        return jax.tree.map(lambda x, new: x.at[rows].set(new), found, ended)

    def _search(self, weights: PyTree, prefill: Prefill) -> Search:
        memory, examples, ids, sampling = prefill
        step, may_quote = partial(self._step, "step", weights, memory), (ids == UNK).any(1)
        return Search(
            step, self.settings, examples, sampling, self.blanks, may_quote[:, None, None]
        )

    def _step(
        self,
        method: str,
        weights: PyTree,
        memory: Memory,
        state: State,
        previous: Int[Array, "*tokens"],
        position: Int[Array, ""],
    ) -> tuple[Float[Array, "*tokens vocab"], State]:
        """Calls the model's `step` or `step_through`, and gives log-probabilities."""
        apply: Any = partial(self.model.apply, {"params": weights}, method=method)
        prediction, state = apply(memory, state, previous, position)
        return prediction.log_probs().reshape(*previous.shape, -1), state

    def _speculates(self, examples: Int[Array, " rows"]) -> bool:
        """Several rows, like several hypotheses, leave no arithmetic to spare for guesses."""
        is_greedy = self.settings.hypotheses == 1 and not self.settings.temperature
        return self.model.quotes and is_greedy and len(examples) == 1


def _take(arrays: PyTree, rows: Int[Array, " some"]) -> PyTree:
    return jax.tree.map(lambda x: x[rows], arrays)
