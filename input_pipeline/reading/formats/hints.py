"""What to say about a record that cannot be understood."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from input_pipeline.reading.formats.names import Names

_KEYS_SHOWN = 12
_SENTENCE = re.compile(r"\S \S+ \S.*[.?!]|[。？！]")
_PHRASE = re.compile(r"\S \S+ \S|[?!。？！]|\.$")
_NO_CONVERSATION = re.compile(
    "message|tweet|author|user|parent|response|reply|^type$", re.IGNORECASE
)


def listed(keys: Mapping[str, Any]) -> str:
    """The first few keys, quoted for an error message."""
    shown = [repr(str(key)[:40]) for key, _ in zip(keys, range(_KEYS_SHOWN), strict=False)]
    return ", ".join(shown + ["..."] * (len(keys) > _KEYS_SHOWN)) or "(none)"


def advice(record: Mapping[str, Any], names: Names, option: str, *, in_list: bool = False) -> str:
    """The option that would most likely read a record, or a message `in_list`."""
    if any(_SENTENCE.search(str(key)) for key in names.keys(record).unknown):
        return (
            'if these are data, add a header such as prompt,reply, or a speaker such as "User:" '
            f"before each message; if not, name the parts, as in {option}=prompt=NAME,reply=NAME"
        )
    if list(map(type, record.values())) == [str] and not in_list:
        return (
            'a conversation in one text needs a speaker such as "User:" before each message, '
            f"and a usual name or {option}=turns=NAME"
        )
    guess = _for_message(record, names) if in_list else _for_record(record, names)
    columns = {field: name for field, name in names.named.items() if name not in names.unmet}
    pairs = ",".join(f"{field}={str(key)[:40]}" for field, key in (columns | guess).items())
    note = " (an empty NAME makes it all one conversation)" * (guess.get("conversation") == "NAME")
    return f"name the parts, as in {option}={shlex.quote(' '.join(pairs.split()))}{note}"


def _for_record(record: Mapping[str, Any], names: Names) -> dict[str, str]:
    keys = names.keys(record)
    lists = [key for key, value in record.items() if value and isinstance(value, list)]
    if lists:
        turns = max(lists, key=lambda key: len(str(record[key])))
        first = record[turns][0]
        return {"turns": turns} | (_for_message(first, names) if isinstance(first, dict) else {})
    spare = list(keys.unknown)
    phrases = [key for key in spare if _is_phrase(record[key])]
    is_message = keys.conversation or keys.speaker or keys.text or len(spare) > 2
    is_message = is_message or (len(spare) == 2 and len(phrases) == 1)  # a name and a line
    if keys.reply or (keys.prompt and not keys.speaker) or not is_message:
        missing = [field for field in ("prompt", "reply") if not getattr(keys, field)]
        return dict(zip(missing, [*phrases, "NAME", "NAME"], strict=False))
    ids = [key for key in spare if _is_id(record[key]) and not _NO_CONVERSATION.search(key)]
    conversation = keys.conversation or next(iter(ids), "NAME")
    rest = {key: value for key, value in record.items() if key != conversation}
    return ({} if keys.conversation else {"conversation": conversation}) | _for_message(rest, names)


def _for_message(message: Mapping[str, Any], names: Names) -> dict[str, str]:
    """Guesses a message's keys: the longest phrase is its text, and the first name its speaker."""
    keys, guess = names.keys(message), {}
    spare = [key for key in message if key not in (keys.text, keys.speaker, keys.time, keys.turn)]
    spare = [key for key in spare if isinstance(message[key], str) and key not in keys.documents]
    phrases = [key for key in spare if _is_phrase(message[key])]
    if not keys.text:
        guess["text"] = max(phrases, key=lambda key: len(message[key]), default="NAME")
    words = [key for key in spare if key not in phrases and message[key][:1].isalpha()]
    return guess | ({"speaker": words[0]} if words and not keys.speaker else {})


def _is_phrase(value: Any) -> bool:
    return isinstance(value, str) and bool(_PHRASE.search(value))


def _is_id(value: Any) -> bool:
    return bool(re.fullmatch(r"\S*\d\S*", str(value).strip()))
