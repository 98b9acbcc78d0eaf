"""The conversations of one split, as arrays."""

import array
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Bool, Int

from input_pipeline.reading import roles
from input_pipeline.reading.conversation import Conversation
from input_pipeline.tokens.ragged import Ragged, open_array

EMPTY = 0  # the number of the empty text, which stands for "no document"
UNKNOWN_SPEAKER = -1  # at every turn of a conversation that does not say who spoke each


@dataclass(frozen=True)
class Split:
    """Numbered texts, each document among them once, and the turns that refer to them."""

    texts: Ragged  # UTF-8
    conversations: Ragged  # the text number of each turn
    documents: Int[np.ndarray, " turns"]  # the text number of the document on show at each turn
    speakers: Int[np.ndarray, " turns"]  # within a conversation, equal for turns of the same side
    is_reply: Bool[np.ndarray, " turns"]  # whether the turn is the reply of an example
    examples_by_speaker: dict[str, int]  # the most first; unnamed speakers are under ""

    @classmethod
    def of(cls, conversations: Iterable[Conversation]) -> Self:
        turns, documents, ends = array.array("i"), array.array("i"), array.array("q", [0])
        speakers, is_reply, counts = array.array("i"), bytearray(), Counter[str]()

        def texts() -> Iterator[str]:
            yield ""
            numbers = {"": EMPTY}
            for conversation in conversations:
                sides = _number_sides(conversation)
                for place, (text, document, speaker, is_target) in enumerate(conversation.turns):
                    if document not in numbers:
                        numbers[document] = len(turns) + len(numbers)
                        yield document
                    turns.append(len(turns) + len(numbers))
                    documents.append(numbers[document])
                    speakers.append(sides[speaker])
                    is_reply.append(is_target and place > 0)
                    counts[speaker] += is_reply[-1]
                    yield text
                ends.append(len(turns))

        encoded = Ragged.of(map(str.encode, texts()), "B")
        return cls(
            encoded,
            Ragged(np.asarray(turns), np.asarray(ends)),
            np.asarray(documents),
            np.asarray(speakers),
            np.asarray(is_reply, bool),
            dict(counts.most_common()),
        )

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(
            Ragged.open(folder / "texts"),
            Ragged.open(folder / "conversations"),
            open_array(folder / "documents.npy"),
            open_array(folder / "speakers.npy"),
            open_array(folder / "is_reply.npy"),
            json.loads((folder / "examples_by_speaker.json").read_bytes()),
        )

    def save(self, folder: Path) -> None:
        folder.mkdir()
        self.texts.save(folder / "texts")
        self.conversations.save(folder / "conversations")
        np.save(folder / "documents.npy", self.documents)
        np.save(folder / "speakers.npy", self.speakers)
        np.save(folder / "is_reply.npy", self.is_reply)
        (folder / "examples_by_speaker.json").write_text(json.dumps(self.examples_by_speaker))

    def text(self, number: int) -> str:
        return self.texts[number].tobytes().decode()

    def all_texts(self) -> Iterator[str]:
        return map(self.text, range(len(self.texts)))

    def transcripts(self) -> Iterator[list[str]]:
        """The turns of each conversation."""
        return ([self.text(turn) for turn in turns.tolist()] for turns in self.conversations)

    @property
    def reply_turns(self) -> Int[np.ndarray, " examples"]:
        """The turns that are examples. The first of a conversation never is."""
        return np.flatnonzero(self.is_reply)

    @property
    def last_turns(self) -> Int[np.ndarray, " conversations"]:
        return self.conversations.offsets[1:] - 1


def _number_sides(conversation: Conversation) -> dict[str, int]:
    """A number for each speaker, which counts sides in the order of their first turns."""
    speakers = dict.fromkeys(turn.speaker for turn in conversation.turns)
    if "" in speakers:
        return dict.fromkeys(speakers, UNKNOWN_SPEAKER)
    sides: dict[str, int] = {}
    return {speaker: sides.setdefault(roles.side(speaker), len(sides)) for speaker in speakers}
