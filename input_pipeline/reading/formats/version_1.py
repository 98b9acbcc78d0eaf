"""Files as the first release read them, for the runs that were trained on them.

It knew two forms of JSON and tables of messages, and nothing of weights, tools or times. Do not
mend it: a run resumes only if its examples stay exactly the same.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from input_pipeline.reading.conversation import Conversation, Turn
from input_pipeline.reading.formats import is_json, read_conversations
from input_pipeline.reading.formats.json_values import json_records
from input_pipeline.reading.formats.names import THREADS, Names
from input_pipeline.reading.formats.rows import read_rows
from input_pipeline.storage.files import all_lines

_DOCUMENT_ROLES = ("system", "developer")
_COLUMNS = {
    "conversation": [name + end for name in THREADS for end in ("", "id")],
    "text": ["text", "message", "utterance", "content", "body"],
    "speaker": ["speaker", "role", "author", "sender", "from", "user", "speakerid", "speakeridx"],
    "document": ["document", "doc", "knowledge", "passage"],
    "turn": ["turn", "turnid", "turnindex", "turnnumber", "utteranceidx"],
}


def read_as_version_1(path: Path, encoding: str, columns: str) -> Iterator[Conversation]:
    """Reads a file as version 1 of the reader did, for the runs that were trained on that.

    A file that version 1 could not read has no run that depends on it, and is read as today.
    """
    try:
        lines = itertools.dropwhile(lambda line: line[1].isspace(), all_lines(path, encoding))
        first = next(lines)
        whole = itertools.chain([first], lines)
        if is_json(path, first[1]):
            read = map(_of_record, (record for _, record in json_records(path, whole)))
        else:
            read = map(_of_rows, _threads(path, whole, columns))
        return iter([conversation.checked() for conversation in read])
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration):
        return read_conversations(path, encoding, columns, for_training=True)


def _of_record(record: Any) -> Conversation:
    fields = _lowered(record)
    document = (fields.get("document") or "").strip()
    if "messages" not in fields:
        return Conversation.of(list.copy(fields["turns"]), document)
    messages, previous = [], None
    for message in map(_lowered, fields["messages"]):
        role, content = message["role"].strip().lower(), message["content"]
        if isinstance(content, list):
            content = "\n".join(_lowered(part)["text"] for part in content)
        if role not in _DOCUMENT_ROLES:
            messages.append((role, Turn(content, document, role)))
        elif previous in _DOCUMENT_ROLES:
            document += f"\n{content.strip()}"
        else:
            document = content.strip()
        previous = role
    return Conversation.of_messages(messages)


def _lowered(record: Any) -> dict[str, Any]:
    return {key.lower(): value for key, value in record.items()}


def _threads(path: Path, lines: Any, columns: str) -> Iterator[list[Any]]:
    named = Names(columns).named
    names = {f: [n for n in usual if n not in named.values()] for f, usual in _COLUMNS.items()}
    names |= {field: [name] for field, name in named.items()}
    threads, documents = defaultdict(list), dict[str, str]()
    for line, cells in read_rows(path, lines, names, ["conversation", "text", *named]):
        if not cells["conversation"] or not named.keys() <= _COLUMNS.keys():
            raise LookupError
        document = documents.setdefault(cells.get("document", ""), cells.get("document", ""))
        speaker = cells.get("speaker", "").lower()
        row = int(cells.get("turn", 0)), line, speaker, cells["text"], document
        threads[cells["conversation"]].append(row)
    return map(sorted, threads.values())


def _of_rows(rows: list[Any]) -> Conversation:
    messages, document = [], ""
    for place, (_, line, speaker, text, shown) in enumerate(rows):
        if speaker in _DOCUMENT_ROLES and not shown and place == 0:
            document = text
        else:
            document = shown or document
            messages.append((speaker or line, Turn(text, document, speaker)))
    return Conversation.of_messages(messages)
