"""Folders that are built once and named by everything that went into them."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from input_pipeline.errors import require

_FORMAT = 1  # raise it when a change to the code changes what is prepared


def cache_folder(chosen: str = "") -> Path:
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("dialogue-jax")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr((_FORMAT, parts)).encode()).hexdigest()[:20]


def content_digest(source: Path) -> str:
    """Of a file, or of the visible files under a folder."""
    require(source.exists(), f"{source}: no such file or folder")
    if source.is_file():
        with source.open("rb") as file:
            return digest(source.suffixes, hashlib.file_digest(file, "sha256").digest())
    visible = sorted(path for path in source.iterdir() if not path.name.startswith("."))
    return digest([(path.name, content_digest(path)) for path in visible])


def cached(folder: Path, build: Callable[[Path], object]) -> Path:
    """Has `build` fill the folder unless it exists. No reader ever sees it half full."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                partial = folder.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                build(partial)
                partial.rename(folder)
    return folder
