"""Joins a model to the decoding loop, as pure functions that can be compiled."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

from dialogue_jax.decoding.sampling import Sampling
from dialogue_jax.decoding.search import Hypotheses, Search, SearchState
from dialogue_jax.decoding.speculation import GUESSES, speculate
from dialogue_jax.layers.packing import pad
from dialogue_jax.model import DialogueModel, Memory
from dialogue_jax.settings import DecodeSettings
from input_pipeline.batching.batch import Batch
from input_pipeline.batching.plan import channels_in
from input_pipeline.tokens.tokenizer import UNK


class Prefill(NamedTuple):
    """What is worked out from a batch before the first token, and stays the same after it."""

    memory: Memory
    examples: Int[Array, " rows"]
    sampling: Sampling  # with a seed for each row
    ids: Int[Array, "rows length"]  # all that was read, with the document first


@dataclass(frozen=True)
class Generator:
    """A model with one way of decoding."""

    model: DialogueModel
    settings: DecodeSettings
    blanks: tuple[int, ...] = ()  # the tokens of white space, which alone make no reply

    def __call__(self, weights: PyTree, batch: Batch, sampling: Sampling) -> Hypotheses:
        """Decodes whole replies."""
        prefill, state = self.start(weights, batch, sampling)
        return self.advance(weights, prefill, state, self.settings.max_length).hypotheses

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
        prefill = Prefill(memory, batch.examples, sampling.seeded_by(ids), ids)
        return prefill, SearchState.start(state, batch.examples, settings)

    def advance(
        self, weights: PyTree, prefill: Prefill, state: SearchState, until: Int[Array, ""] | int
    ) -> SearchState:
        """Decodes at least up to the position `until`, unless all replies end before it."""
        memory, examples, sampling, ids = prefill
        apply = partial(self.model.apply, {"params": weights}, memory)

        def step(method: str, state: PyTree, previous: Array, position: Array) -> tuple:
            prediction, state = apply(state, previous, position, method=method)
            return prediction.log_probs().reshape(*previous.shape, -1), state

        may_quote: Bool[Array, "rows 1 1"] = (ids == UNK).any(1)[:, None, None]
        search = Search(
            partial(step, "step"), self.settings, examples, sampling, self.blanks, may_quote
        )
        if self._speculates(examples):
            return speculate(search, partial(step, "step_through"), ids[0], state, until)
        return search.advance(state, until)

    def _speculates(self, examples: Int[Array, " rows"]) -> bool:
        """Several rows, like several hypotheses, leave no arithmetic to spare for guesses."""
        is_greedy = self.settings.hypotheses == 1 and not self.settings.temperature
        return self.model.quotes and is_greedy and len(examples) == 1
