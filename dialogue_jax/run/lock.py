"""Keeps a second training process out of a run folder."""

import contextlib
import logging
import os
import secrets
import threading
import time
from collections.abc import Iterator

from filelock import FileLock, Timeout

from input_pipeline.errors import InputError, require
from input_pipeline.storage import paths

logger = logging.getLogger(__name__)

RENEWAL_SECONDS = 10.0


def locked(folder: paths.Location) -> contextlib.AbstractContextManager:
    """Keeps other processes from training in a folder, and raises an error if one already is."""
    taken = f"another process is training in {folder}"
    if paths.is_remote(folder):
        return _leased(folder / ".lock", taken)
    try:
        return FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(taken) from None


@contextlib.contextmanager
def _leased(lease: paths.Location, taken: str) -> Iterator[None]:
    """Holds a folder in a bucket, which has no locks.

    The holder keeps rewriting a file, so a folder whose file stays the same is free.
    """

    def require_unchanged(content: bytes, renewals: float) -> None:
        time.sleep(renewals * RENEWAL_SECONDS)
        require(not lease.exists() or lease.read_bytes() == content, taken)

    def renew() -> None:
        while not released.wait(RENEWAL_SECONDS):
            with contextlib.suppress(Exception):  # the next may get through
                if not lease.read_bytes().startswith(mine):
                    logger.error("Stopping with no save, since %s", taken)
                    os._exit(1)
                lease.write_bytes(mine + secrets.token_bytes())

    if lease.exists():
        logger.info("Waiting to see whether the last process here is still alive")
        require_unchanged(lease.read_bytes(), 3)
    lease.write_bytes(mine := secrets.token_bytes())
    require_unchanged(mine, 0.2)  # of two that start together, the later writer wins
    released, renewing = threading.Event(), threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        released.set()
        renewing.join()
        lease.unlink(missing_ok=True)
