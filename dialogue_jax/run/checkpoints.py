"""The best checkpoint and the latest two, kept with Orbax."""

import contextlib
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from jaxtyping import PyTree
from orbax.checkpoint import checkpoint_managers as policies

from dialogue_jax import backend
from input_pipeline.errors import InputError, require

_LOSS = itemgetter("loss")


class Checkpoints(contextlib.AbstractContextManager):
    """Each holds `params`, the `optimizer`'s state, and the run's `progress` as JSON."""

    def __init__(self, folder: Path, read_only: bool = False) -> None:
        best = policies.BestN(
            get_metric_fn=_LOSS, reverse=True, n=1, keep_checkpoints_without_metrics=False
        )
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
            best_fn=_LOSS,
            best_mode="min",
            create=not read_only,
            cleanup_tmp_directories=not read_only,
        )
        self._folder, self._manager = folder, ocp.CheckpointManager(folder, options=options)

    def __exit__(self, *_: object) -> None:
        self._manager.close()  # waits for a write that is under way

    @property
    def latest(self) -> int | None:
        return self._manager.latest_step()

    @property
    def best(self) -> int | None:
        """The latest, if none has been validated."""
        return self._manager.best_step() or self.latest

    def save(self, step: int, trees: dict[str, PyTree], progress: dict, loss: float | None) -> None:
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        args = ocp.args.Composite(**items, progress=ocp.args.JsonSave(progress))
        self._manager.save(step, args=args, metrics=None if loss is None else {"loss": loss})

    def restore(self, step: int, like: dict[str, PyTree]) -> tuple[dict[str, PyTree], dict]:
        """Onto the devices at hand, whichever it was saved from."""
        items = {name: ocp.args.StandardRestore(_abstract(tree)) for name, tree in like.items()}
        with self._reading(step):
            args = ocp.args.Composite(**items, progress=ocp.args.JsonRestore())
            restored = self._manager.restore(step, args=args)
        return {name: restored[name] for name in like}, restored["progress"]

    def params(self, step: int) -> PyTree:
        with self._reading(step), ocp.StandardCheckpointer() as reader:
            path = self._folder / str(step) / "params"
            return reader.restore(path, _abstract(reader.metadata(path).item_metadata.tree))

    @contextlib.contextmanager
    def _reading(self, step: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax raises all kinds, down to a bare Exception
            raise InputError(
                f"the checkpoint {self._folder / str(step)} is damaged ({type(error).__name__}); "
                "move that folder away to use the one before it"
            ) from error


def load_params(folder: Path, which: str) -> tuple[int, PyTree]:
    """The step and parameters of the "best" or "latest" checkpoint."""
    require(which in ("best", "latest"), f"the checkpoint is 'best' or 'latest', not {which!r}")
    none_yet = f"{folder.parent} has no checkpoint yet"
    require(folder.is_dir(), none_yet)
    with Checkpoints(folder, read_only=True) as checkpoints:
        step = checkpoints.best if which == "best" else checkpoints.latest
        if step is None:
            raise InputError(none_yet)
        return step, checkpoints.params(step)


def _abstract(tree: PyTree) -> PyTree:
    def like(x: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=backend.replicated())

    return jax.tree.map(like, tree)
