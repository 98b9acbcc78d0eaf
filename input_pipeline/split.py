"""The conversations of one split, as arrays."""

import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Int

from input_pipeline.conversation import Conversation
from input_pipeline.ragged import Ragged, open_array

EMPTY = 0  # the number of the empty text, which stands for "no document"


@dataclass(frozen=True)
class Split:
    """Numbered texts, each document among them once, and the turns that refer to them."""

    texts: Ragged  # UTF-8
    conversations: Ragged  # the text number of each turn
    documents: Int[np.ndarray, " turns"]  # the text number of the document on show at each turn

    @classmethod
    def of(cls, conversations: Iterable[Conversation]) -> Self:
        turns, documents, ends = array.array("i"), array.array("i"), array.array("q", [0])

        def texts() -> Iterator[str]:
            yield ""
            numbers = {"": EMPTY}
            for conversation in conversations:
                for text, document in conversation.turns:
                    if document not in numbers:
                        numbers[document] = len(turns) + len(numbers)
                        yield document
                    turns.append(len(turns) + len(numbers))
                    documents.append(numbers[document])
                    yield text
                ends.append(len(turns))

        encoded = Ragged.of(map(str.encode, texts()), "B")
        return cls(encoded, Ragged(np.asarray(turns), np.asarray(ends)), np.asarray(documents))

    @classmethod
    def open(cls, folder: Path) -> Self:
        texts, conversations = Ragged.open(folder / "texts"), Ragged.open(folder / "conversations")
        return cls(texts, conversations, open_array(folder / "documents.npy"))

    def save(self, folder: Path) -> None:
        folder.mkdir()
        self.texts.save(folder / "texts")
        self.conversations.save(folder / "conversations")
        np.save(folder / "documents.npy", self.documents)

    def text(self, number: int) -> str:
        return self.texts[number].tobytes().decode()

    def all_texts(self) -> Iterator[str]:
        return map(self.text, range(len(self.texts)))

    def transcripts(self) -> Iterator[list[str]]:
        """The turns of each conversation."""
        return ([self.text(turn) for turn in turns.tolist()] for turns in self.conversations)

    @property
    def reply_turns(self) -> Int[np.ndarray, " examples"]:
        """Every turn but the first of its conversation."""
        return np.delete(np.arange(len(self.documents)), self.conversations.offsets[:-1])

    @property
    def last_turns(self) -> Int[np.ndarray, " conversations"]:
        return self.conversations.offsets[1:] - 1
