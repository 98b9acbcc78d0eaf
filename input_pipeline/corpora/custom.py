"""The user's own corpus: one file to be split, or a folder with a file for each split."""

import hashlib
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from input_pipeline.errors import InputError, require
from input_pipeline.reading import roles
from input_pipeline.reading.conversation import SPLITS, Conversation
from input_pipeline.reading.formats import read_conversations
from input_pipeline.reading.formats.messages import speaker_of
from input_pipeline.reading.formats.version_1 import read_as_version_1
from input_pipeline.settings import DataSettings

logger = logging.getLogger(__name__)

EVERY_SPEAKER = "all"
_WHOLE = "all"
_HELD_OUT_SHARE = 0.05  # for each of valid and test
_SPLIT_WORDS = {
    "train": {"train", "training"},
    "valid": {"valid", "validation", "val", "dev"},
    "test": {"test", "testing"},
}


def files(source: Path | None, undivided: bool = False) -> dict[str, Path]:
    """The file of each split, or the one file that is yet to be divided into splits."""
    if source is None:
        raise InputError("the custom corpus needs your conversations: --config.data.source=FILE")
    require(source.exists(), f"{source}: no such file or folder")
    if not source.is_dir():
        return {"test" if undivided else _WHOLE: source}
    found: dict[str, Path] = {}
    for split, words in _SPLIT_WORDS.items():
        paths = [p for p in _visible_files(source) if words & {*re.split("[^a-z]", p.name.lower())}]
        names = " and ".join(path.name for path in paths)
        require(len(paths) < 2, f"{source}: {names} could each be the {split} split; keep one")
        if paths:
            require(paths[0] not in found.values(), f"{paths[0]} is named as two splits")
            found[split] = paths[0]
    require(found, f"{source} holds no file named train, valid or test")
    return found


def splits(
    source: Path | None, settings: DataSettings, undivided: bool = False
) -> Mapping[str, Iterable[Conversation]]:
    paths = files(source, undivided)
    read = {split: _read(path, split, settings) for split, path in paths.items()}
    if _WHOLE in read:
        return _divide(list(read[_WHOLE]), settings.source)
    for path in _visible_files(source) if source and source.is_dir() else ():
        if path not in paths.values():
            logger.warning("Not reading %s, which is not named train, valid or test", path)
    return read


def _read(path: Path, split: str, settings: DataSettings) -> Iterator[Conversation]:
    """A file's conversations, in which only the turns that `data.speaker` asks for are targets."""
    if settings.reader_version == 1:
        conversations = read_as_version_1(path, settings.encoding, settings.columns)
    else:
        conversations = read_conversations(
            path, settings.encoding, settings.columns, for_training=True
        )
    names = set(map(speaker_of, settings.speaker.split(","))) - {""}
    if names == {EVERY_SPEAKER}:
        yield from conversations
        return
    heard: set[str] = set()
    for conversation in conversations:
        speakers = conversation.speakers
        heard |= speakers
        yield conversation.replied_by(
            names or roles.repliers(speakers) or speakers - roles.USER_ROLES
        )
    missing = names - heard
    if missing and (missing == names or split in (_WHOLE, "train")):  # a small split may lack one
        found = ", ".join(sorted(heard - {""})[:10]) or "not named"
        raise InputError(
            f"{path}: data.speaker names {min(missing)!r}, but its speakers are {found}"
        )


def _visible_files(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.is_file() and p.name[0] not in ".~")


def _divide(conversations: list[Conversation], source: str) -> dict[str, list[Conversation]]:
    """Divides conversations into splits by a hash of their turns.

    Copies thus stay together, and no conversation moves as the file grows.

    Only a file so small that a split would be empty has its cuts moved.
    """
    places = [_place(conversation) for conversation in conversations]
    usable = sorted({p for p, c in zip(places, conversations, strict=True) if c.has_examples})
    require(
        len(usable) >= len(SPLITS),
        f"{source} has {len(usable)} different conversations with a reply to learn; "
        "at least 3 are needed to split it into train, valid and test",
    )
    valid_end = min(max(_HELD_OUT_SHARE, usable[0]), usable[-3])
    first_left = next(place for place in usable if place > valid_end)
    test_start = max(min(1 - _HELD_OUT_SHARE, usable[-1]), usable[usable.index(first_left) + 1])
    divided: dict[str, list[Conversation]] = {name: [] for name in SPLITS}
    for place, conversation in zip(places, conversations, strict=True):
        name = "valid" if place <= valid_end else "test" if place >= test_start else "train"
        divided[name].append(conversation)
    return divided


def _place(conversation: Conversation) -> float:
    """A number between 0 and 1 that depends on the conversation's text alone."""
    text = "\n".join(turn.text for turn in conversation.turns).lower()
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest()) / 2**48
