"""Finds the document of a record, and remembers what looked like one but was not read."""

import re
from collections.abc import Mapping
from typing import Any

from input_pipeline.reading.conversation import Conversation
from input_pipeline.reading.formats.messages import flattened
from input_pipeline.reading.formats.names import Keys

_LONG = 80  # characters: more than a title has
_SENTENCE_END = re.compile(r"[.!](?:\s|$)|[。！]")
_FILE_NAME = re.compile(r"[^\n]{1,250}\.(?:txt|md|rst|html?|pdf|docx?|json|xml)", re.IGNORECASE)


class Documents:
    """The documents of one file."""

    def __init__(self) -> None:
        self._held: dict[str, str] = {}  # so that one repeated on every row is held once
        self._unread: dict[str, int] = {}  # for each key, the longest prose in it
        self._longest = 0  # of those that were read

    def of(self, record: Mapping[str, Any], keys: Keys, beside: object = None) -> str:
        """The record's document, or "". `beside` is a value of it that is known to be none."""
        document = ""
        for key in keys.documents:
            text = flattened(record[key])
            is_sure = key not in keys.doubtful or text in self._held
            if not document and (is_sure or _is_prose(text)):
                document = self._held.setdefault(text, text)
            elif text:
                self._unread[key] = max(self._unread.get(key, 0), len(text) * _is_prose(text))
        for key in keys.unknown:
            value = record[key]
            if isinstance(value, str | list | dict) and value is not beside and key != "tool_calls":
                text = value if isinstance(value, str) else flattened(value)
                if len(text) > max(_LONG, self._unread.get(key, 0)) and _is_prose(text):
                    self._unread[key] = len(text)
        return document

    def note(self, conversation: Conversation) -> None:
        self._longest = max(self._longest, *(len(turn.document) for turn in conversation.turns))

    def unread(self) -> list[str]:
        """The keys that held at least as much as any document that was read."""
        return [key for key, length in self._unread.items() if length >= self._longest]


def _is_prose(text: str) -> bool:
    """Whether a text is a document itself, and not its title, address or file name."""
    has_words = len(text.split(maxsplit=1)) > 1 or not text.isascii()
    is_long = len(text) > _LONG or _SENTENCE_END.search(text)
    return bool(has_words and is_long and not _FILE_NAME.fullmatch(text))
