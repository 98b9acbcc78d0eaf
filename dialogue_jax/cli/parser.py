"""An argument parser whose every complaint is one line, with a hint for a mistyped option."""

import argparse
import difflib
from collections.abc import Sequence
from typing import Any, NoReturn, Self

from input_pipeline.errors import InputError, require

_OVERRIDE = "--config."


def set_once(values: dict[str, Any], name: str, value: Any, flag: str) -> None:
    """Refuses a second value for a name, rather than choose between the two."""
    first = values.setdefault(name, value)
    require(first == value, f"{flag} is given twice, with different values")


class _StoreOnce(argparse.Action):
    """An argparse action that refuses a second value for an option."""

    def __call__(self, _: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        set_once(vars(namespace).setdefault("_given", {}), self.dest, value, str(flag))
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    """The parser of the program, or of one of its commands."""

    def __init__(self, flags: set[str], **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._flags = flags  # shared by all the commands
        self._commands: Any = None

    def command(self, name: str, meaning: str, epilog: str = "") -> Self:
        """Adds a command. A name such as judge_export is the command `export` under `judge`."""
        self._commands = self._commands or self.add_subparsers(metavar="COMMAND", required=True)
        word = name.split("_")[-1]
        command = self._commands.add_parser(
            word, flags=self._flags, help=meaning, description=meaning, epilog=epilog
        )
        command.set_defaults(command=name)
        return command

    def option(self, flag: str, meaning: str, **options: Any) -> None:
        self._flags.add(flag)
        default = " (default: %(default)s)" if options.get("default") else ""
        self.add_argument(flag, help=meaning + default, **{"action": _StoreOnce, **options})

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        """Parses the arguments, and gathers those like `--config.PATH=VALUE` in `overrides`."""
        overrides, rest, words = dict[str, str](), [], iter(argv)
        for word in words:
            flag, equals, value = word.partition("=")
            if flag.startswith(_OVERRIDE):
                value = value if equals else next(words, "--")
                require(equals or not value.startswith("--"), f"{flag} needs a value: {flag}=VALUE")
                set_once(overrides, flag.removeprefix(_OVERRIDE), value, flag)
            elif flag.startswith("--"):
                rest.append(self._known(flag.replace("_", "-")) + equals + value)
            else:
                rest.append(word)
        return self.parse_args(rest, argparse.Namespace(overrides=overrides))

    def _known(self, flag: str) -> str:
        close = difflib.get_close_matches(flag, self._flags, n=1)
        hint = f"; did you mean {close[0]}?" if close else ""
        require(flag in self._flags, f"unknown option {flag}{hint}")
        return flag
