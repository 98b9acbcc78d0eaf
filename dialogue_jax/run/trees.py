"""Reads one tree of arrays from a checkpoint."""

import itertools
import math
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from dialogue_jax.hardware import devices
from input_pipeline.storage import paths

_BYTES_AT_ONCE = 2**26


def restore(path: paths.Location, like: PyTree = None) -> PyTree:
    """Loads a tree of arrays onto this job's devices, whichever it was saved from."""

    def abstract(x: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=devices.replicated())

    with ocp.StandardCheckpointer() as reader:
        like = reader.metadata(path).item_metadata.tree if like is None else like
        return reader.restore(path, jax.tree.map(abstract, like))


def read_through(path: paths.Location) -> None:
    """Raises unless every array can be read. It holds only a few at a time, on this host alone."""
    handler = ocp.PyTreeCheckpointHandler()  # unlike a checkpointer, it waits for no other host
    arrays, structure = jax.tree.flatten(handler.metadata(path).tree)
    ends = itertools.accumulate(math.prod(x.shape) * x.dtype.itemsize for x in arrays)
    groups = [end // _BYTES_AT_ONCE for end in ends]
    on_host = jax.tree.unflatten(
        structure, [ocp.RestoreArgs(restore_type=np.ndarray)] * len(arrays)
    )
    for group in set(groups):
        leaves = [0 if x == group else ocp.PLACEHOLDER for x in groups]  # a placeholder is skipped
        wanted = jax.tree.unflatten(structure, leaves)
        handler.restore(path, args=ocp.args.PyTreeRestore(wanted, restore_args=on_host))
