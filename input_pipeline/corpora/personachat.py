"""PersonaChat (Zhang et al. 2018): strangers chat in character. One persona is known."""

from collections.abc import Iterator
from pathlib import Path

from input_pipeline.corpora.archive import find
from input_pipeline.errors import require
from input_pipeline.reading.conversation import SPLITS, Conversation, Turn
from input_pipeline.storage.files import read_lines

_PERSONA, _NO_TURN = "your persona: ", "__SILENCE__"


def splits(folder: Path) -> dict[str, Iterator[Conversation]]:
    return {s: _read(path) for s in SPLITS for path in find(folder, f"{s}_self_original.txt")}


def _read(path: Path) -> Iterator[Conversation]:
    persona: list[str] = []
    turns: list[Turn] = []
    for number, line in read_lines(path):
        index, _, text = line.partition(" ")
        if index == "1" and turns:
            yield Conversation(tuple(turns))
            persona, turns = [], []
        if text.startswith(_PERSONA):
            persona.append(text.removeprefix(_PERSONA).strip())
            continue
        require("\t" in text, f"{path.name}, line {number}: expected a turn, a tab and its reply")
        partner, reply, *_ = map(str.strip, text.split("\t"))
        if partner != _NO_TURN:
            turns.append(Turn(partner))
        turns.append(Turn(reply, " ".join(persona)))  # the partner never sees the persona
    if turns:
        yield Conversation(tuple(turns))
