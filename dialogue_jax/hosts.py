"""Several processes that work as one: they join, agree, and fail together.

With one process, each of these does the plain thing.
"""

import contextlib
import importlib.util
import ipaddress
import itertools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax._src.distributed import global_state  # its store has no public name; Orbax uses it too

from dialogue_jax.hardware import devices
from input_pipeline.errors import InputError, require

_HEARTBEAT_SECONDS, _SHUTDOWN_SECONDS = 30, 20  # how long a dead or a failed process holds the rest
_POLL_MILLISECONDS = 1000  # Ctrl-C is noticed between polls
_rounds = itertools.count()


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Joins this process to the others of its job.

    With no arguments, JAX finds them on a Cloud TPU, or under Kubernetes, SLURM or Open MPI.
    """
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    # Any other name may not be one of this host's addresses, so JAX is left to bind them all.
    is_private = coordinator and is_loopback(coordinator.rpartition(":")[0].strip("[]"))
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if is_private else None,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=_SHUTDOWN_SECONDS,
        )
    except jax.errors.JaxRuntimeError:
        raise
    except (ValueError, RuntimeError) as error:  # the second if Kubernetes refuses to tell
        advice = "give --coordinator=HOST:PORT, --processes and --process-id"
        if "KUBERNETES_SERVICE_HOST" in os.environ and not importlib.util.find_spec("kubernetes"):
            advice = f"install the k8s extra, or {advice}"
        raise InputError(f"cannot join the other processes ({error}); {advice}") from error


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_leader() -> bool:
    return jax.process_index() == 0


def exchange(value: Any = None) -> list[Any]:
    """Gives every process what each one passed, as JSON. It waits however long they take."""
    if jax.process_count() == 1:
        return [value]
    store: Any = global_state.client
    topic = f"dialogue-jax/{next(_rounds)}"
    store.key_value_set(f"{topic}/{jax.process_index()}", json.dumps(value))

    def wait_for(process: int) -> Any:
        while True:
            try:
                text = store.blocking_key_value_get(f"{topic}/{process}", _POLL_MILLISECONDS)
                return json.loads(text)
            except jax.errors.JaxRuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise

    return [wait_for(process) for process in range(jax.process_count())]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """A block that all processes leave at once, or in which all fail.

    It must hold no work that spans the devices.
    """
    try:
        yield
    except (InputError, OSError) as error:
        exchange(str(error))
        raise
    for process, complaint in enumerate(exchange()):
        require(complaint is None, f"process {process}: {complaint}")


def on_leader[T](work: Callable[[], T]) -> T:
    """Does some work on the first process, and gives all of them its result, as JSON."""
    with together():
        result = work() if is_leader() else None
    return exchange(result)[0]


def leader_first[T](work: Callable[[], T]) -> T:
    """Does some work on the first process and then on the others, which find it cached."""
    with together():
        results = [work()] if is_leader() else []
    with together():
        return results[0] if results else work()


def require_agreement(what: str, value: Any) -> None:
    """Raises an error on every host unless all of them give the same value."""
    first, *others = exchange(value)
    require(all(x == first for x in others), f"the processes do not have the same {what}")


class Vote:
    """Tells whether any process has raised each flag. Several hear one call late, so none waits."""

    def __init__(self) -> None:
        self._latest: jax.Array | None = None
        self._count = devices.with_jit(
            lambda flags: jax.lax.psum(flags, devices.DEVICES), (devices.SPLIT,), devices.WHOLE
        )

    def __call__(self, *flags: bool) -> list[bool]:
        if jax.process_count() == 1:
            return list(flags)
        ballots = np.tile(np.array(flags, np.int32), jax.local_device_count())
        earlier, self._latest = self._latest, self._count(ballots)
        return [False] * len(flags) if earlier is None else (np.asarray(earlier) > 0).tolist()
