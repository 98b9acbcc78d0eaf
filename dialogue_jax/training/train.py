"""Trains a model in a run folder, or goes on from where it stopped."""

import contextlib
import logging
from pathlib import Path

from dialogue_jax import backend, devices, hosts
from dialogue_jax.config import Config, settings_of
from dialogue_jax.run.checkpoints import Checkpoints
from dialogue_jax.run.folder import RunFolder
from dialogue_jax.training.interrupts import deferred_interrupts
from dialogue_jax.training.log import SilentLog, TrainLog
from dialogue_jax.training.progress import Progress
from dialogue_jax.training.setup import Job, prepare_job, training_plan
from dialogue_jax.training.trainer import Trainer
from input_pipeline.errors import require
from input_pipeline.feed import feed

logger = logging.getLogger(__name__)


def train(config: Config, workdir: str | Path) -> Progress:
    """Prepares the data if need be, and trains. Call it again to resume."""
    backend.set_up()
    run = RunFolder(workdir)
    job = hosts.leader_first(lambda: prepare_job(settings_of(config), run))
    settings = job.settings.train
    hosts.require_agreement("settings and data", job.key)
    plan = training_plan(job.train, job.model, settings, devices.at_hand())
    steps = settings.steps or settings.epochs * plan.steps_per_epoch
    with contextlib.ExitStack() as stack:
        with hosts.together():
            if hosts.is_leader():
                stack.enter_context(run.claimed())
                _record(run, job)
        with hosts.together():
            require(run.config.exists(), f"{run.path} must be shared by all hosts, as gs:// is")
        checkpoints = stack.enter_context(Checkpoints(run.checkpoints))
        trainer = Trainer(job.model, job.settings, plan, job.valid, checkpoints)
        progress = trainer.progress
        if progress.step >= steps or progress.is_out_of_time(settings):
            logger.info("%s has already had %d steps", run.path, progress.step)
            return progress
        with (
            deferred_interrupts() as interrupted,
            TrainLog(run, progress, steps, settings.minutes)
            if hosts.is_leader()
            else SilentLog() as log,
            contextlib.closing(feed(plan, range(progress.step, steps))) as batches,
        ):
            trainer.run(batches, steps, log, interrupted)
    return progress


def _record(run: RunFolder, job: Job) -> None:
    """Unless the folder has the checkpoints of some other run."""
    if run.has_checkpoints():
        run.require_same_settings(job.settings)
        run.require_same(run.data_key() == job.data_key, "the content of data.source has changed")
        saved, ours = run.encoder(job.settings), job.encoder
        run.require_same(saved.tokenizer.model == ours.tokenizer.model, "the vocabulary differs")
        run.require_same(saved.key == ours.key, "the topics differ")
    run.write(job.settings, job.data_key, job.encoder)
