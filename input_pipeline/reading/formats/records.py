"""The one reader of records, whichever kind of file they come from.

A record is a conversation, a pair of a prompt and its reply, a single message, or a collection of
other records. Its keys tell which, by their usual names.
"""

import ast
import contextlib
import functools
import itertools
import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from input_pipeline.errors import InputError, require
from input_pipeline.reading.conversation import SPLITS, Conversation
from input_pipeline.reading.formats.contents import Contents, Record
from input_pipeline.reading.formats.hints import advice, listed
from input_pipeline.reading.formats.messages import conversation_from
from input_pipeline.reading.formats.names import Keys, Names
from input_pipeline.reading.formats.threads import Threads
from input_pipeline.reading.formats.transcript import messages_in

logger = logging.getLogger(__name__)

_COLLECTIONS = ("data", "rows", "records", "items", "examples", "dialogues", "dialogs", "chats")
_names = functools.lru_cache(8)(Names)


def conversation_of(record: Any, columns: str = "") -> Conversation:
    """Reads one record in any layout, such as {"turns": [...], "document": ...}."""
    require(not isinstance(record, str), "expected a conversation, such as a list of turns")
    found = list(Reader(_names(columns), "columns").read([(0, record)]))
    require(len(found) == 1, f"expected one conversation, but found {len(found)}")
    return found[0]


