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
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

import jax
import orbax.checkpoint as ocp
from jaxtyping import PyTree
from orbax.checkpoint import checkpoint_managers as policies

from dialogue_jax import devices, hosts
from input_pipeline import storage
from input_pipeline.errors import InputError, require

logger = logging.getLogger(__name__)

T = TypeVar("T")
_LOSS = itemgetter("loss")
_NOT_DAMAGE = re.compile(  # the memory, the network or permissions, in any library's words
    "MemoryError|RESOURCE_EXHAUSTED|UNAVAILABLE|ABORTED|HttpError|Connect|Timeout"
    "|PermissionError|PERMISSION_DENIED|UNAUTHENTICATED"
)


class Checkpoints(contextlib.AbstractContextManager):
    """Each holds `params`, the `optimizer`'s state, and the run's `progress` as JSON."""

    def __init__(self, folder: storage.Location) -> None:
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
        """In the background."""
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
        """The newest that can be read, on the devices at hand.

        Damaged ones are moved aside, older ones too: they would stop Orbax, or pass for the best.
        """

        def read(path: storage.Location, names: Iterable[str]) -> tuple[dict[str, PyTree], dict]:
            _loss_of(path)
            json.loads((path / "_CHECKPOINT_METADATA").read_bytes())
            trees = {name: _restore(path / name, like[name]) for name in names}
            return trees, json.loads((path / "progress" / "metadata").read_bytes())

        steps = self.steps
        newest, restored = _first_readable(self._folder, steps[::-1], partial(read, names=like))
        damaged = [step for step in steps if step > newest]
        for step in steps[: steps.index(newest)]:
            if complaint := _attempt(self._folder / str(step), partial(read, names=["params"]))[1]:
                logger.warning("Going on, though %s", complaint)
                damaged.append(step)
        hosts.on_leader(lambda: self._set_aside(damaged))
        return restored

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


def saved_steps(folder: storage.Location) -> list[int]:
    """Of the checkpoints whose writing was finished, in order."""
    return sorted(ocp.utils.checkpoint_steps(folder)) if folder.exists() else []


def load_params(folder: storage.Location, which: str) -> tuple[int, PyTree]:
    """The step and parameters of the "best" or "latest" checkpoint that can be read.

    With no validation loss to go by, the latest counts as the best.
    """
    require(which in ("best", "latest"), f"the checkpoint is 'best' or 'latest', not {which!r}")
    steps = saved_steps(folder)[::-1]
    require(steps, f"{folder.parent} has no checkpoint yet")

    def rank(step: int) -> float:
        try:
            return _loss_of(folder / str(step))
        except (ValueError, KeyError, TypeError):
            logger.warning("The score of the checkpoint %s is damaged", folder / str(step))
            return math.inf

    ranked = sorted(steps, key=rank) if which == "best" else steps
    return _first_readable(folder, ranked, lambda path: _restore(path / "params"))


def _first_readable(
    folder: storage.Location, steps: list[int], read: Callable[[storage.Location], T]
) -> tuple[int, T]:
    complaints: list[str] = []
    for step in steps:
        result, complaint = _attempt(folder / str(step), read)
        if not complaint:
            for complaint in complaints:
                logger.warning("Using step %d, since %s", step, complaint)
            return step, result
        complaints.append(complaint)
    raise InputError(f"{complaints[0]}, and no other can be read")


def _attempt(path: storage.Location, read: Callable[[storage.Location], Any]) -> tuple[Any, str]:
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


def _loss_of(checkpoint: storage.Location) -> float:
    metrics = checkpoint / "metrics" / "metrics"
    return _LOSS(json.loads(metrics.read_bytes())) if metrics.exists() else math.inf


def _restore(path: storage.Location, like: PyTree = None) -> PyTree:
    """Onto the devices at hand, whichever it was saved from."""

    def abstract(x: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=devices.replicated())

    with ocp.StandardCheckpointer() as reader:
        like = reader.metadata(path).item_metadata.tree if like is None else like
        return reader.restore(path, jax.tree.map(abstract, like))


def _cause(error: BaseException) -> str:
    """TensorStore's messages run to pages, with the system's own words somewhere among them."""
    text = "".join(traceback.format_exception(error))
    known = (os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES))
    return next(
        (cause for cause in known if cause in text), f"{type(error).__name__}: {error}"[:120]
    )
