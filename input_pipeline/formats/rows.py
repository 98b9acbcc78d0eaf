"""The rows of a CSV or TSV file, as spreadsheets and people save it."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from input_pipeline.errors import InputError, located, require
from input_pipeline.files import MAX_RECORD_CHARACTERS, Lines

_SEPARATORS = "\t,;|"
_TITLE_LINES = 20  # how far down the header is looked for


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()


def read_rows(
    path: Path, lines: Lines, names: Mapping[str, Collection[str]], required: Collection[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that is not empty, with its line. `names` has each field's possible headers."""
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    number, separator, header = _find_header(path, lines, names, required)
    with located(path, number):
        columns = _columns(header, names)
    width = max(index for index, name in enumerate(header) if name.strip()) + 1
    needed = max(columns[field] for field in required) + 1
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
        if not "".join(cells).strip() or cells == header:
            continue
        with located(path, start):
            if len(cells) < needed or "".join(cells[width:]).strip():
                raise InputError(
                    f"{len(cells)} cells under a header of {width}; "
                    f"a cell that holds {separator!r} or a line break must be quoted"
                )
            if number + reader.line_num > start:
                _refuse_swallowed_rows(cells, separator, width)
        cells += [""] * (width - len(cells))
        yield start, {field: cells[index].strip() for field, index in columns.items()}


def _find_header(
    path: Path, lines: Lines, names: Mapping[str, Collection[str]], required: Collection[str]
) -> tuple[int, str, list[str]]:
    for number, line in itertools.islice(lines, _TITLE_LINES):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if all(set(map(plain_name, cells)) & set(names[field]) for field in required):
                return number, separator, cells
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
    """Two stray quotes on different rows are valid CSV, but make one cell of all between them."""
    row_start = re.compile(rf"(?:{re.escape(cells[0])}|[\w:-]*\d){re.escape(separator)}\S")
    for line in separator.join(cells).split("\n")[1:]:
        require(
            not (row_start.match(line) and line.count(separator) >= width - 1),
            f"a quoted cell holds what looks like another row ({line[:40]!r}); is a quote stray?",
        )