class Reader:
    """Reads the records of one file. `option` is what the user gives `columns` by."""

    def __init__(self, names: Names, option: str, *, needs_replies: bool = False) -> None:
        self.names, self.option, self._needs_replies = names, option, needs_replies
        self._contents, self._threads = Contents(names, option), Threads()
        self._numbered: dict[str, None] = {}

    def read(self, records: Iterable[tuple[int, Any]], where: str = "") -> Iterator[Conversation]:
        """The conversations in some records.

        Each record comes with its place, which follows `where` in a complaint.
        """

        def located(place: int, error: Exception) -> InputError:
            cause = "nested too deep" if isinstance(error, RecursionError) else error
            return InputError(f"{where} {place}: {cause}" if where else cause)

        documents, records = self._contents.documents, iter(records)
        opening = list(itertools.islice(records, 2))
        for place, record in itertools.chain(opening, records):
            try:
                for conversation in self._conversations(place, record, len(opening) == 1):
                    documents.note(conversation)
                    yield conversation
            except (InputError, RecursionError) as error:
                raise located(place, error) from None
        for place, messages in self._threads.in_order():
            try:
                conversation = conversation_from(list(messages))
            except InputError as error:
                raise located(place, error) from None
            documents.note(conversation)
            if not self._needs_replies or any(turn.text for turn in conversation.turns):
                yield conversation

    def warn_of_unread(self, path: object) -> None:
        for key in self._contents.documents.unread():
            logger.warning(
                "%s: not reading %r; if it holds the text of a document, give %s=document=%s",
                *(path, key, self.option, key),
            )
        if self._numbered:
            logger.warning(
                "%s: not reading %s; give each further turn a row, or list them as messages",
                *(path, listed(self._numbered)),
            )
        for name in sorted(self.names.unmet):
            logger.warning("%s has no key %r, which %s names", path, name, self.option)

    def _conversations(self, place: int, record: Any, is_alone: bool) -> Iterable[Conversation]:
        """The conversations that a record holds whole. A part of one waits for the file's end."""
        if isinstance(record, list | tuple):
            return self._listed(place, {}, record)
        if isinstance(record, str):
            said = messages_in(record) or []
            record = {"turns": said} if said[1:] else {"speaker": "", "text": record}
        require(isinstance(record, Mapping), f"expected a conversation, not {str(record)[:20]}")
        keys = self.names.keys(record)
        is_row = keys.is_pair or (keys.conversation and keys.text)
        if is_alone and is_row and (rows := _rows_of(record))[1:]:
            return self._each(place, {}, rows)
        if keys.numbered:
            self._numbered |= dict.fromkeys(keys.numbered)
        for key in keys.turns:
            if key in (keys.history, keys.reply, keys.prompt) and keys.is_pair:
                continue
            if (items := self._items(record[key], from_text=not is_row)) is not None:
                return self._listed(place, record, items)
        if keys.is_pair or (keys.prompt and not keys.text and not self._needs_replies):
            messages = self._contents.of_pair(record, keys)
            has_history = keys.history or isinstance(record[keys.prompt], list)
            if has_history or not keys.conversation:
                return [conversation_from(messages)]
        elif is_row or (keys.text and self._is_part_of_only_conversation(keys)):
            messages = self._contents.of_message(record, keys, in_list=not is_row)
        else:
            return self._collected(place, record, keys, is_alone)
        if keys.rivals:
            keys.require_no_rivals("conversation")
        self._threads.add(place, record, keys, messages)
        return ()

    def _listed(self, place: int, record: Record, items: Any) -> Iterable[Conversation]:
        """The conversations in a record's list, whose items are messages or conversations."""
        if isinstance(items, Mapping):
            return self._keyed(place, items)
        if items and self._is_collection(items):
            return self._each(place, record, items)
        return [conversation_from(self._contents.of_conversation(record, items))]

    def _each(self, place: int, record: Record, items: Iterable[Any]) -> Iterator[Conversation]:
        """The conversations of the records within a record, with its document if they lack one."""
        document = self._contents.documents.of(record, self.names.keys(record), beside=items)
        for item in items:
            for found in self._conversations(place, item, False):
                yield found.with_documents([document] * len(found.turns)) if document else found

    def _is_collection(self, items: list[Any]) -> bool:
        first = items[0]
        if isinstance(first, list | tuple):
            return not all(map(self._contents.is_couple, items))
        keys = self.names.keys(first) if isinstance(first, Mapping) else None
        if keys is None or keys.is_pair:
            return bool(keys and keys.history)  # a pair with its history stands alone
        if keys.conversation and keys.text:
            return any(
                isinstance(x, Mapping) and _differ(first, x, keys.conversation) for x in items
            )
        return any(isinstance(first[key], list) for key in keys.turns if key != keys.text)

    def _items(self, value: Any, from_text: bool) -> Any:
        """The list that a value holds, even by columns or written out in a cell; or None."""
        if isinstance(value, str):
            return _list_in(value) or messages_in(value) if from_text else None
        if isinstance(value, Mapping) and _holds_only(value, list | dict):
            is_by_columns = self.names.keys(value).text and _holds_only(value, list)
            return _transposed(value) if is_by_columns else value
        return value if isinstance(value, list | tuple) else None

    def _is_part_of_only_conversation(self, keys: Keys) -> bool:
        """Whether a message names no conversation, and has no key that might do so."""
        if self.names.named.get("conversation") == "":
            return True
        return bool(keys.speaker) and (bool(self._threads) or not keys.unknown)

    def _collected(
        self, place: int, record: Record, keys: Keys, is_alone: bool
    ) -> Iterable[Conversation]:
        for key in _COLLECTIONS:
            if isinstance(items := record.get(key), list):
                are_turns = items and isinstance(items[0], str) and not messages_in(items[0])
                return (self._listed if are_turns else self._each)(place, record, items)
            if isinstance(items, Mapping):
                return self._conversations(place, items, True)
        if is_alone and len(record) == 1 and self._are_pairs(*record.values()):
            return self._each(place, {}, *record.values())
        if (is_alone or len(record) == 1) and _holds_only(record, list | dict):
            return self._keyed(place, record)
        for key in keys.turns:
            require(key.lower() not in ("turns", "messages"), f'"{key}" must be a list')
        raise InputError(
            f"found no conversation under {listed(record)}; "
            f"{advice(record, self.names, self.option)}"
        )

    def _are_pairs(self, items: Any) -> bool:
        first = items[0] if isinstance(items, list) and items else None
        return isinstance(first, Mapping) and self.names.keys(first).is_pair

    def _keyed(self, place: int, records: Record) -> Iterator[Conversation]:
        require(len(records.keys() & SPLITS) < 2, "each split needs a file of its own")
        for name, record in records.items():
            try:
                yield from self._conversations(place, record, False)
            except InputError as error:
                raise InputError(f"in {str(name)[:40]!r}, {error}") from None


def _holds_only(record: Record, kind: Any) -> bool:
    return bool(record) and all(isinstance(value, kind) for value in record.values())


def _rows_of(record: Record) -> list[Record]:
    """The rows of a table that is saved by columns, as pandas does; or none, if it is not one."""
    if _holds_only(record, dict) and all(n.isdigit() for cells in record.values() for n in cells):
        return _transposed({key: list(cells.values()) for key, cells in record.items()})
    is_table = _holds_only(record, list) and len(set(map(len, record.values()))) == 1
    has_messages = is_table and any(isinstance(x, dict) for x in itertools.chain(*record.values()))
    return _transposed(record) if is_table and not has_messages else []


def _transposed(columns: Record) -> list[Record]:
    return [dict(zip(columns, x, strict=True)) for x in itertools.zip_longest(*columns.values())]


def _differ(one: Record, other: Record, key: str) -> bool:
    return other.get(key, one[key]) != one[key]


def _list_in(cell: str) -> list[Any] | None:
    """A list that was written into a cell as JSON, or as Python prints it."""
    if not cell.startswith("["):
        return None
    with contextlib.suppress(ValueError):
        return json.loads(cell)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError):
        value = ast.literal_eval(cell)
        return value if repr(value) == cell else None  # NumPy's ['a' 'b'] would be one string
    return None
