"""What a speaker's name says about their part in a conversation."""

import functools
import re
from collections.abc import Collection

USER, ASSISTANT = "user", "assistant"
USER_ROLES = frozenset({
    USER, "usr", "human", "customer", "client", "visitor", "caller", "requester", "end user",
    "end-user", "end_user", "enduser", "prompter", "seeker", "patient", "q", "question",
    "inbound", "incoming",
})  # fmt: skip
ASSISTANT_ROLES = frozenset({
    ASSISTANT, "agent", "gpt", "chatgpt", "bot", "chatbot", "ai", "model", "sys", "support",
    "supporter", "operator", "staff", "representative", "advisor", "wizard", "answer", "admin",
    "outbound", "outgoing",
})  # fmt: skip
DOCUMENT_ROLES = ("system", "developer")
SOURCE_ROLES = frozenset({
    "tool", "function", "observation", "ipython", "function_response", "tool_response",
    "document", "context", "knowledge",
})  # fmt: skip
TOOL_CALL_ROLES = ("function_call", "tool_call")
ROLES = USER_ROLES | ASSISTANT_ROLES | SOURCE_ROLES | {*DOCUMENT_ROLES, *TOOL_CALL_ROLES}
# A role that ends a longer name, or a part of it: "Support Agent", "User 7 (web)", "Bo (agent)".
_IN_NAME = re.compile(
    r"(?<![^\W_])(?:(?P<assistant>agent|assistant|bot|support|wizard)"
    r"|(?P<user>customer|client|user|visitor))[\d _#-]*(?:$|[()])"
)


def repliers(speakers: Collection[str]) -> set[str]:
    """The speakers whom their roles mark as replying: the assistant, or whoever answers a user."""
    named = set(filter(None, speakers))
    assistants = {name for name in named if _role_of(name) == ASSISTANT}
    if assistants == named:  # agent_1 and agent_2 talk to each other
        return named & ASSISTANT_ROLES
    others = {name for name in named if _role_of(name) != USER}
    if assistants or others == named:
        return assistants
    return others - {"system"} or others  # beside a person, the system only gives notices


@functools.lru_cache(4096)
def _role_of(speaker: str) -> str | None:
    if speaker in ASSISTANT_ROLES or speaker in USER_ROLES:
        return USER if speaker in USER_ROLES else ASSISTANT
    found = _IN_NAME.search(speaker)
    return found.lastgroup if found else None


def side(speaker: str) -> str:
    """One name for all who speak for the same party, as a bot and the agent who takes over."""
    return ASSISTANT if speaker in ASSISTANT_ROLES else speaker
