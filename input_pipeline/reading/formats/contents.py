"""The messages that a record holds."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from input_pipeline.errors import InputError, require
from input_pipeline.reading import roles
from input_pipeline.reading.formats.documents import Documents
from input_pipeline.reading.formats.hints import advice, listed
from input_pipeline.reading.formats.messages import (
    DOCUMENT,
    Message,
    flattened,
    is_missing,
    speaker_of,
    text_of,
    tool_results,
)
from input_pipeline.reading.formats.names import ROLE_FLAGS, Keys, Names
from input_pipeline.reading.formats.threads import runs_backwards, time_in

Record = Mapping[Any, Any]  # looked up by None too, for a field that it lacks
_FALSE = ("0", "0.0", "0,0", "false", "no")


class Contents:
    """Turns the records of one file into messages."""

    def __init__(self, names: Names, option: str) -> None:
        self._names, self._option, self.documents = names, option, Documents()

    def of_conversation(self, record: Record, items: Sequence[Any]) -> list[Message]:
        keys = self._names.keys(record)
        lists = [key for key in keys.rivals.get("turns", ()) if isinstance(record[key], list)]
        if len(lists) > 1:
            keys.require_no_rivals("turns")
        return self._opening(record, keys) + self._of_list(self._oldest_first(items))

    def of_pair(self, record: Record, keys: Keys) -> list[Message]:
        """The messages of a record with a prompt and its reply, after any history.

        A prompt may be a list of messages.
        """
        if keys.rivals:
            keys.require_no_rivals("prompt", "reply")
        history, prompt, reply = map(record.get, (keys.history, keys.prompt, keys.reply))
        messages = self._opening(record, keys)
        if history and not is_missing(history):
            require(isinstance(history, list), f"{keys.history!r} must be a list")
            earlier = self._of_list([*filter(None, history)], is_history=True)
            messages += _alternating(earlier, roles.ASSISTANT) if keys.prompt else _asked(earlier)
        if isinstance(prompt, list):
            asked = _asked(self._of_list(prompt))
        else:
            parts = text_of(prompt, keys.prompt), text_of(record.get(keys.input), keys.input)
            asked = [Message("\n".join(parts).strip(), roles.USER)] if keys.prompt else []
        if not isinstance(reply, list):
            is_target = _has_weight(record, keys) and record.get("label") is not False
            answer = [Message(text_of(reply, keys.reply), roles.ASSISTANT, "", is_target)]
        else:
            reply = reply[-1:] if keys.reply == "candidates" else reply  # the true one is last
            require(
                len(reply) < 2 or not isinstance(reply[0], str),
                f"{keys.reply!r} holds several replies; give each a record of its own",
            )
            answer = _alternating(self._of_list(reply), roles.ASSISTANT)
            if asked and asked[0].text in (message.text for message in answer[:-1]):
                asked = []  # the reply is the whole conversation
        return messages + asked + answer

    def of_message(self, record: Record, keys: Keys, *, in_list: bool) -> list[Message]:
        """The message, after any results of tools that it carries."""
        if keys.rivals:
            keys.require_no_rivals("text", "speaker")
        speaker = speaker_of(record[keys.speaker]) if keys.speaker else _role_in(record, keys)
        content = record.get(keys.text)
        if speaker in roles.TOOL_CALL_ROLES:
            return []
        if speaker in roles.DOCUMENT_ROLES and in_list and keys.is_chat:
            speaker, content = DOCUMENT, text_of(content, keys.text)
        if content is None and speaker not in roles.ASSISTANT_ROLES and in_list:
            require(not keys.text, f"each message needs text, and one has null for {keys.text!r}")
            fix = advice(record, self._names, self._option, in_list=True)
            raise InputError(f"each message needs text, and one has only {listed(record)}; {fix}")
        text = flattened(content) if speaker == DOCUMENT else text_of(content, keys.text)
        document = self.documents.of(record, keys) if keys.documents or keys.unknown else ""
        message = Message(text, speaker, document, _has_weight(record, keys))
        if isinstance(content, list) and speaker != DOCUMENT and (results := tool_results(content)):
            return [*results, message] if text else results
        return [message]

    @staticmethod
    def is_couple(item: Any) -> bool:
        """Whether an item is two texts: a speaker and a message, or a prompt and its reply."""
        is_list = isinstance(item, list | tuple) and len(item) == 2
        return is_list and isinstance(item[0], str) and isinstance(item[1], str | None)

    def _opening(self, record: Record, keys: Keys) -> list[Message]:
        texts = self.documents.of(record, keys), flattened(record.get(keys.system))
        return [Message(text, DOCUMENT) for text in texts if text]

    def _of_list(self, items: Sequence[Any], *, is_history: bool = False) -> list[Message]:
        if items and all(map(self.is_couple, items)):
            is_spoken = not is_history and _are_speakers([speaker_of(first) for first, _ in items])
            fields = ("speaker", "text") if is_spoken else ("prompt", "reply")
            items = [dict(zip(fields, item, strict=True)) for item in items]
        messages = []
        for item in items:
            if isinstance(item, str):
                messages.append(Message(item.strip()))
                continue
            require(isinstance(item, dict | Mapping), "each of the turns must be text or a message")
            keys = self._names.keys(item)
            if keys.is_pair:
                messages += self.of_pair(item, keys)
            elif len(item) == 1 and self._is_role(*item):
                messages += [Message(text_of(item[who], who), speaker_of(who)) for who in item]
            else:
                messages += self.of_message(item, keys, in_list=True)
        return messages

    def _is_role(self, key: str) -> bool:
        """Whether a message's only key is its speaker, as in {"user": "Hi"}."""
        return speaker_of(key) in roles.ROLES and key.lower() not in self._names.named.values()

    def _oldest_first(self, items: Sequence[Any]) -> Sequence[Any]:
        """The items as they stand, or reversed if their times run from the newest."""
        ends = [item for item in (*items[:1], *items[-1:]) if isinstance(item, dict)]
        with contextlib.suppress(InputError):
            times = [time_in(item, self._names.keys(item)) for item in ends]
            if len(times) == 2 and runs_backwards(*times):
                return items[::-1]
        return items


def _are_speakers(names: list[str]) -> bool:
    """Whether some names are speakers and not prompts: speakers have roles, or come back."""
    has_roles = 2 * sum(name in roles.ROLES for name in names) >= len(names)
    return has_roles or 2 * len(set(names)) <= len(names)


def _has_weight(record: Record, keys: Keys) -> bool:
    return not keys.weight or flattened(record[keys.weight]).lower() not in _FALSE


def _role_in(record: Record, keys: Keys) -> str:
    """The role of a message such as {"type": "human", ...} or {"is_bot": false, ...}."""
    for key, name in keys.of_roles.items():
        value = speaker_of(record[key])
        if name in ROLE_FLAGS and value:
            return ROLE_FLAGS[name][value in _FALSE]
        if value in roles.ROLES:
            return value
    return ""


def _asked(messages: list[Message]) -> list[Message]:
    """The messages that lead up to a record's reply, none of which is learnt from that record."""
    return [message._replace(is_target=False) for message in _alternating(messages, roles.USER)]


def _alternating(messages: list[Message], last: str) -> list[Message]:
    """Gives unnamed messages to the user and the assistant in turn, and the final one to `last`."""
    sides = (last, roles.USER if last == roles.ASSISTANT else roles.ASSISTANT)
    return [
        message._replace(speaker=message.speaker or sides[(len(messages) - 1 - place) % 2])
        for place, message in enumerate(messages)
    ]
