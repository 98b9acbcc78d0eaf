"""What OpenAI's two protocols, chat completions and responses, have in common."""

import abc
import json
import secrets
import time
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from dialogue_jax.replying.reply import Reply
from dialogue_jax.serving.engine import Completion, Job
from input_pipeline.errors import InputError
from input_pipeline.reading.conversation import Conversation
from input_pipeline.reading.formats.records import conversation_of
from input_pipeline.reading.roles import DOCUMENT_ROLES

MAX_MESSAGES = 2000
FAILED = "the server failed; its log has the cause"
_ERROR_TYPES = {429: "rate_limit_error", 500: "server_error", 503: "server_error"}
Json = dict[str, Any]
Nothing = Annotated[list[Any], Field(max_length=0)] | None


class Refusal(Exception):
    """An error that a client is told of, in the protocols' form."""

    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        kind = _ERROR_TYPES.get(status, "invalid_request_error")
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class ApiMessage(BaseModel):
    """A turn, or from the system or the developer, a part of the document."""

    role: Literal["system", "developer", "user", "assistant"]
    content: Any = None

    def record(self) -> Json:
        """The message as a corpus holds it. Only the assistant may have said nothing."""
        is_silent = self.content is None and self.role == "assistant"
        return {"role": self.role, "content": "" if is_silent else self.content}


Messages = Annotated[list[ApiMessage], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]


class TextFormat(BaseModel):
    """The only format in which these models write."""

    type: Literal["text"]


class Answer(abc.ABC):
    """Forms the answer to one request, whole or as server-sent events.

    A stream is the `opening`, a `delta` for each stretch of text, and the `closing`. Only the last
    needs the finished reply, so the text may arrive at any pace.
    """

    def __init__(self, model: str) -> None:
        self.model, self.id, self.created = model, secrets.token_hex(12), int(time.time())

    @abc.abstractmethod
    def whole(self, completion: Completion) -> Json: ...

    @abc.abstractmethod
    def opening(self) -> Iterator[str]: ...

    @abc.abstractmethod
    def delta(self, text: str) -> str: ...

    @abc.abstractmethod
    def closing(self, completion: Completion) -> Iterator[str]: ...

    @abc.abstractmethod
    def failure(self) -> str:
        """The event that ends a stream in place of the `closing`, if the server has failed."""


class ApiRequest(BaseModel, abc.ABC):
    """A request in either protocol.

    What these models cannot do is refused. Other fields, `model` among them, cannot change the
    reply and are let pass.
    """

    stream: bool | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    tools: Nothing = None

    @classmethod
    def read(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            where = ".".join(map(str, first["loc"]))
            cause = first["msg"].removeprefix("Value error, ")
            raise Refusal(400, f"{where or 'the body'}: {cause}", where or None) from None

    @abc.abstractmethod
    def job(self) -> Job: ...

    @abc.abstractmethod
    def answer(self, model: str) -> Answer: ...


def conversation_in(messages: Iterable[ApiMessage], param: str) -> Conversation:
    """Reads messages as a conversation. Wherever they stand, the system's are its document."""
    documents_first = sorted(messages, key=lambda message: message.role not in DOCUMENT_ROLES)
    try:
        return conversation_of({"messages": [message.record() for message in documents_first]})
    except InputError as error:
        raise Refusal(400, str(error), param) from None


def grounding(reply: Reply) -> Json:
    """The fields that an answer has beyond OpenAI's, which their clients pass on unread."""
    row = reply.row()
    return {key: row[key] for key in ("sources", "unsupported", "declined")}


def event(data: Json, name: str | None = None) -> str:
    """A server-sent event."""
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n"
