"""Finds a corpus's files in its unpacked archive, however deep they lie."""

from pathlib import Path


def find(folder: Path, pattern: str) -> list[Path]:
    # Archives made on a Mac shadow each file with a hidden one.
    return sorted(path for path in folder.rglob(pattern) if not path.name.startswith("."))
