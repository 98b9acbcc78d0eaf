"""The rows of a CSV or TSV file, as spreadsheets and people save it."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from input_pipeline.errors import InputError, located, require
from input_pipeline.storage.files import MAX_RECORD_CHARACTERS, Lines

SEPARATORS = "\t,;|"
_TITLE_LINES = 20  # how far down the header is looked for

Opening = Sequence[tuple[int, str]]  # the first lines of a file


def plain_name(name: str) -> str:
    """A column's name in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]+", "", name).lower()


class Header(NamedTuple):
    """A line of a table, split as if it were the header."""

    line: int
    separator: str
    cells: list[str]


def possible_headers(lines: Iterable[tuple[int, str]]) -> Iterator[Header]:
    """Each of the first lines, split by each separator."""
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    for number, line in itertools.islice(lines, _TITLE_LINES):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            yield Header(number, separator, cells)


def read_rows(
    path: Path, lines: Lines, names: Mapping[str, Collection[str]], required: Collection[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that is not empty, with its line. `names` has each field's possible headers."""
    header = _find_header(path, lines, names, required)
    with located(path, header.line):
        columns = _columns(header.cells, names)
    needed = max(columns[field] for field in required) + 1
    for line, cells in rows_under(header, path, lines, needed):
        yield line, {field: cells[index].strip() for field, index in columns.items()}


def rows_under(
    header: Header, path: Path, lines: Lines, needed: int
) -> Iterator[tuple[int, list[str]]]:
    """The rows in the lines that follow a header. Each must have the first `needed` cells."""
    number, separator, names = header
    width = max(index for index, name in enumerate(names) if name.strip()) + 1
    reader = csv.reader((line for _, line in lines), delimiter=separator, strict=True)
    while True:
        start = number + reader.line_num + 1
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise InputError(
                f"{path}, line {start}: a cell starts with a quote that does not end it ({error}); "
                "quote the whole cell and double the quotes inside"
            ) from None
        if cells is None:
            return
        if not "".join(cells).strip() or cells == names:
            continue
        if len(cells) < needed or "".join(cells[width:]).strip():
            raise InputError(
                f"{path}, line {start}: {len(cells)} cells under a header of {width}; "
                f"a cell that holds {separator!r} or a line break must be quoted"
            )
        if number + reader.line_num > start:
            with located(path, start):
                _refuse_swallowed_rows(cells, separator, width)
        yield start, cells + [""] * (width - len(cells))


def _find_header(
    path: Path, lines: Lines, names: Mapping[str, Collection[str]], required: Collection[str]
) -> Header:
    for header in possible_headers(lines):
        if all(set(map(plain_name, header.cells)) & set(names[field]) for field in required):
            return header
    wanted = " and ".join(f"{field} ({', '.join(list(names[field])[:4])})" for field in required)
    raise InputError(f"{path}: found no header with columns for {wanted}")


def _columns(header: list[str], names: Mapping[str, Collection[str]]) -> dict[str, int]:
    columns = {}
    for field, accepted in names.items():
        found = [index for index, name in enumerate(header) if plain_name(name) in accepted]
        rivals = " and ".join(repr(header[index]) for index in found)
        require(len(found) < 2, f"{rivals} could each be the {field} column; name the right one")
        if found:
            columns[field] = found[0]
    return columns


def _refuse_swallowed_rows(cells: list[str], separator: str, width: int) -> None:
    """Raises if a cell holds what looks like another row.

    Two stray quotes on different rows are valid CSV, but make one cell of all between them.
    """
    row_start = re.compile(rf"(?:{re.escape(cells[0])}|[\w:-]*\d){re.escape(separator)}\S")
    for line in separator.join(cells).split("\n")[1:]:
        require(
            not (row_start.match(line) and line.count(separator) >= width - 1),
            f"a quoted cell holds what looks like another row ({line[:40]!r}); is a quote stray?",
        )
