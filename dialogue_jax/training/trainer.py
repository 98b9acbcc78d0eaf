"""The training loop: steps, validation, logs and checkpoints."""

import dataclasses
import logging
import math
import threading
import time
from collections.abc import Iterable, Sequence

import jax
import numpy as np
import optax

from dialogue_jax import hosts
from dialogue_jax.hardware import backend
from dialogue_jax.model import DialogueModel
from dialogue_jax.run.checkpoints import Checkpoints
from dialogue_jax.settings import Settings
from dialogue_jax.training.checks import check_frozen, require_memory
from dialogue_jax.training.likelihood import Likelihood, reply_tokens, unigram
from dialogue_jax.training.log import SilentLog
from dialogue_jax.training.progress import Progress
from dialogue_jax.training.start import starting_params
from dialogue_jax.training.step import Report, TrainState, TrainStep
from input_pipeline.batching.batch import Batch
from input_pipeline.batching.live import live_batch
from input_pipeline.batching.plan import Plan
from input_pipeline.errors import require
from input_pipeline.tokens.examples import Examples

logger = logging.getLogger(__name__)

_norm = jax.jit(optax.tree.norm)


class Trainer:
    """Takes a run from its first parameters, or from its latest checkpoint, to its last step."""

    def __init__(
        self,
        model: DialogueModel,
        settings: Settings,
        plan: Plan,
        valid: Examples | None,
        checkpoints: Checkpoints,
    ) -> None:
        self._settings, self._valid, self._checkpoints = settings.train, valid, checkpoints
        self._plan = plan
        self._validate_every = settings.train.validation_interval(plan.steps_per_epoch)
        dtype = backend.compute_dtype(settings.precision)
        mean_tokens = reply_tokens(plan.examples).sum() / plan.steps_per_epoch
        self._step = TrainStep(model, settings.train, dtype, mean_tokens)
        self._likelihood = Likelihood(model)
        example = live_batch(plan.examples[:1], (*model.reads, "reply"))
        shapes = jax.eval_shape(self._step.initial_state, example)
        require_memory(shapes)
        check_frozen(shapes.params, settings.train.frozen_parts)
        if not checkpoints.steps:
            self.progress = Progress()
            if params := starting_params(model, settings):
                self.state = self._step.state_from(params)
            else:
                frequencies = unigram(plan.examples, model.vocab_size)
                self.state = self._step.initial_state(example, frequencies)
        else:
            trees, progress = checkpoints.resume(shapes.trees())
            self.state, self.progress = TrainState(**trees), Progress(**progress)
            logger.info("Resuming after step %d", self.progress.step)

    def run(
        self,
        batches: Iterable[Sequence[Batch]],
        steps: int,
        log: SilentLog,
        interrupted: threading.Event,
    ) -> None:
        settings, progress = self._settings, self.progress
        reports, any_host = list[Report](), hosts.Vote()
        started = time.perf_counter() - progress.seconds
        for micro_batches in batches:
            rate = progress.learning_rate(settings)
            self.state, report = self._step(self.state, micro_batches, progress.step, rate)
            jax.block_until_ready(reports[-1:])  # a step behind, so the device is never idle
            reports.append(report)
            progress.examples += self._plan.count(progress.step)
            progress.step += 1
            progress.seconds = time.perf_counter() - started
            log.tick()

            stopping, out_of_time = any_host(
                interrupted.is_set(), progress.is_out_of_time(settings)
            )
            finished = progress.step == steps or out_of_time
            validating = finished or progress.step % self._validate_every == 0
            saving = validating or stopping or progress.step % settings.checkpoint_every == 0
            if saving:  # a step's loss says nothing of the parameters that the step leaves
                self._require_finite(_norm(self.state.params))
            if saving or progress.step % settings.log_every == 0:
                row = self._summary(reports) | (self._validate() if validating else {})
                backend.release_freed_memory()
                progress.seconds, reports = time.perf_counter() - started, []
                log.write(self._counters() | row | {"learning_rate": rate})
            if saving:
                log.publish()
                self._save(row.get("valid_loss"))
            if progress.has_stalled(settings):
                logger.info("Stopping early, since the validation loss no longer improves")
            if stopping or finished or progress.has_stalled(settings):
                break
        self._checkpoints.wait()
        if stopping:
            interrupted.set()  # it may be another host that had the signal
            logger.info("Saved step %d. Run the same command to go on.", progress.step)

    def _save(self, valid_loss: float | None) -> None:
        record = dataclasses.asdict(self.progress)
        self._checkpoints.save(self.progress.step, self.state.trees(), record, valid_loss)
        if jax.default_backend() == "cpu":  # a step beside it would need the same cores and memory
            self._checkpoints.wait()
            backend.release_freed_memory()

    def _counters(self) -> dict[str, float]:
        return {
            "step": self.progress.step,
            "epoch": self.progress.step / self._plan.steps_per_epoch,
            "examples": self.progress.examples,
            "seconds": round(self.progress.seconds, 3),
        }

    def _summary(self, reports: list[Report]) -> dict[str, float]:
        loss, tokens, norm = np.mean(jax.device_get(reports), axis=0, dtype=np.float64)
        self._require_finite(loss + norm)
        return {"loss": loss / tokens, "gradient_norm": norm}

    def _validate(self) -> dict[str, float]:
        if self._valid is None:
            return {}
        backend.release_freed_memory()
        losses = self._likelihood.losses(self._step.weights(self.state.params), self._valid)
        loss = float(losses.sum() / reply_tokens(self._valid).sum())
        self._require_finite(loss)
        # The extra validation at the end leaves the schedule alone, in case the run is extended.
        if self.progress.step % self._validate_every == 0:
            self.progress.note_validation(loss, self._settings)
        return {"valid_loss": loss}

    def _require_finite(self, value: float) -> None:
        require(
            math.isfinite(value),
            f"the loss is not finite by step {self.progress.step}, so nothing more was saved; "
            "try a lower train.learning_rate",
        )
