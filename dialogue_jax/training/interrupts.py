"""Lets a run save before it stops."""

import contextlib
import signal
import threading
from collections.abc import Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM sets the event, and stops the program when the block has ended.

    A second Ctrl-C stops it at once. A second SIGTERM does not, since schedulers repeat it.
    """
    requested = threading.Event()

    def note(number: int, _: object) -> None:
        requested.set()
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)

    can_listen = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in _SIGNALS if can_listen}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if requested.is_set():
        raise KeyboardInterrupt
