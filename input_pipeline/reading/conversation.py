"""The form that every corpus is read into."""

import itertools
from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

from input_pipeline.errors import InputError
from input_pipeline.reading import roles
from input_pipeline.storage.files import NOT_TEXT

SPLITS = ("train", "valid", "test")
MAX_TURN_CHARACTERS = 200_000
MAX_DOCUMENT_CHARACTERS = 5_000_000


class Turn(NamedTuple):
    """What one speaker says without a break."""

    text: str
    document: str = ""  # on show to the speaker
    speaker: str = ""  # in lower case; empty where the data does not say
    is_target: bool = True  # whether it may be learnt as a reply, or is only history


class Conversation(NamedTuple):
    """Turns in the order in which they were said."""

    turns: tuple[Turn, ...]

    @classmethod
    def of(cls, texts: Iterable[str], document: str = "") -> Self:
        """A conversation about one document, or none."""
        document = document.strip()
        return cls(tuple(Turn(text.strip(), document) for text in texts))

    @classmethod
    def of_messages(cls, messages: Iterable[tuple[object, Turn]]) -> Self:
        """Makes a conversation of (speaker, message) pairs.

        What one speaker says without a break is one turn.
        """
        turns = []
        for _, run in itertools.groupby(messages, key=lambda pair: pair[0]):
            said = [message for _, message in run]
            text = " ".join(filter(None, (message.text.strip() for message in said)))
            turns.append(Turn(text, *said[0][1:]))
        return cls(tuple(turns))

    def checked(self) -> Self:
        if not self.turns:
            raise InputError("the conversation has no turns")
        texts, documents, _, _ = zip(*self.turns, strict=True)
        for kind, group, limit in (
            ("turn", texts, MAX_TURN_CHARACTERS),
            ("document", set(documents), MAX_DOCUMENT_CHARACTERS),
        ):
            if max(map(len, group)) > limit:
                raise InputError(f"a {kind} is over the limit of {limit:,} characters")
            if found := NOT_TEXT.search("".join(group)):
                raise InputError(f"a {kind} holds {found[0]!a}, which is not a text character")
        return self

    @property
    def document(self) -> str:
        """The document on show at the newest turn."""
        return self.turns[-1].document

    @property
    def speakers(self) -> set[str]:
        return {turn.speaker for turn in self.turns}

    @property
    def has_examples(self) -> bool:
        return any(turn.is_target for turn in self.turns[1:])

    def replied_by(self, speakers: Collection[str]) -> Self:
        """The same conversation, in which everyone else's turns are only history."""
        turns = (t if t.speaker in speakers else Turn(*t[:3], False) for t in self.turns)
        return type(self)(tuple(turns))

    def lower(self) -> Self:
        lowered = {document: document.lower() for document in {t.document for t in self.turns}}
        turns = (Turn(t.text.lower(), lowered[t.document], *t[2:]) for t in self.turns)
        return type(self)(tuple(turns))

    def with_documents(self, documents: Iterable[str]) -> Self:
        """The same conversation, with one of these for each turn that has no document."""
        pairs = zip(self.turns, documents, strict=True)
        return type(self)(tuple(t._replace(document=t.document or text) for t, text in pairs))

    def without_documents(self) -> Self:
        return type(self)(tuple(turn._replace(document="") for turn in self.turns))

    def awaiting_reply(self) -> Self:
        """The same conversation with an empty last turn, whose speaker sees the latest document.

        That speaker is the one whose role is to reply, or else whoever did not speak last.
        """
        last = self.turns[-1]
        candidates = roles.repliers(self.speakers) or self.speakers - {last.speaker}
        latest = (turn.speaker for turn in reversed(self.turns) if turn.speaker in candidates)
        speaker = last.speaker and next(latest, roles.ASSISTANT)
        return type(self)((*self.turns, Turn("", last.document, speaker)))
