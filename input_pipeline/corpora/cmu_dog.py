"""CMU_DoG (Zhou, Prabhumoye and Black 2018): two people talk about a film's Wikipedia page."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from input_pipeline.corpora.archive import find
from input_pipeline.errors import InputError
from input_pipeline.reading.conversation import SPLITS, Conversation, Turn


def splits(folder: Path) -> dict[str, Iterator[Conversation]]:
    films = find(folder, "WikiData/*.json")
    files = {split: find(folder, f"Conversations/{split}/*.json") for split in SPLITS}
    in_train = {path.name for path in files["train"]}
    return {
        split: _read(films, [p for p in paths if split == "train" or p.name not in in_train])
        for split, paths in files.items()
        if paths
    }


def _read(films: list[Path], chats: list[Path]) -> Iterator[Conversation]:
    sections = {}
    try:
        for path in films:
            film = json.loads(path.read_bytes())
            sections[film["wikiDocumentIdx"]] = [_section(film[index]) for index in "0123"]
        for path in chats:
            chat = json.loads(path.read_bytes())
            shown = sections[chat["wikiDocumentIdx"]]
            yield Conversation.of_messages(
                (message["uid"], Turn(_one_line(message["text"]), shown[message["docIdx"]]))
                for message in chat["history"]
            )
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path.name} is not a whole CMU_DoG file: {error!r}") from error


def _section(section: str | dict[str, Any]) -> str:
    """The text of a section. The first is a record, which is written as `field: value` pairs."""
    if isinstance(section, dict):
        section = " ".join(
            f"{field}: {', '.join(map(str.strip, value)) if isinstance(value, list) else value}"
            for field, value in section.items()
        )
    return _one_line(section)


def _one_line(text: str) -> str:
    return " ".join(text.split())
