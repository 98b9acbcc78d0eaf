"""The user's own conversations, in any of the file formats that we read."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from input_pipeline.conversation import Conversation
from input_pipeline.errors import require
from input_pipeline.files import all_lines
from input_pipeline.formats.eou import END_OF_TURN, read_eou
from input_pipeline.formats.records import read_json
from input_pipeline.formats.table import read_table


def read_conversations(
    path: Path, encoding: str = "utf-8", columns: str = ""
) -> Iterator[Conversation]:
    """The format goes by the file's name or, where that does not tell, by its first line."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    require(suffix not in (".xlsx", ".xls", ".ods"), f"{path} is a workbook; save it as CSV UTF-8")
    lines = itertools.dropwhile(lambda line: not line[1].strip(), all_lines(path, encoding))
    first = next(lines, None)
    if first is None:
        return iter(())
    whole = itertools.chain([first], lines)
    if suffix not in (".csv", ".tsv"):
        is_json = suffix in (".json", ".jsonl", ".ndjson")
        if not is_json and END_OF_TURN in first[1] and not first[1].startswith("{"):
            return read_eou(path, whole)
        if is_json or first[1].lstrip().startswith(("{", "[")):
            return read_json(path, whole)
    return read_table(path, whole, columns)
