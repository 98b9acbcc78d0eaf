"""One file in the place of a library."""

from collections.abc import Iterable
from pathlib import Path

from input_pipeline.errors import InputError, require
from input_pipeline.library.extraction import MARKUP_SUFFIXES, extracted
from input_pipeline.library.files import MAX_FILE_BYTES, printable
from input_pipeline.passages.request import Grounded
from input_pipeline.reading.conversation import Conversation
from input_pipeline.storage.cache import digest
from input_pipeline.storage.files import read_text, require_encoding


class Document:
    """A file from which every conversation that brings no document is answered."""

    def __init__(self, path: Path, encoding: str = "utf-8") -> None:
        has_markup = path.is_file() and path.suffix.lower() in MARKUP_SUFFIXES
        self.name = printable(path.name)
        self._text = (_without_markup if has_markup else read_text)(path, encoding).strip()
        Conversation.of([""], self._text).checked()

    def __len__(self) -> int:
        return 1

    @property
    def key(self) -> str:
        return digest(self._text)

    def titles(self) -> list[str]:
        return [self._text.partition("\n")[0].strip()]

    def ground(self, conversations: Iterable[Conversation], not_found: str = "") -> list[Grounded]:
        """Gives this document to each conversation that has none.

        Nothing is off the topic, since the user chose the file.
        """
        return [
            Grounded(each) if each.document else Grounded(self.with_articles(each), self.name)
            for each in conversations
        ]

    def with_articles(self, conversation: Conversation, *, hindsight: bool = False) -> Conversation:
        return conversation.with_documents([self._text] * len(conversation.turns))


def _without_markup(path: Path, encoding: str) -> str:
    require_encoding(encoding)
    is_small = path.stat().st_size <= MAX_FILE_BYTES
    require(is_small, f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        return extracted(path.name, path.read_bytes(), encoding)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
