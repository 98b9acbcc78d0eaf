"""Folders that are built once and named by everything that went into them."""

import contextlib
import hashlib
import logging
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from input_pipeline.errors import InputError, require
from input_pipeline.storage import paths

logger = logging.getLogger(__name__)

FORMAT = 3  # raise it when a change to the code changes what is prepared
_SALT = 1  # run folders hold digests, so this never changes
_CHECKSUM = ".checksum"  # hidden, and so no part of the content that it is the digest of


def cache_folder(chosen: str = "") -> Path:
    """The folder on this machine in which prepared data is kept.

    A cache in a bucket is mirrored in the user's own, since arrays are memory-mapped.
    """
    is_local = chosen and not paths.is_remote(chosen)
    return paths.local(chosen) if is_local else platformdirs.user_cache_path("dialogue-jax")


def digest(*parts: object) -> str:
    """A short hash of some values, to name what is made from them."""
    return hashlib.sha256(repr((_SALT, parts)).encode()).hexdigest()[:20]


def content_digest(source: Path) -> str:
    """A digest of a file's content, or of the visible files under a folder."""
    require(source.exists(), f"{source}: no such file or folder")
    if source.is_file():
        with source.open("rb") as file:
            return digest(source.suffixes, hashlib.file_digest(file, "sha256").digest())
    visible = sorted(path for path in source.iterdir() if not path.name.startswith("."))
    return digest([(path.name, content_digest(path)) for path in visible])


def cached(folder: Path, build: Callable[[Path], object]) -> Path:
    """Has `build` fill the folder unless it is there and intact. No reader sees it half full."""
    if not _is_intact(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not _is_intact(folder):
                if (folder / _CHECKSUM).exists():
                    logger.warning("%s is damaged, so it is being made again", folder)
                build(partial := _emptied(folder.with_suffix(".partial")))
                (partial / _CHECKSUM).write_text(content_digest(partial))
                shutil.rmtree(folder, ignore_errors=True)
                partial.rename(folder)
    return folder


def mirrored(folder: Path, build: Callable[[Path], object], remote: paths.Location) -> Path:
    """Like `cached`, but what one machine has built, the others download."""
    receipt = remote.with_suffix(".whole")

    def download_or_build(partial: Path) -> None:
        if receipt.exists():
            with contextlib.suppress(FileNotFoundError):
                paths.copy(remote, partial)
            if _is_intact(partial):
                return
            receipt.unlink(missing_ok=True)
        build(_emptied(partial))

    cached(folder, download_or_build)
    if not receipt.exists():
        paths.copy(folder, remote)
        receipt.write_bytes(b"")
    return folder


def local_copy(source: str) -> Path:
    """A file or folder on this machine: the source itself, or a copy of one in a bucket."""
    if not paths.is_remote(source):
        require("://" not in source, f"{source}: only local and gs:// paths can be read")
        return paths.expanded(source)
    remote = paths.locate(source)
    require(remote.exists(), f"{source}: no such file or folder")
    stats = {str(file): file.stat() for file in paths.files_under(remote)}
    versions = [(name, stat.length, stat.mtime) for name, stat in stats.items()]
    folder = cache_folder() / "fetched" / digest(versions)
    return cached(folder, lambda partial: paths.copy(remote, partial / remote.name)) / remote.name


def _is_intact(folder: Path) -> bool:
    try:
        return (folder / _CHECKSUM).read_bytes() == content_digest(folder).encode()
    except (FileNotFoundError, InputError):  # another process may be replacing it
        return False


def _emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder
