"""The rows of a CSV or TSV file as records, under a header that is found by its names."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

from input_pipeline.errors import InputError, require
from input_pipeline.reading.formats.hints import advice, listed
from input_pipeline.reading.formats.names import Keys, Names
from input_pipeline.reading.formats.rows import (
    Header,
    Opening,
    plain_name,
    possible_headers,
    rows_under,
)
from input_pipeline.storage.files import Lines


def find_header(opening: Opening, names: Names) -> Header | None:
    """The header of a table of messages or of pairs, which may stand under a title."""
    for header in possible_headers(opening):
        keys = names.keys(header.cells)
        is_data = keys.is_pair and any(cell.isdigit() for cell in header.cells)  # 7,customer,agent
        if len(_needed(keys, names)) > 1 and _has_named(header, names) and not is_data:
            return header
    return None


def likeliest_header(path: Path, opening: Opening, names: Names, option: str) -> Header:
    """The line that looks most like a header, if each row is a conversation or a prompt."""
    headers = [header for header in possible_headers(opening) if _filled(header)]
    quoted = next((number for number, line in opening if line.count('"') % 2), math.inf)

    def below(header: Header) -> list[str]:
        later = (h for h in headers if h.line > header.line and h.separator == header.separator)
        return next((row.cells for row in later), [])

    wide = [header for header in headers if _filled(header) > 1 and header.line < quoted]
    fitting = [header for header in wide if len(header.cells) == len(below(header))]
    header = [*fitting, *wide, *possible_headers(opening)][0]
    if _needed(names.keys(header.cells), names) and _has_named(header, names):
        return header
    record = dict(zip(header.cells, below(header) + header.cells, strict=False))
    raise InputError(
        f"{path}, line {header.line}: found no conversations under the headers {listed(record)}; "
        f"{advice(record, Names(), option)}"
    )


def table_records(
    path: Path, lines: Lines, header: Header, names: Names
) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number of each row under the header, and its cells by column name."""
    keys, cells = names.keys(header.cells), header.cells
    for field, rivals in keys.rivals.items():
        is_twice = len(set(rivals)) < len(rivals)
        require(not is_twice, f"{path}, line {header.line}: two columns hold the {field}; keep one")
    needed = max(map(cells.index, _needed(keys, names))) + 1
    rest = itertools.dropwhile(lambda line: line[0] <= header.line, lines)
    for line, row in rows_under(header, path, rest, needed):
        yield line, dict(zip(cells, row, strict=False))


def _has_named(header: Header, names: Names) -> bool:
    return set(names.named.values()) - {""} <= set(map(plain_name, header.cells))


def _needed(keys: Keys, names: Names) -> list[str]:
    """The columns without which a row means nothing."""
    if keys.is_pair:
        return list(filter(None, [keys.prompt or keys.history, keys.reply]))
    if keys.conversation and keys.text:
        return [keys.conversation, keys.text]
    if keys.text and names.named.get("conversation") == "":
        return [keys.text]
    return list(filter(None, [*keys.turns, keys.prompt]))[:1]


def _filled(header: Header) -> int:
    return sum(bool(cell.strip()) for cell in header.cells)
