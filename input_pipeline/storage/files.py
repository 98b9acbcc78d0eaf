"""Lines of text from a file, gzipped or not, within stated limits."""

import contextlib
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import webencodings

from input_pipeline.errors import InputError, require

STDIN = Path("-")
MAX_FILE_CHARACTERS = 8_000_000_000
MAX_RECORD_CHARACTERS = 250_000_000  # one line, or a JSON array, which is parsed whole
NOT_TEXT = re.compile(r"[\x00\ud800-\udfff]")
_NOT_TEXT_FILES = {  # by their first bytes
    b"PK\x03\x04": "a zip archive or an Office file; unpack it, or save it as text",
    b"PAR1\x15": "Parquet, which only conversations are read from, in a file named *.parquet",
}

Lines = Iterator[tuple[int, str]]


def all_lines(path: Path, encoding: str = "utf-8") -> Lines:
    """Each line of a file, with its number and its end. A byte-order mark overrides `encoding`."""
    require_encoding(encoding)
    number = size = 0
    try:
        with _open(path) as file:
            for start, kind in _NOT_TEXT_FILES.items():
                require(not file.peek(len(start)).startswith(start), f"{path} is {kind}")
            _, found = webencodings.decode(file.peek(3)[:3], encoding)
            text = io.TextIOWrapper(file, found.codec_info.name, "surrogateescape")
            while line := text.readline(MAX_RECORD_CHARACTERS):
                number, size = number + 1, size + len(line)
                if len(line) == MAX_RECORD_CHARACTERS or size > MAX_FILE_CHARACTERS:
                    raise InputError(
                        f"{path}, line {number}: past the limit of {MAX_RECORD_CHARACTERS:,} "
                        f"characters a line or {MAX_FILE_CHARACTERS:,} a file"
                    )
                if NOT_TEXT.search(line):
                    raise InputError(
                        f"{path}, line {number}: not {found.name} text, and its encoding cannot be "
                        "told for sure; save it as UTF-8, or name the encoding (as windows-1252)"
                    )
                yield number, line.removeprefix("\ufeff")
    except (gzip.BadGzipFile, zlib.error, EOFError, UnicodeError) as error:
        raise InputError(f"{path} is damaged or cut short: {error}") from error


def read_lines(path: Path, encoding: str = "utf-8") -> Lines:
    """The lines that are not blank, without their ends."""
    return ((n, line.rstrip("\n")) for n, line in all_lines(path, encoding) if line.strip())


def read_text(path: Path, encoding: str = "utf-8") -> str:
    return join_lines(path, all_lines(path, encoding))


def join_lines(path: Path, lines: Lines) -> str:
    """The lines as one text, which is refused if it is too long for one record."""
    text = io.StringIO()
    for _, line in lines:
        text.write(line)
        if text.tell() > MAX_RECORD_CHARACTERS:
            raise InputError(f"{path}: over {MAX_RECORD_CHARACTERS:,} characters in one piece")
    return text.getvalue()


def require_encoding(name: str) -> None:
    require(webencodings.lookup(name), f"unknown encoding {name!r}; try windows-1252 or gbk")


def _open(path: Path) -> Any:
    if path == STDIN:
        return contextlib.nullcontext(sys.stdin.buffer)
    require(path.exists(), f"{path}: no such file")
    require(not path.is_dir(), f"{path} is a folder, where a file is needed")
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")
