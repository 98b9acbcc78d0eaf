"""The best checkpoint and the latest two, kept with Orbax."""

import contextlib
import errno
import json
import logging
import math
import os
import re
import time
import traceback
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import orbax.checkpoint as ocp
from jaxtyping import PyTree
from orbax.checkpoint import checkpoint_managers as policies

from dialogue_jax import hosts
from dialogue_jax.run.trees import read_through, restore
from input_pipeline.errors import InputError, require
from input_pipeline.storage import paths
from input_pipeline.storage.cache import digest

logger = logging.getLogger(__name__)

_LOSS = itemgetter("loss")
_NOT_DAMAGE = re.compile(  # the memory, the network or permissions, in any library's words
    "MemoryError|RESOURCE_EXHAUSTED|UNAVAILABLE|ABORTED|HttpError|Connect|Timeout"
    "|PermissionError|PERMISSION_DENIED|UNAUTHENTICATED"
)


class Checkpoints(contextlib.AbstractContextManager):
    """A run's checkpoints, each with `params`, the `optimizer`'s state, and `progress` as JSON."""

    def __init__(self, folder: paths.Location) -> None:
        best = policies.BestN(
            get_metric_fn=_LOSS, reverse=True, n=1, keep_checkpoints_without_metrics=False
        )
        self._folder, self._options = (
            folder,
            ocp.CheckpointManagerOptions(
                preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
                best_fn=_LOSS,
                best_mode="min",
                cleanup_tmp_directories=True,
                async_options=ocp.AsyncOptions(post_finalization_callback=self._read_back),
            ),
        )
        self._manager: ocp.CheckpointManager | None = None  # it cannot open damaged checkpoints

    def __exit__(self, *_: object) -> None:
        if self._manager:
            with self._writing():
                self._manager.close()  # waits for a write that is under way

    @property
    def steps(self) -> list[int]:
        return saved_steps(self._folder)

    def save(self, step: int, trees: dict[str, PyTree], progress: dict, loss: float | None) -> None:
        """Writes a checkpoint in the background, and reads it back before any other is dropped."""
        self.wait()
        self._saving = step, list(trees)
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        args = ocp.args.Composite(**items, progress=ocp.args.JsonSave(progress))
        with self._writing():
            self._manager = self._manager or ocp.CheckpointManager(
                self._folder, options=self._options
            )
            self._manager.save(step, args=args, metrics=None if loss is None else {"loss": loss})

    def wait(self) -> None:
        if self._manager:
            with self._writing():
                self._manager.wait_until_finished()

    def resume(self, like: dict[str, PyTree]) -> tuple[dict[str, PyTree], dict]:
        """Loads the trees and progress of the newest checkpoint that can be read.

        Damaged ones are moved aside, older ones too: they would stop Orbax, or pass for the best.
        """

        def read(path: paths.Location) -> tuple[dict[str, PyTree], dict]:
            progress = _read_records(path)
            return {name: restore(path / name, like[name]) for name in like}, progress

        def check(path: paths.Location) -> None:
            _read_records(path)
            read_through(path / "params")

        steps = self.steps
        newest, restored = _first_readable(self._folder, steps[::-1], read)
        damaged = [step for step in steps if step > newest]
        for step in steps[: steps.index(newest)]:
            if complaint := _attempt(self._folder / str(step), check)[1]:
                logger.warning("Going on, though %s", complaint)
                damaged.append(step)
        hosts.on_leader(lambda: self._set_aside(damaged))
        return restored

    def _read_back(self) -> None:
        """Raises unless the checkpoint that is being saved can be read.

        Orbax calls this before it commits a checkpoint, and drops others only after that.
        """
        step, names = self._saving
        (path,) = (x for x in self._folder.iterdir() if x.name.partition(".")[0] == str(step))
        _read_records(path)
        for name in names:
            read_through(path / name)

    def _set_aside(self, steps: list[int]) -> None:
        for step in steps:
            aside = self._folder.parent / f"damaged-{step}-{time.time_ns()}"
            (self._folder / str(step)).rename(aside)
            logger.warning("Moved the damaged checkpoint to %s", aside)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax raises all kinds, down to a bare Exception
            raise InputError(
                f"cannot write a checkpoint in {self._folder} ({_cause(error)}); the earlier ones "
                "are intact, so put that right and run the same command"
            ) from error


