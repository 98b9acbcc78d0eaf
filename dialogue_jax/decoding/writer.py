"""Decodes any number of examples, in batches of few shapes."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache

import jax
import numpy as np
from jaxtyping import Int, PyTree
from tqdm import tqdm

from dialogue_jax.decoding.generator import Generator
from dialogue_jax.decoding.sampling import Sampling
from dialogue_jax.hardware import backend, devices
from dialogue_jax.hardware.devices import SPLIT, WHOLE
from dialogue_jax.model import DialogueModel
from dialogue_jax.settings import DecodeSettings
from input_pipeline.batching.batch import Batch, Tensor
from input_pipeline.batching.layout import in_order
from input_pipeline.batching.live import batch_of_one, bucketed_shape, live_batch, live_batches
from input_pipeline.batching.plan import Plan
from input_pipeline.tokens.examples import Examples

Replies = Int[np.ndarray, "examples steps"]
Written = tuple[Int[Tensor, " rows"], Int[Tensor, "rows steps"]]  # example numbers, and tokens
# Is told an example's number and the tokens of its reply so far, which PAD follows.
Watcher = Callable[[int, Int[np.ndarray, " steps"]], None]
_TOKENS_BETWEEN_REPORTS = 4
_FEW_SHAPES, _MANY_SHAPES = 4, 12
_LIVE_EXAMPLES = 48  # up to here, a large shape that is compiled beats a tight one that is not
_REPLIES_BEFORE_TUNING = 16  # a short chat would never win back the time


class Writer:
    """A model's weights with a way of decoding, ready to reply to examples."""

    def __init__(
        self,
        model: DialogueModel,
        weights: PyTree,
        settings: DecodeSettings,
        blanks: tuple[int, ...] = (),
    ) -> None:
        self._model, self._weights, self._batch_size = model, weights, settings.batch_size
        self._sampling = Sampling.of(settings)
        # Only whether there is a temperature calls for another program. Its value is an argument.
        temperature = float(settings.temperature > 0)
        fixed = replace(settings, seed=0, batch_size=1, temperature=temperature, top_p=1.0)
        self._programs = _programs(Generator(model, fixed, blanks))

    def __call__(self, examples: Examples) -> Replies:
        """The tokens of the best reply to each."""
        if len(examples) <= min(_LIVE_EXAMPLES, self._batch_size):
            return self.live(examples)
        plan, results = self.plan(examples), []
        shown = tqdm(plan, "Replying", plan.steps_per_epoch, leave=False, delay=2, disable=None)
        for batch in shown:
            results.append(self.write(batch))
            jax.block_until_ready(results[-2:-1])  # a batch behind, so the device is never idle
        return in_order(results)

    def live(self, examples: Examples, watch: Watcher | None = None) -> Replies:
        """The tokens of the best reply to each, in shapes that seldom need compiling.

        `watch` follows the replies as they grow, unless a beam or a consensus may yet change them.
        """
        programs, arguments = self._programs, (self._weights, self._sampling)
        # Hosts must compile in step, and an accelerator's replies would change with their shape.
        if len(examples) == 1 and jax.process_count() == 1 and jax.default_backend() == "cpu":
            batches = [programs.batch_for_one(examples, *arguments)]
        else:
            batches = list(live_batches(examples, self._model.reads))
        return in_order([programs.reply(batch, *arguments, watch) for batch in batches])

    def plan(self, examples: Examples) -> Plan:
        """Groups examples into batches of like size, for `write`."""
        # More groups would split the examples that share turns, or keep an accelerator compiling.
        is_padding_dear = "turns" not in self._model.reads and jax.default_backend() == "cpu"
        return Plan(
            examples,
            self._model.reads,
            self._model.cost,
            micro_batch_size=min(self._batch_size, len(examples)),
            max_shapes=_MANY_SHAPES if is_padding_dear else _FEW_SHAPES,
            devices=devices.topology(),
        )

    def write(self, batch: Batch) -> Written:
        """Decodes one batch on all devices, without waiting for the result."""
        return self._programs.spread(self._weights, batch, self._sampling)

    def settle(self) -> int:
        """Waits for the compiling in the background, and counts the bucketed shapes so far."""
        return len([tuning.result() for tuning in self._programs.bucketed.values()])


class _Programs:
    """The compiled forms of a generator, which all writers with its settings share."""

    def __init__(self, generator: Generator) -> None:
        def of_all(weights: PyTree, share: Batch, sampling: Sampling) -> Written:
            best = generator(weights, share, sampling).tokens[:, 0]
            return devices.gathered((share.examples, best))

        self.spread = devices.with_jit(of_all, (WHOLE, SPLIT, WHOLE), WHOLE)
        self.bucketed: dict[tuple, Future] = {}
        self._start, self._advance = backend.jit(generator.start), backend.jit(generator.advance)
        self._generator, self._replies, self._background = generator, 0, ThreadPoolExecutor(1)

    def reply(
        self, batch: Batch, weights: PyTree, sampling: Sampling, watch: Watcher | None = None
    ) -> Written:
        """Decodes a batch on one device, pausing now and then to report if it is watched."""
        settings = self._generator.settings
        prefill, state = self._start(weights, batch, sampling)
        if watch and settings.hypotheses == 1:
            for until in range(
                _TOKENS_BETWEEN_REPORTS, settings.max_length, _TOKENS_BETWEEN_REPORTS
            ):
                state = self._advance(weights, prefill, state, np.int32(until))
                tokens, _, finished = jax.device_get(state.hypotheses)
                if finished.all():
                    break
                for row in np.flatnonzero(~finished[:, 0]):
                    watch(batch.examples[row], tokens[row, 0])
        state = self._advance(weights, prefill, state, np.int32(settings.max_length))
        return batch.examples, np.asarray(state.hypotheses.tokens)[:, 0]

    def batch_for_one(self, example: Examples, weights: PyTree, sampling: Sampling) -> Batch:
        """Lays one request out in its bucket's shape or, until that is compiled, the largest."""
        reads, self._replies = self._generator.model.reads, self._replies + 1
        shape = bucketed_shape(example, reads)
        key = tuple(shape.channels.values())
        tuning = self.bucketed.get(key)
        if tuning and tuning.done() and not tuning.exception():
            return batch_of_one(example, shape)
        is_idle = all(each.done() for each in self.bucketed.values())
        if not tuning and is_idle and self._replies > _REPLIES_BEFORE_TUNING:
            batch = batch_of_one(example, shape)
            self.bucketed[key] = self._background.submit(self.reply, batch, weights, sampling)
        return live_batch(example, reads)


_programs = lru_cache(maxsize=32)(_Programs)
