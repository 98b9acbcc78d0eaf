"""The one exception for mistakes that the user can put right."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """An error in the user's data, settings or paths, with one line that names the cause."""


def require(condition: object, message: str) -> None:
    """Raises an `InputError` with the message unless the condition holds."""
    if not condition:
        raise InputError(message)


def require_known(kind: str, name: str, known: Collection[str]) -> None:
    """Raises an `InputError` that suggests another name, unless `name` is a known one."""
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(sorted(known))}"
        raise InputError(f"unknown {kind} {name!r}; {hint}")


@contextmanager
def located(path: object, line: int) -> Iterator[None]:
    """Puts the file and line in front of a complaint about its content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}, line {line}: {error}") from None
