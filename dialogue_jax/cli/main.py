"""Runs a command, and turns a user's mistake into one line."""

import io
import logging
import os
import sys
from collections.abc import Sequence

from dialogue_jax.cli import commands
from dialogue_jax.cli.arguments import parse
from input_pipeline.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    show_progress()
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`; Python would try to flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print("dialogue-jax:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 1
    return 0


def show_progress() -> None:
    """Our own messages on standard error, and none from libraries below an error."""
    logging.basicConfig(format="%(message)s", level=logging.ERROR, force=True)
    for package in ("dialogue_jax", "input_pipeline"):
        logging.getLogger(package).setLevel(logging.INFO)
