"""Messages, which every layout is read into, and the turns that they make."""

import functools
import json
import math
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from input_pipeline.errors import InputError
from input_pipeline.reading import roles
from input_pipeline.reading.conversation import Conversation, Turn

DOCUMENT = "document"  # the speaker of a message that nobody says, but that comes on show
_CALLS = {"tool_use", "toolUse", "functionCall", "function_call", "thinking", "redacted_thinking"}
_RESULTS = {"tool_result", "toolResult", "functionResponse", "function_response"}
_TEXT_KEYS = ("text", "content", "parts", "page_content", "body", "response", *sorted(_RESULTS))


class Message(NamedTuple):
    """One entry of a conversation, as its file has it."""

    text: str
    speaker: str = ""
    document: str = ""  # on show from this message on
    is_target: bool = True


def conversation_from(messages: Sequence[Message]) -> Conversation:
    """Makes a conversation of messages.

    A speaker's consecutive messages make one turn, and consecutive documents one document.
    """
    said: list[tuple[object, Turn]] = []
    document, arriving, changes = "", list[str](), 0
    for text, speaker, shown, is_target in _with_opening_document(messages):
        if speaker == DOCUMENT:
            arriving += shown, text
        elif text or speaker not in roles.ASSISTANT_ROLES:  # or else it only calls a tool
            if arriving:
                document, arriving, changes = joined(arriving), [], changes + 1
            document = shown or document
            run = speaker or len(said), is_target, changes
            said.append((run, Turn(text, document, speaker, is_target)))
    turns = [
        turn if turn.text else turn._replace(is_target=False)
        for turn in Conversation.of_messages(said).turns
    ]
    if arriving and turns:  # for the reply that is awaited
        turns[-1] = turns[-1]._replace(document=joined(arriving))
    return Conversation(tuple(turns)).checked()


def _with_opening_document(messages: Sequence[Message]) -> Sequence[Message]:
    """Marks the system's opening messages as the document, unless it is who replies."""
    speakers = [message.speaker for message in messages]
    if "system" not in speakers:
        return messages
    start = next((n for n, name in enumerate(speakers) if name not in ("system", DOCUMENT)), 0)
    if roles.repliers(set(speakers[start:]) - {DOCUMENT}) == {"system"}:
        return messages
    return [
        *(message._replace(speaker=DOCUMENT) for message in messages[:start]),
        *messages[start:],
    ]


def joined(texts: Sequence[str]) -> str:
    """The texts on a line each, without empty or repeated ones."""
    return "\n".join(dict.fromkeys(filter(None, texts)))


def speaker_of(value: Any) -> str:
    """The speaker that a field names, as text or as an object, and "" if it names none."""
    if isinstance(value, dict):
        value = next(filter(None, map(value.get, ("role", "type", "name", "id"))), None)
    return "" if is_missing(value) else _speaker(str(value))


@functools.lru_cache(4096)
def _speaker(name: str) -> str:
    """A name without the way in which it was typed: "agent" for "Agent:" or "**AGENT**"."""
    name = " ".join(unicodedata.normalize("NFKC", name).lower().split())
    name = name.strip(".:* ") or name
    return DOCUMENT if name in roles.SOURCE_ROLES else name


def is_missing(value: Any) -> bool:
    """Whether a value is None or NaN, which is how tables write an empty cell."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def text_of(value: Any, key: str | None) -> str:
    """The text of a string, a number or a list of parts, without the parts about tools."""
    if isinstance(value, str):
        return value.strip()
    if is_missing(value):
        return ""
    if type(value) in (int, float):
        return str(value)
    parts = value.get("parts", [value]) if isinstance(value, dict) else value
    if isinstance(parts, list):
        kept = [part for part in parts if not _kinds(part) & (_CALLS | _RESULTS)]
        texts: list[Any] = [part.get("text") if isinstance(part, dict) else part for part in kept]
        if all(isinstance(text, str) for text in texts):
            return "\n".join(texts).strip()
    raise InputError(f"{key!r} holds something other than text")


def tool_results(value: Any) -> list[Message]:
    """The results of tools that come as parts of another message."""
    parts = value if isinstance(value, list) else ()
    return [Message(flattened(part), DOCUMENT) for part in parts if _kinds(part) & _RESULTS]


def flattened(value: Any) -> str:
    """The text of a document of any shape. An object with no text is written out as JSON."""
    if isinstance(value, list | tuple):
        return joined(list(map(flattened, value)))
    if isinstance(value, dict):
        if inner := [key for key in _TEXT_KEYS if value.get(key) is not None]:
            return flattened(value[inner[0]])
        return json.dumps(value, ensure_ascii=False, default=str) if any(value.values()) else ""
    return "" if is_missing(value) else str(value).strip()


def _kinds(part: Any) -> set[str]:
    """The kinds that a part of a message may be, by its type and by the keys that it fills."""
    return {str(part.get("type")), *filter(part.get, part)} if isinstance(part, dict) else set()
