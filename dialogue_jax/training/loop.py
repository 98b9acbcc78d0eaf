"""Trains a model in a run folder, or goes on from where it stopped."""

import contextlib
import dataclasses
import logging
import math
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import jax
import numpy as np
import optax

from dialogue_jax import backend
from dialogue_jax.config import Config, settings_of
from dialogue_jax.likelihood import Likelihood, reply_tokens, uncut, unigram
from dialogue_jax.model import DialogueModel
from dialogue_jax.run.checkpoints import Checkpoints
from dialogue_jax.run.folder import RunFolder
from dialogue_jax.settings import Settings
from dialogue_jax.training.interrupts import deferred_interrupts
from dialogue_jax.training.log import TrainLog
from dialogue_jax.training.progress import Progress
from dialogue_jax.training.setup import prepare, training_plan
from dialogue_jax.training.step import Report, TrainState, TrainStep
from input_pipeline.encoder import Encoder
from input_pipeline.errors import require
from input_pipeline.examples import Examples
from input_pipeline.feed import feed
from input_pipeline.layout import FILLER, Batch
from input_pipeline.plan import Plan, live_batch
from input_pipeline.prepare import PreparedCorpus

logger = logging.getLogger(__name__)

_norm = jax.jit(optax.tree.norm)


def train(config: Config, workdir: str | Path) -> Progress:
    """Prepares the data if need be, and trains. Call it again to resume."""
    backend.set_up()
    settings, run = settings_of(config), RunFolder(workdir)
    corpus = PreparedCorpus(settings.data)
    encoder, model = prepare(settings, corpus)
    plan = training_plan(
        corpus.examples("train", encoder), model, settings.train, jax.device_count()
    )
    steps = settings.train.steps or settings.train.epochs * plan.steps_per_epoch
    valid = _validation_examples(corpus, encoder)
    with run.claimed(), Checkpoints(run.checkpoints) as checkpoints:
        if checkpoints.latest is not None:
            _require_same_run(run, settings, corpus, encoder)
        run.write(settings, corpus.key, encoder)
        trainer = Trainer(model, settings, plan, valid, checkpoints)
        start = trainer.progress.step
        if start >= steps or trainer.progress.is_out_of_time(settings.train):
            logger.info("%s has already had %d steps", run.path, start)
            return trainer.progress
        with (
            deferred_interrupts() as interrupted,
            TrainLog(run, trainer.progress, steps, settings.train.minutes) as log,
            contextlib.closing(feed(plan, range(start, steps))) as batches,
        ):
            trainer.run(batches, steps, log, interrupted)
    return trainer.progress


class Trainer:
    def __init__(
        self,
        model: DialogueModel,
        settings: Settings,
        plan: Plan,
        valid: Examples | None,
        checkpoints: Checkpoints,
    ) -> None:
        self._settings, self._valid, self._checkpoints = settings.train, valid, checkpoints
        self._steps_per_epoch = plan.steps_per_epoch
        self._validate_every = settings.train.validate_every or plan.steps_per_epoch
        self._step = TrainStep(model, settings.train, backend.compute_dtype(settings.precision))
        self._likelihood = Likelihood(model)
        example = live_batch(plan.examples[:1], (*model.reads, "reply"))
        if checkpoints.latest is None:
            self.state = self._step.initial_state(example, unigram(plan.examples, model.vocab_size))
            self.progress = Progress()
        else:
            like = jax.eval_shape(self._step.initial_state, example)._asdict()
            trees, progress = checkpoints.restore(checkpoints.latest, like)
            self.state, self.progress = TrainState(**trees), Progress(**progress)
            logger.info("Resuming after step %d", self.progress.step)

    def run(
        self,
        batches: Iterable[Sequence[Batch]],
        steps: int,
        log: TrainLog,
        interrupted: threading.Event,
    ) -> None:
        settings, progress = self._settings, self.progress
        reports: list[Report] = []
        started = time.perf_counter() - progress.seconds
        for batch in batches:
            rate = progress.learning_rate(settings)
            self.state, report = self._step(self.state, batch, progress.step, rate)
            jax.block_until_ready(reports[-1:])  # a step behind, so the device is never idle
            reports.append(report)
            progress.step += 1
            progress.examples += sum(int((part.examples != FILLER).sum()) for part in batch)
            progress.seconds = time.perf_counter() - started
            log.tick()

            stopping = interrupted.is_set()
            finished = progress.step == steps or progress.is_out_of_time(settings)
            validating = finished or progress.step % self._validate_every == 0
            saving = validating or stopping or progress.step % settings.checkpoint_every == 0
            if saving:  # a step's loss says nothing of the parameters that the step leaves
                self._require_finite(_norm(self.state.params))
            if saving or progress.step % settings.log_every == 0:
                row = self._summary(reports) | (self._validate() if validating else {})
                progress.seconds, reports = time.perf_counter() - started, []
                log.write(self._totals() | row | {"learning_rate": rate})
            if saving:
                trees, record = self.state._asdict(), dataclasses.asdict(progress)
                self._checkpoints.save(progress.step, trees, record, row.get("valid_loss"))
            if stopping:
                logger.info("Saving step %d. Run the same command to go on.", progress.step)
            if stopping or finished:
                return

    def _totals(self) -> dict[str, float]:
        return {
            "step": self.progress.step,
            "epoch": self.progress.step / self._steps_per_epoch,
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
        losses = self._likelihood.losses(self._step.weights(self.state.params), self._valid)
        loss = float(losses.sum() / reply_tokens(self._valid).sum())
        self._require_finite(loss)
        # The extra validation at the end leaves the schedule alone, in case the run is extended.
        if self.progress.step % self._validate_every == 0:
            self.progress.note_validation(loss, self._settings.patience)
        return {"valid_loss": loss}

    def _require_finite(self, value: float) -> None:
        require(
            math.isfinite(value),
            f"the loss is not finite by step {self.progress.step}, so nothing more was saved; "
            "try a lower train.learning_rate",
        )


def _validation_examples(corpus: PreparedCorpus, encoder: Encoder) -> Examples | None:
    """The clean ones, or the choice of checkpoint would reward memorising."""
    if "valid" not in corpus.splits:
        logger.warning("There is no valid split, so the latest checkpoint will count as the best")
        return None
    examples = uncut(corpus.examples("valid", encoder))
    clean = ~corpus.leaked("valid")[examples.conversation]
    if not clean.any():
        logger.warning("All of the valid split resembles the training split, so its loss flatters")
        return examples
    return examples[clean]


def _require_same_run(
    run: RunFolder, settings: Settings, corpus: PreparedCorpus, encoder: Encoder
) -> None:
    run.require_same_settings(settings)
    run.require_same(run.data_key() == corpus.key, "the content of data.source has changed")
    saved = run.encoder(settings)
    run.require_same(saved.tokenizer.model == encoder.tokenizer.model, "the vocabulary differs")
    keys = [each.topics and each.topics.key for each in (saved, encoder)]
    run.require_same(keys[0] == keys[1], "the topics differ")
