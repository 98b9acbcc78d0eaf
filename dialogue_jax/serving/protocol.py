"""The OpenAI chat completions protocol: what a request may say, and the forms of the answers."""

import json
import secrets
import time
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, ValidationError

from input_pipeline.conversation import Conversation
from input_pipeline.errors import InputError
from input_pipeline.formats.records import DOCUMENT_ROLES, conversation_of

MAX_MESSAGES = 2000
_ERROR_TYPES = {429: "rate_limit_error", 500: "server_error"}
Nothing = Annotated[list[Any], Field(max_length=0)] | None


class Refusal(Exception):
    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        kind = _ERROR_TYPES.get(status, "invalid_request_error")
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: Any


class StreamOptions(BaseModel):
    include_usage: bool = False


class TextFormat(BaseModel):
    type: Literal["text"]


class ChatRequest(BaseModel):
    """Other fields, `model` among them, cannot change the reply and are let pass."""

    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: Annotated[list[str], Field(max_length=4, fail_fast=True)] | str | None = None
    # What these models cannot do is refused, not ignored.
    n: Literal[1] | None = None
    frequency_penalty: float | None = Field(None, ge=0, le=0)
    presence_penalty: float | None = Field(None, ge=0, le=0)
    logprobs: Literal[False] | None = None
    logit_bias: Annotated[dict[str, Any], Field(max_length=0)] | None = None
    response_format: TextFormat | None = None
    tools: Nothing = None
    functions: Nothing = None

    @classmethod
    def read(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            where = ".".join(map(str, first["loc"]))
            raise Refusal(400, f"{where or 'the body'}: {first['msg']}", where or None) from None

    def conversation(self) -> Conversation:
        """Wherever they stand, the system messages together are the document."""
        documents_first = sorted(self.messages, key=lambda x: x.role not in DOCUMENT_ROLES)
        try:
            return conversation_of({"messages": list(map(vars, documents_first))})
        except InputError as error:
            raise Refusal(400, str(error), "messages") from None

    @property
    def token_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    def until_stop(self, text: str) -> str:
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or []
        return text[: min((text.index(x) for x in stops if x and x in text), default=len(text))]


class Completion(NamedTuple):
    text: str
    finish_reason: Literal["stop", "length"]
    prompt_tokens: int
    completion_tokens: int

    def whole(self, model: str) -> dict[str, Any]:
        message = {"role": "assistant", "content": self.text, "refusal": None}
        choice = _choice(self.finish_reason, message=message)
        return _envelope("chat.completion", model) | {"choices": [choice], "usage": self._usage()}

    def events(self, model: str, with_usage: bool) -> Iterator[str]:
        """Server-sent events, a word at a time."""
        first, *rest = self.text.split(" ")
        deltas = [{"role": "assistant", "content": first}, *({"content": f" {x}"} for x in rest)]
        choices = [*(_choice(None, delta=x) for x in deltas), _choice(self.finish_reason, delta={})]
        envelope = _envelope("chat.completion.chunk", model) | (
            {"usage": None} if with_usage else {}
        )
        chunks = [envelope | {"choices": [choice]} for choice in choices]
        chunks += [envelope | {"choices": [], "usage": self._usage()}] if with_usage else []
        for data in (*map(json.dumps, chunks), "[DONE]"):
            yield f"data: {data}\n\n"

    def _usage(self) -> dict[str, int]:
        read, written = self.prompt_tokens, self.completion_tokens
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _envelope(kind: str, model: str) -> dict[str, Any]:
    name = f"chatcmpl-{secrets.token_hex(12)}"
    return {"id": name, "object": kind, "created": int(time.time()), "model": model}


def _choice(finish_reason: str | None, **content: object) -> dict[str, Any]:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}
