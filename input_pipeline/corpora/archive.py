"""Unpacks a corpus's archive, and finds its files however deep they lie."""

import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from input_pipeline.errors import InputError, require

USE_A_COPY = "to use a local copy, pass --config.data.source=ARCHIVE"
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, shutil.ReadError, zlib.error, EOFError, KeyError)


def archive_format(path: Path) -> str:
    """The kind of archive that a file is: "zip", "tar", or "" if it is neither."""
    return "zip" if zipfile.is_zipfile(path) else "tar" if tarfile.is_tarfile(path) else ""


def unpack(sources: list[Path], folder: Path) -> Path:
    """Fills the folder from archives or folders, and from the zips in them, as DailyDialog has."""
    try:
        for source in sources:
            if source.is_dir():
                shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
            else:
                cause = "is not a whole zip or tar archive (a saved web page?)"
                require(kind := archive_format(source), f"{source} {cause}; {USE_A_COPY}")
                shutil.unpack_archive(source, folder, kind)
        for inner in find(folder, "*.zip"):
            shutil.unpack_archive(inner, inner.parent)
    except tarfile.FilterError as error:
        name = error.tarinfo.name
        raise InputError(
            f"{source} has a device or a file outside its own folder: {name}"
        ) from None
    except _DAMAGE as error:
        raise InputError(f"{source} is damaged or cut short: {error}") from error
    return folder


def find(folder: Path, pattern: str) -> list[Path]:
    """The files at any depth whose names match a glob pattern."""
    # Archives made on a Mac shadow each file with a hidden one.
    return sorted(path for path in folder.rglob(pattern) if not path.name.startswith("."))
