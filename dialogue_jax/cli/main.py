"""Runs a command, and turns a user's mistake into one line."""

import contextlib
import io
import logging
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dialogue_jax.cli import commands
from dialogue_jax.cli.arguments import parse
from input_pipeline.errors import InputError

LOST_ANOTHER = 42  # the one exit status below 127 on which xpk restarts a workload


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    show_progress()
    _hide_echoes_of_a_failed_save()
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        command = getattr(commands, arguments.command)
        if arguments.distributed:
            with _leaving_if_the_runtime_fails():
                _with_others(command, arguments)
        else:
            command(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`; Python would try to flush again at exit
        _discard_output()
        return 141
    except (InputError, OSError) as error:
        _complain(str(error))
        return 1
    except Exception as error:
        if isinstance(error, MemoryError) or str(error).startswith("RESOURCE_EXHAUSTED"):
            _complain("there is too little memory; use a smaller batch or a smaller model")
        elif type(error).__module__.startswith(("gcsfs.", "google.auth.", "google.api_core.")):
            _complain(f"Cloud Storage: {error}")
        else:
            raise
        return 1
    return 0


def _hide_echoes_of_a_failed_save() -> None:
    """Keeps asyncio from complaining of every write of a checkpoint once one has failed."""

    def report(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = report
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")


def _discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _complain(message: str) -> None:
    print("dialogue-jax:", " ".join(message.splitlines()), file=sys.stderr, flush=True)


def _with_others(command: Callable[[Namespace], None], arguments: Namespace) -> None:
    """Runs a command as one of several processes. Only the first prints more than errors."""
    from dialogue_jax import hosts

    hosts.join(arguments.coordinator, arguments.processes, arguments.process_id)
    if not hosts.is_leader():
        logging.disable(logging.WARNING)
    # Gloo prints on standard output, so our results go to a copy of it.
    results = os.fdopen(os.dup(1), "w", encoding="utf-8") if hosts.is_leader() else io.StringIO()
    _discard_output()
    with results, contextlib.redirect_stdout(results):
        command(arguments)
    hosts.exchange()  # none may leave while another is at work


@contextlib.contextmanager
def _leaving_if_the_runtime_fails() -> Iterator[None]:
    """Exits at once, since an orderly exit would wait for the other processes."""
    from jax.errors import JaxRuntimeError

    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, JaxRuntimeError):  # a failed save wraps it
            cause = cause.__cause__
        if not cause:
            raise
        if "RESOURCE_EXHAUSTED" in str(cause):  # a restart would end the same way
            _complain(f"a device is out of memory ({cause})")
            os._exit(1)
        _complain(f"a device or another process failed; run the same command to go on ({cause})")
        os._exit(LOST_ANOTHER)


def show_progress() -> None:
    """Shows our own messages on standard error, and only the errors of libraries."""
    logging.basicConfig(format="%(message)s", level=logging.ERROR, force=True)
    for package in ("dialogue_jax", "input_pipeline"):
        logging.getLogger(package).setLevel(logging.INFO)
