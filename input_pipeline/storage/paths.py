"""Paths on this machine or in Cloud Storage."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

from input_pipeline.errors import require

type Location = Any  # a `pathlib.Path`, or an `etils.epath.Path` that starts with gs://


def is_remote(name: str | os.PathLike) -> bool:
    return str(name).startswith("gs://")


def locate(name: str | os.PathLike) -> Location:
    """The absolute path that a name stands for, on this machine or in a bucket."""
    if not is_remote(name):
        return local(name)
    import fsspec.config
    from etils import epath

    os.environ["EPATH_USE_TF"] = "0"  # replying must not load TensorFlow
    # Other hosts write here too, so no listing may be remembered.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    return epath.Path(name)


def local(name: str | os.PathLike) -> Path:
    """The absolute path on this machine that a name stands for. A URL is refused."""
    is_address = re.match(r"\w{2,}:/", str(name))  # pathlib leaves one slash of the two
    require(
        not is_address, f"{name}: expected a local path, or where a bucket will do, gs:// as text"
    )
    return expanded(name).absolute()


def expanded(name: str | os.PathLike) -> Path:
    """The path, with the home folder in place of a leading `~`."""
    return Path(os.path.expanduser(name))  # noqa: PTH111, since pathlib's fails on ~unknown


def children(folder: Location) -> list[Location]:
    """What a folder holds, in order.

    Many tools mark a folder in a bucket with an empty object, which is listed as if the folder
    held a file of its own name.
    """
    return sorted({x for x in folder.iterdir() if x.name != folder.name or x.exists()})


def files_under(path: Location) -> list[Location]:
    """The files at any depth in a folder, or the path itself if it is a file."""
    if not path.is_dir():
        return [path]
    return [file for child in children(path) for file in files_under(child)]


def copy(source: Location, target: Location) -> None:
    """Copies a file or a folder, on this machine or in a bucket, to either kind of place."""
    for file in files_under(source):
        twin = target.joinpath(*file.parts[len(source.parts) :])
        make_folder(twin.parent)
        with file.open("rb") as reader, twin.open("wb") as writer:
            shutil.copyfileobj(reader, writer)


def make_folder(path: Location) -> None:
    if not is_remote(path):  # a bucket has no folders, and making one there would make the bucket
        path.mkdir(parents=True, exist_ok=True)


def write_whole(path: Location, content: bytes) -> None:
    """Writes a file so that a reader sees the old content or the new, and never a part."""
    partial = path if is_remote(path) else path.with_name(f".{path.name}")
    partial.write_bytes(content)
    if partial != path:
        partial.replace(path)
