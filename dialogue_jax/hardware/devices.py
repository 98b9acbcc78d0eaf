"""Runs a function of one device's share on every device of every host."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from dialogue_jax.hardware import backend
from input_pipeline.batching.plan import Devices

DEVICES = "devices"  # the one axis of the mesh
WHOLE, SPLIT = PartitionSpec(), PartitionSpec(DEVICES)
Specs = tuple[PartitionSpec, ...]


def mesh() -> Mesh:
    """All devices along one axis, host after host, so that each host has one stretch of a batch."""
    ordered = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    return Mesh(np.array(ordered), (DEVICES,))


def topology() -> Devices:
    """How many devices the job has, and which stretch of them is this host's."""
    is_here = [device.process_index == jax.process_index() for device in mesh().devices]
    return Devices(len(is_here), slice(is_here.index(True), is_here.index(True) + sum(is_here)))


def replicated() -> NamedSharding:
    """The sharding that gives every device a whole copy."""
    return NamedSharding(mesh(), WHOLE)


def gathered(shares: PyTree) -> PyTree:
    """All devices' results end to end. It is called inside a function of one device's share."""
    return jax.lax.all_gather(shares, DEVICES, tiled=True)


def with_jit(function: Callable, inputs: Specs, output: PartitionSpec, **options: Any) -> Callable:
    """Compiles a function of one device's share with `jit`, to run on every device.

    Each input, and the output, is WHOLE or SPLIT. A SPLIT NumPy array is this host's part.
    """
    # Unchecked, or JAX would sum the gradients of whole inputs over the devices by itself.
    local = jax.shard_map(function, mesh=mesh(), in_specs=inputs, out_specs=output, check_vma=False)
    compiled, split = backend.jit(local, **options), NamedSharding(mesh(), SPLIT)
    if jax.process_count() == 1:
        return compiled

    def spread(part: np.ndarray) -> jax.Array:
        return jax.make_array_from_process_local_data(split, part)

    return lambda *arguments: compiled(*_change_parts(spread, arguments, inputs))


def with_pmap(function: Callable, inputs: Specs, output: PartitionSpec, **options: Any) -> Callable:
    """Compiles a function of one device's share with `pmap`, and is called like `with_jit`.

    `pmap` takes and gives one host's arrays, with a leading axis for the device.
    """
    axes = {SPLIT: 0, WHOLE: None}
    in_axes = (*(axes[spec] for spec in inputs), 0)  # the last is there since one must be mapped
    precise = backend.with_full_precision(lambda *x: function(*x[:-1]))
    mapped = jax.pmap(precise, DEVICES, in_axes=in_axes, out_axes=axes[output], **options)

    def stack(part: np.ndarray) -> np.ndarray:
        return part.reshape(jax.local_device_count(), -1, *part.shape[1:])

    def call(*arguments: PyTree) -> PyTree:
        local = [
            multihost_utils.global_array_to_host_local_array(x, mesh(), spec)
            if spec == WHOLE
            else x
            for x, spec in zip(_change_parts(stack, arguments, inputs), inputs, strict=True)
        ]
        result = mapped(*local, np.arange(jax.local_device_count()))
        if output == SPLIT:
            return result
        return multihost_utils.host_local_array_to_global_array(result, mesh(), WHOLE)

    return call


PARALLEL = {"jit": with_jit, "pmap": with_pmap}


def _change_parts(change: Callable, arguments: tuple, inputs: Specs) -> list[PyTree]:
    """Applies `change` to the NumPy arrays of the arguments that are SPLIT."""

    def leaf(x: Any) -> Any:
        return change(x) if isinstance(x, np.ndarray) else x

    pairs = zip(arguments, inputs, strict=True)
    return [jax.tree.map(leaf, x) if spec == SPLIT else x for x, spec in pairs]