def require_usable(folder: paths.Location) -> None:
    """Refuses a folder whose path Orbax would take for a glob pattern."""
    found = " or ".join(sorted(set(str(folder)) & set("[]*?\\")))
    require(not found, f"{folder}: checkpoints cannot be written under a path with {found} in it")


def saved_steps(folder: paths.Location) -> list[int]:
    """The steps of the checkpoints whose writing was finished, in order."""
    return sorted(ocp.utils.checkpoint_steps(folder)) if folder.exists() else []


def ranked_steps(folder: paths.Location, which: str) -> list[int]:
    """The saved steps, from the "best" or the "latest". With no validation loss they are alike."""
    require(which in ("best", "latest"), f"the checkpoint is 'best' or 'latest', not {which!r}")

    steps = saved_steps(folder)[::-1]
    return sorted(steps, key=lambda step: _rank(folder / str(step))) if which == "best" else steps


def best_of(folder: paths.Location) -> tuple[int, float | None]:
    """The step of the best checkpoint, and its validation loss if it has one."""
    step = ranked_steps(folder, "best")[0]
    loss = _rank(folder / str(step))
    return step, loss if math.isfinite(loss) else None


def load_params(folder: paths.Location, which: str) -> tuple[int, PyTree]:
    """The step and parameters of the "best" or "latest" checkpoint that can be read."""
    return _first_readable(folder, ranked_steps(folder, which), lambda x: restore(x / "params"))


def copy_params(folder: paths.Location, which: str, target: paths.Location) -> int:
    """Copies what `load_params` would read into another folder of checkpoints. Gives the step."""
    steps = ranked_steps(folder, which)
    step, _ = _first_readable(folder, steps, lambda path: read_through(path / "params"))
    source, copy = folder / str(step), target / str(step)
    for path in (source / "params", *(x for x in paths.children(source) if not x.is_dir())):
        paths.copy(path, copy / path.name)
    return step


def weights_key(folder: paths.Location, step: int) -> str | None:
    """A key that tells a checkpoint's parameters from any others, or None if it is gone.

    TensorStore's manifest points to data files that are named at random when they are written.
    """
    manifest = folder / str(step) / "params" / "manifest.ocdbt"
    return digest(manifest.read_bytes()) if manifest.exists() else None


def _first_readable[T](
    folder: paths.Location, steps: list[int], read: Callable[[paths.Location], T]
) -> tuple[int, T]:
    require(steps, f"{folder.parent} has no checkpoint yet")
    require("\\" not in str(folder), f"{folder}: Orbax cannot read a path with a backslash in it")
    complaints: list[str] = []
    for step in steps:
        result, complaint = _attempt(folder / str(step), read)
        if not complaint:
            for complaint in complaints:
                logger.warning("Using step %d, since %s", step, complaint)
            return step, result
        complaints.append(complaint)
    raise InputError(f"{complaints[0]}, and no other can be read")


def _attempt(path: paths.Location, read: Callable[[paths.Location], Any]) -> tuple[Any, str]:
    """The result, or else what damage any host has met."""
    result, complaint = None, ""
    with hosts.together():
        try:
            result = read(path)
        except Exception as error:
            is_passing = _NOT_DAMAGE.search(repr(error))
            require(not is_passing, f"cannot read the checkpoint {path} ({_cause(error)})")
            complaint = f"the checkpoint {path} is damaged ({_cause(error)})"
    return result, max(hosts.exchange(complaint))


def _read_records(checkpoint: paths.Location) -> dict:
    """Reads all of a checkpoint's JSON, and gives its progress."""
    _loss_of(checkpoint)
    json.loads((checkpoint / "_CHECKPOINT_METADATA").read_bytes())
    return json.loads((checkpoint / "progress" / "metadata").read_bytes())


def _rank(checkpoint: paths.Location) -> float:
    try:
        return _loss_of(checkpoint)
    except (ValueError, KeyError, TypeError):
        logger.warning("The score of the checkpoint %s is damaged", checkpoint)
        return math.inf


def _loss_of(checkpoint: paths.Location) -> float:
    metrics = checkpoint / "metrics" / "metrics"
    return _LOSS(json.loads(metrics.read_bytes())) if metrics.exists() else math.inf


def _cause(error: BaseException) -> str:
    """The cause of an error in a few words.

    TensorStore's messages run to pages, with the system's own words somewhere among them.
    """
    text = "".join(traceback.format_exception(error))
    known = (os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES))
    return next(
        (cause for cause in known if cause in text), f"{type(error).__name__}: {error}"[:120]
    )
