"""The values of a JSON file: one a line, or the items of one array."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from input_pipeline.errors import InputError
from input_pipeline.storage.files import Lines, join_lines

_SPACE = re.compile(r"\s*")


def json_records(path: Path, lines: Lines) -> Iterator[tuple[int, Any]]:
    """Each record with the line on which it starts."""
    lines, ahead = itertools.tee(itertools.dropwhile(lambda line: line[1].isspace(), lines))
    opening = list(itertools.islice((line for line in ahead if not line[1].isspace()), 2))
    del ahead  # or it would hold every line
    if len(opening) == 1:
        yield from _values(path, opening[0][0], opening[0][1].rstrip(), is_file=True)
    elif opening and _goes_on(opening[0][1].strip()):
        yield from _values(path, opening[0][0], join_lines(path, lines), is_file=True)
    else:
        for number, line in lines:
            yield from _values(path, number, line.rstrip(), is_file=False)


def _goes_on(line: str) -> bool:
    """Whether a line starts a value that later lines end."""
    try:
        json.JSONDecoder().raw_decode(line)
    except (RecursionError, ValueError):
        return line.startswith("[") or line.endswith(("{", "[", ",", ":"))
    return False


def _values(path: Path, line: int, text: str, is_file: bool) -> Iterator[tuple[int, Any]]:
    """The values that follow one another in the text, or the items of an array that `is_file`."""
    first_line, decode, counted = line, json.JSONDecoder().raw_decode, 0

    def skip_space(position: int) -> int:
        return _SPACE.match(text, position).end()  # type: ignore[union-attr]

    try:
        position = skip_space(0)
        in_array = is_file and text.startswith("[", position)
        position = skip_space(position + in_array)
        while position < len(text) and not (in_array and text[position] == "]"):
            line, counted = line + text.count("\n", counted, position), position
            value, position = decode(text, position)
            yield line, value
            position = skip_space(position)
            position = skip_space(position + text.startswith(",", position))
        if in_array and text[position:].strip() != "]":
            raise json.JSONDecodeError("Expecting one array, closed by ']'", text, position)
    except json.JSONDecodeError as error:
        where = f"{path}, line {first_line + error.lineno - 1}"
        raise InputError(f"{where}: not valid JSON (column {error.colno}: {error.msg})") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}, line {line}: JSON nested too deep, or a huge number") from None
