"""Decodes any number of examples, in batches of few shapes."""

from dataclasses import replace
from functools import lru_cache

import jax
import numpy as np
from jaxtyping import Array, Int, PyTree
from tqdm import tqdm

from dialogue_jax import backend, devices
from dialogue_jax.decoding.search import decode
from dialogue_jax.devices import SPLIT, WHOLE
from dialogue_jax.model import DialogueModel
from dialogue_jax.settings import DecodeSettings
from input_pipeline.examples import Examples
from input_pipeline.layout import Batch, in_order
from input_pipeline.plan import Plan, live_batch

Written = tuple[Int[Array, " rows"], Int[Array, "rows steps"]]  # example numbers, and tokens
_MAX_SHAPES = 4
_LIVE_ROWS = 4  # up to here, a roomy shape that is already compiled beats a tight one that is not


class Writer:
    def __init__(
        self,
        model: DialogueModel,
        weights: PyTree,
        settings: DecodeSettings,
        blanks: tuple[int, ...] = (),
    ) -> None:
        self._model, self._weights, self._batch_size = model, weights, settings.batch_size
        self._seed = np.uint32(settings.seed)
        self._alone, self._spread = _compiled(
            model, replace(settings, seed=0, batch_size=1), blanks
        )

    def __call__(self, examples: Examples) -> Int[np.ndarray, "examples steps"]:
        """The tokens of the best reply to each."""
        if len(examples) <= _LIVE_ROWS:
            batch = live_batch(examples, self._model.reads)
            return in_order([self._alone(self._weights, batch, self._seed)])
        plan, results = self.plan(examples), []
        for batch in tqdm(
            plan, "Replying", plan.steps_per_epoch, leave=False, delay=2, disable=None
        ):
            results.append(self.write(batch))
            jax.block_until_ready(results[-2:-1])  # a batch behind, so the device is never idle
        return in_order(results)

    def plan(self, examples: Examples) -> Plan:
        return Plan(
            examples,
            self._model.reads,
            self._model.cost,
            micro_batch_size=min(self._batch_size, len(examples)),
            max_shapes=_MAX_SHAPES,
            devices=devices.at_hand(),
        )

    def write(self, batch: Batch) -> Written:
        return self._spread(self._weights, batch, self._seed)


@lru_cache(maxsize=32)
def _compiled(model: DialogueModel, settings: DecodeSettings, blanks: tuple[int, ...]) -> tuple:
    """For a batch as it is, and for one that has a share for each device."""

    def best(weights: PyTree, batch: Batch, seed: Array) -> Written:
        return batch.examples, decode(model, settings, weights, batch, seed, blanks).tokens[:, 0]

    spread = devices.with_jit(lambda *x: devices.gathered(best(*x)), (WHOLE, SPLIT, WHOLE), WHOLE)
    return backend.jit(best), spread
