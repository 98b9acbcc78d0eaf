"""The user's own conversations. Each kind of file gives records, which one reader reads."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from input_pipeline.errors import require
from input_pipeline.reading.conversation import Conversation
from input_pipeline.reading.formats import transcript
from input_pipeline.reading.formats.eou import END_OF_TURN, read_eou
from input_pipeline.reading.formats.json_values import json_records
from input_pipeline.reading.formats.names import Names
from input_pipeline.reading.formats.records import Reader
from input_pipeline.reading.formats.rows import Opening
from input_pipeline.reading.formats.table import find_header, likeliest_header, table_records
from input_pipeline.storage.files import Lines, all_lines

_JSON, _TABLES = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
_OPENING_LINES = 100  # from which the kind of a file is told


def read_conversations(
    path: Path | str, encoding: str = "utf-8", columns: str = "", *, for_training: bool = False
) -> Iterator[Conversation]:
    """Reads a file in any layout, going by its name or else by its first lines.

    Unless they are `for_training`, the conversations are requests, and a prompt needs no reply.
    """
    path, option = Path(path), "--config.data.columns" if for_training else "--columns"
    reader, suffix = Reader(Names(columns), option, needs_replies=for_training), _suffix(path)
    require(suffix not in (".xlsx", ".xls", ".ods"), f"{path} is a workbook; save it as CSV UTF-8")
    require(suffix not in (".yml", ".yaml", ".xml"), f"{path} is not read; save it as JSON")
    if suffix in (".parquet", ".pq"):
        from input_pipeline.reading.formats.parquet import (
            parquet_records,  # pyarrow is slow to import
        )

        yield from reader.read(parquet_records(path), f"{path}, row")
    else:
        rest = itertools.dropwhile(lambda line: line[1].isspace(), all_lines(path, encoding))
        if not (opening := list(itertools.islice(rest, _OPENING_LINES))):
            return
        lines, first = itertools.chain(opening, rest), opening[0][1]
        if END_OF_TURN in first and suffix not in _JSON + _TABLES and not first.startswith("{"):
            yield from read_eou(path, lines)
            return
        yield from reader.read(_records(path, opening, lines, reader), f"{path}, line")
    reader.warn_of_unread(path)


def is_json(path: Path, first_line: str) -> bool:
    if _suffix(path) in _JSON + _TABLES:
        return _suffix(path) in _JSON
    return first_line.lstrip().startswith(("{", "[")) and not transcript.is_stamped(first_line)


def _records(
    path: Path, opening: Opening, lines: Lines, reader: Reader
) -> Iterator[tuple[int, Any]]:
    if is_json(path, opening[0][1]):
        return json_records(path, lines)
    header = find_header(opening, reader.names)
    if not header and _suffix(path) not in _TABLES and transcript.is_transcript(opening):
        return transcript.transcript_records(path, opening, lines)
    header = header or likeliest_header(path, opening, reader.names, reader.option)
    return table_records(path, lines, header, reader.names)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
