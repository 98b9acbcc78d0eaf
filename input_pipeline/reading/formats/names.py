"""The usual names of the parts of a conversation, as keys of JSON or headers of a table."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from string import digits

from input_pipeline.errors import InputError, require
from input_pipeline.reading.formats.rows import plain_name
from input_pipeline.reading.roles import ASSISTANT, ASSISTANT_ROLES, USER

THREADS = ("conversation", "dialogue", "dialog", "conv", "chat", "thread", "session")
# A field's names come in ranks. One of an earlier rank wins, and two of one rank are rivals.
_USUAL_NAMES = {
    "turns": (
        "turns messages",
        "conversations conversation dialogue dialog utterances contents content chat thread "
        "transcript history chosen text",
    ),
    "conversation": (
        " ".join(f"{name} {name}id" for name in THREADS),
        " ".join(f"{name}no {name}number" for name in THREADS),
        "ticketid ticketno ticketnumber caseid casenumber",
        "ticket case",
    ),
    "speaker": (
        "role",
        "speakerrole speakertype authorrole authortype senderrole sendertype",
        "speaker author sender from",
        "user speakerid speakeridx",
        "speakername authorname sendername character participant",
    ),
    "text": ("content text message utterance body", "value parts messagetext msg comment"),
    "weight": ("weight",),
    "turn": (
        "turn turnid turnindex turnnumber utteranceidx",
        "utteranceid utteranceindex turnidx turnno messageindex messagenumber position sequence "
        "seq order index",
    ),
    "time": ("timestamp timestampms datetime createdat created createtime sentat sent time ts",),
    "date": ("date",),
    "prompt": ("prompt question query instruction", "input inputtext", "user human customer q"),
    "input": ("input",),
    "reply": (
        "reply response completion answer output",
        "outputtext target chosen candidates",
        "assistant agent bot chatbot gpt ai a",
    ),
    "history": ("history chathistory",),
    "system": ("system systemprompt systeminstruction",),
    "document": (
        "document doc knowledge passage",
        "documents docs passages article articles context contexts background persona personality",
    ),
}
_RANKS = {field: [rank.split() for rank in ranks] for field, ranks in _USUAL_NAMES.items()}
FIELDS = tuple(_USUAL_NAMES)
# Where no key names the speaker, one of these may: by holding a role, or by being true.
_ROLE_KEYS = ("type", "kind", "direction", "who", "source", "side", "party", "actor")
ROLE_FLAGS = {
    **dict.fromkeys(("isuser", "iscustomer", "inbound", "incoming"), (USER, ASSISTANT)),
    **dict.fromkeys(("isbot", "isagent", "isassistant"), (ASSISTANT, USER)),
}


@dataclass(frozen=True)
class Keys:
    """Which of a record's keys holds each field, or None."""

    turns: tuple[str, ...]  # each that might, since only its value can tell
    documents: tuple[str, ...]  # likewise
    doubtful: frozenset[str]  # those for a document or a turn that may well hold something else
    unknown: tuple[str, ...]
    rivals: dict[str, list[str]]  # by field
    conversation: str | None = None
    speaker: str | None = None
    text: str | None = None
    weight: str | None = None
    turn: str | None = None
    time: str | None = None
    date: str | None = None
    prompt: str | None = None
    input: str | None = None
    reply: str | None = None
    history: str | None = None
    system: str | None = None

    @functools.cached_property
    def is_pair(self) -> bool:
        return bool(self.reply and (self.prompt or self.history))

    @functools.cached_property
    def is_chat(self) -> bool:
        """Whether this is a message as chat models take it, where "system" is no speaker."""
        return plain_name(self.speaker or "") in ("role", "from")

    @functools.cached_property
    def of_roles(self) -> dict[str, str]:
        """The keys that may tell a message's role, each with its plain name."""
        names = {key: plain_name(str(key)) for key in self.unknown}
        return {key: name for key, name in names.items() if name in (*_ROLE_KEYS, *ROLE_FLAGS)}

    @functools.cached_property
    def numbered(self) -> list[str]:
        """Further turns in the same row, such as "answer2" beside "answer", which are not read."""
        stems = {plain_name(key) for key in (self.prompt, self.reply, self.text) if key}
        return [key for key in self.unknown if plain_name(str(key)).rstrip(digits) in stems]

    def require_no_rivals(self, *fields: str) -> None:
        for field in fields:
            if field in self.rivals:
                rivals = " and ".join(map(repr, self.rivals[field]))
                raise InputError(
                    f"{rivals} could each be the {field}; "
                    f"name the right one, as columns={field}={self.rivals[field][0]}"
                )


class Names:
    """The names that each field may have: those in `columns`, and then the usual ones.

    `columns` is the user's option, such as "conversation=Ticket,text=Note".
    """

    def __init__(self, columns: str = "") -> None:
        self.named: dict[str, str] = {}  # empty for a field that is not to be read
        for pair in filter(None, columns.split(",")):
            field, equals, name = map(str.strip, pair.partition("="))
            require(
                equals and field in FIELDS,
                f"columns: {pair!r} is not FIELD=NAME, with a field from {', '.join(FIELDS)}",
            )
            self.named[field] = plain_name(name)
        self.unmet = set(self.named.values()) - {""}  # in any record so far
        self._match = functools.lru_cache(256)(self._matched)

    def keys(self, record: Iterable[str]) -> Keys:
        return self._match(tuple(record))

    def _matched(self, record: tuple[str, ...]) -> Keys:
        spellings: dict[str, list[str]] = {}
        for key in record:
            spellings.setdefault(plain_name(str(key)), []).append(key)
        self.unmet -= spellings.keys()
        found = {field: self._ranked(field, spellings) for field in FIELDS}
        best = {field: next(filter(None, ranks), []) for field, ranks in found.items()}
        every = {field: [key for rank in ranks for key in rank] for field, ranks in found.items()}
        if "role" in spellings and "content" in spellings:
            best["text"] = best["text"][:1]
        self._settle_pair(best, spellings.get("context", []))
        documents = [key for key in every["document"] if key not in best["prompt"]]
        known = {key for keys in every.values() for key in keys}
        return Keys(
            tuple(key for key in every["turns"] if not (best["speaker"] and key in best["text"])),
            tuple(documents),
            frozenset(key for f in ("document", "turn") for rank in found[f][1:] for key in rank),
            tuple(key for key in record if key not in known),
            {field: keys for field, keys in best.items() if len(keys) > 1},
            **{f: keys[0] for f, keys in best.items() if keys and f not in ("turns", "document")},
        )

    def _ranked(self, field: str, spellings: dict[str, list[str]]) -> list[list[str]]:
        """The keys that could hold a field, by rank."""
        name, taken = self.named.get(field), self.named.values()
        if name == "" or name in spellings:
            return [spellings[name]] if name else []
        return [
            [key for usual in rank if usual not in taken for key in spellings.get(usual, ())]
            for rank in _RANKS[field]
        ]

    def _settle_pair(self, best: dict[str, list[str]], context: list[str]) -> None:
        """Decides which of the `best` keys hold a prompt and its reply.

        Beside a reply, a text or else a context is the prompt, unless the text is a message.
        """
        if best["text"] and best["reply"] and not self.named.keys() & {"prompt", "reply"}:
            names_someone = plain_name(best["reply"][0]) in ASSISTANT_ROLES - {"answer"}
            if best["speaker"] or names_someone or "text" in self.named:
                best["reply"] = []
        if best["reply"]:
            best["prompt"] = best["prompt"] or best["text"] or context
        if best["input"] == best["prompt"]:
            best["input"] = []
