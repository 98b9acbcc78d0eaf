"""Trains a model in a run folder, or goes on from where it stopped."""

import contextlib
import dataclasses
import logging
from pathlib import Path

from dialogue_jax import hosts
from dialogue_jax.config import CUSTOM_DEFAULTS, Changes, Config, flat_settings, settings_of
from dialogue_jax.hardware import backend, devices
from dialogue_jax.run.checkpoints import Checkpoints, best_of, require_usable
from dialogue_jax.run.folder import RunFolder, differences, fixed_settings
from dialogue_jax.run.record import LOCATIONS, OLD_BEHAVIOUR, Record, TrainingData, with_values
from dialogue_jax.settings import Settings
from dialogue_jax.training.interrupts import deferred_interrupts
from dialogue_jax.training.log import SilentLog, TrainLog
from dialogue_jax.training.progress import Progress
from dialogue_jax.training.setup import PreparedRun, prepare_run, training_plan
from dialogue_jax.training.trainer import Trainer
from input_pipeline.batching.feed import feed
from input_pipeline.errors import require
from input_pipeline.storage import paths

logger = logging.getLogger(__name__)

_LEFT_TO_THE_DATA = ("data.turn_tokens", "data.reply_tokens", "data.form")
_SPENT = "since it has already had the steps, epochs or minutes asked for"
_STALLED = "since it has stopped improving; --config.train.stop_after=0 trains on"


@dataclasses.dataclass
class Outcome(Progress):
    """A run's counters after training. `best_loss` is the validation loss at `best_step`."""

    best_step: int = 0  # of the checkpoint that replies; the latest if nothing was validated


def train(config: Config, workdir: str | Path, overrides: Changes | None = None) -> Outcome:
    """Prepares the data if need be, and trains. Call it again, or call `resume`, to go on.

    Once a run has a checkpoint, only `overrides` can change its decoding or precision.
    """
    run, overrides = RunFolder(workdir), overrides or {}
    settings = settings_of(config, overrides)
    with hosts.together():
        if run.has_checkpoints():
            given = settings
            settings = settings_of(_keeping(run.settings(), given), overrides)
            if (settings.decode, settings.precision) != (given.decode, given.precision):
                logger.info("The run keeps its own decoding and precision, not the config's")
    return _train(settings, run)


def resume(workdir: str | Path, overrides: Changes | None = None) -> Outcome:
    """Trains a run on as it was set up, whatever has since become of its preset or config file."""
    run, overrides = RunFolder(workdir), overrides or {}
    if "train.epochs" in overrides:  # saved steps would take their place
        overrides = {"train.steps": 0, **overrides}
    with hosts.together():
        require(run.config.exists(), f"{run.path} holds no run to resume; start one with --config")
        settings = settings_of(run.settings(), overrides)
    return _train(settings, run)


def _keeping(saved: Settings, given: Settings) -> Settings:
    """The given settings, with what a run keeps whatever its config has come to say."""
    old, new, defaults = map(flat_settings, (saved, given, Settings(given.model)))
    defaults |= CUSTOM_DEFAULTS if given.data.corpus == "custom" else {}
    kept = {path: old[path] for path in old if path.startswith(("decode.", "precision"))}
    kept |= {path: old[path] for path in _LEFT_TO_THE_DATA if not new[path]}
    # A default that is newer than the run must not change the command that started it.
    kept |= {p: old[p] for p, x in OLD_BEHAVIOUR.items() if old[p] == x and new[p] == defaults[p]}
    return with_values(given, kept)


def _train(settings: Settings, run: RunFolder) -> Outcome:
    backend.set_up()
    with hosts.together():
        _require_trainable(run)
    prepared = hosts.leader_first(lambda: prepare_run(settings, run))
    budget = prepared.settings.train
    hosts.require_agreement("settings and data", prepared.key)
    plan = training_plan(prepared.train, prepared.model, budget, devices.topology())
    steps = budget.steps or budget.epochs * plan.steps_per_epoch
    with contextlib.ExitStack() as stack:
        with hosts.together():
            if hosts.is_leader():
                stack.enter_context(run.claimed())
                (_require_same_run if run.has_checkpoints() else _start)(run, prepared)
        with hosts.together():
            require(run.config.exists(), f"{run.path} must be shared by all hosts, as gs:// is")
        checkpoints = stack.enter_context(Checkpoints(run.checkpoints))
        trainer = Trainer(prepared.model, prepared.settings, plan, prepared.valid, checkpoints)
        progress = trainer.progress
        is_spent = progress.step >= steps or progress.is_out_of_time(budget)
        if is_spent or progress.has_stalled(budget):
            logger.info("%s is left as it is, %s", run.path, _SPENT if is_spent else _STALLED)
            return _outcome(progress, run)
        if progress.step:
            hosts.on_leader(lambda: _record(prepared, run.inherited()).write(run.config))
        with (
            deferred_interrupts() as interrupted,
            TrainLog(run, progress, steps, budget.minutes)
            if hosts.is_leader()
            else SilentLog() as log,
            contextlib.closing(feed(plan, range(progress.step, steps))) as batches,
        ):
            trainer.run(batches, steps, log, interrupted)
    return _outcome(progress, run)


def _outcome(progress: Progress, run: RunFolder) -> Outcome:
    step, loss = hosts.on_leader(lambda: best_of(run.checkpoints))
    return dataclasses.replace(Outcome(**vars(progress)), best_step=step, best_loss=loss)


def _require_trainable(run: RunFolder) -> None:
    require_usable(run.path)
    require(
        not (run.config.exists() and run.record().is_exported),
        f"{run.path} was exported without the optimiser's state, so it cannot be resumed; "
        "resume the run that it came from, or start from it with --config.init_from",
    )


def _require_same_run(run: RunFolder, prepared: PreparedRun) -> None:
    def require_same(condition: bool, difference: str) -> None:
        advice = "to go on with it, leave out --config and such changes; else use a new --workdir"
        require(condition, f"{run.path} holds another run ({difference}); {advice}")

    changes = differences(fixed_settings(run.settings()), fixed_settings(prepared.settings))
    require_same(not changes, changes)
    require(
        run.record().data_key == prepared.data_key,
        f"{run.path} was trained on other data: the content of data.source or data.library has "
        "changed; use a new --workdir, with --config.init_from to start from this run",
    )
    saved, ours = run.preprocessor(prepared.settings), prepared.preprocessor
    require_same(saved.tokenizer.model == ours.tokenizer.model, "the vocabulary differs")
    require_same(saved.key == ours.key, "the topics differ")


def _start(run: RunFolder, prepared: PreparedRun) -> None:
    parent = prepared.settings.init_from
    _record(prepared, RunFolder(parent).training_data() if parent else []).write(run.config)
    run.write_preprocessor(prepared.preprocessor)


def _record(prepared: PreparedRun, inherited: list[TrainingData] | None) -> Record:
    flat, topics = flat_settings(prepared.settings), prepared.preprocessor.topics
    # So that the run can be resumed and evaluated from any folder.
    absolute = {path: str(paths.locate(flat[path])) for path in LOCATIONS if flat[path]}
    return Record(
        with_values(prepared.settings, absolute),
        prepared.data_key,
        topics.key if topics else None,
        inherited,
    )
