"""Files of predictions and references: plain text with a reply a line, or JSON."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from dialogue_jax.metrics.scores import Reference
from input_pipeline.errors import located, require
from input_pipeline.reading.formats.json_values import json_records
from input_pipeline.storage.files import all_lines

JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")


def read_records(path: Path, encoding: str = "utf-8") -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's number and its fields, which have "reply". A blank line of text is a reply."""
    lines = all_lines(path, encoding)
    if not path.name.lower().removesuffix(".gz").endswith(JSON_SUFFIXES):
        yield from ((number, {"reply": line.rstrip("\n")}) for number, line in lines)
        return
    for number, record in json_records(path, lines):
        fields = record if isinstance(record, dict) else {"reply": record}
        with located(path, number):
            has_reply = isinstance(fields.get("reply"), str)
            require(has_reply, 'expected a string, or an object with a "reply" string')
        yield number, fields


def read_replies(path: Path, encoding: str = "utf-8") -> list[Reference]:
    def reference(number: int, fields: dict[str, Any]) -> Reference:
        if len(fields) == 1:
            return Reference(fields["reply"])
        conversation = fields.get("conversation")
        document, turns = fields.get("document") or "", fields.get("turns") or []
        with located(path, number):
            require(isinstance(conversation, str | int | None), '"conversation" must be an id')
            texts = isinstance(turns, list) and all(isinstance(x, str) for x in (document, *turns))
            require(texts, '"document" must be a string, and "turns" a list of them')
        return Reference(fields["reply"], conversation, document, turns)

    return [reference(*record) for record in read_records(path, encoding)]


def json_lines(records: Iterable[Mapping[str, object]]) -> bytes:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()
