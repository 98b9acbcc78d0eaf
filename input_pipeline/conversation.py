"""The form that every corpus is read into."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple, Self

from input_pipeline.errors import InputError
from input_pipeline.files import NOT_TEXT

SPLITS = ("train", "valid", "test")
MAX_TURN_CHARACTERS = 200_000
MAX_DOCUMENT_CHARACTERS = 5_000_000


class Turn(NamedTuple):
    text: str
    document: str = ""  # on show to the speaker


class Conversation(NamedTuple):
    turns: tuple[Turn, ...]

    @classmethod
    def of(cls, texts: Iterable[str], document: str = "") -> Self:
        """A conversation about one document, or none."""
        document = document.strip()
        return cls(tuple(Turn(text.strip(), document) for text in texts))

    @classmethod
    def of_messages(cls, messages: Iterable[tuple[object, Turn]]) -> Self:
        """From (speaker, message) pairs: what one speaker says without a break is one turn."""
        turns = []
        for _, run in itertools.groupby(messages, key=lambda pair: pair[0]):
            said = [message for _, message in run]
            text = " ".join(filter(None, (message.text.strip() for message in said)))
            turns.append(Turn(text, said[0].document))
        return cls(tuple(turns))

    def checked(self) -> Self:
        if not self.turns:
            raise InputError("the conversation has no turns")
        texts, documents = map(set, zip(*self.turns, strict=True))
        for kind, group, limit in (
            ("turn", texts, MAX_TURN_CHARACTERS),
            ("document", documents, MAX_DOCUMENT_CHARACTERS),
        ):
            if max(map(len, group)) > limit:
                raise InputError(f"a {kind} is over the limit of {limit:,} characters")
            if found := NOT_TEXT.search("".join(group)):
                raise InputError(f"a {kind} holds {found[0]!a}, which is not a text character")
        return self

    def lower(self) -> Self:
        documents = {document: document.lower() for document in {d for _, d in self.turns}}
        return type(self)(tuple(Turn(text.lower(), documents[doc]) for text, doc in self.turns))

    def awaiting_reply(self) -> Self:
        """With an empty last turn, whose speaker sees the latest document."""
        return type(self)((*self.turns, Turn("", self.turns[-1].document)))
