"""The one exception for mistakes that the user can put right."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad data, settings or paths. The message is one line that names the cause."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


@contextmanager
def located(path: object, line: int) -> Iterator[None]:
    """Puts the file and line in front of a complaint about its content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}, line {line}: {error}") from None
