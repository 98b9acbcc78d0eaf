"""OpenAI's responses protocol, without the parts that keep state on the server."""

import itertools
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator

from dialogue_jax.serving.engine import Completion, Job
from dialogue_jax.serving.protocol import (
    FAILED,
    Answer,
    ApiMessage,
    ApiRequest,
    Json,
    Messages,
    TextFormat,
    conversation_in,
    event,
    grounding,
)

_ECHOED = {"instructions", "max_output_tokens", "metadata", "temperature", "top_p"}
_NO_TOOLS = {"tools": [], "tool_choice": "none", "parallel_tool_calls": False}


class TextOptions(BaseModel):
    """How the reply is to be written."""

    format: TextFormat | None = None


class ResponsesRequest(ApiRequest):
    """The body of a request to /v1/responses. Its instructions are the document."""

    input: Messages
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    metadata: dict[str, str] | None = None
    # These pass only with values that ask for nothing.
    text: TextOptions | None = None
    top_logprobs: Literal[0] | None = None
    background: Literal[False] | None = None
    previous_response_id: Any = None
    conversation: Any = None
    prompt: Any = None

    @field_validator("input", mode="before")
    @classmethod
    def _as_messages(cls, value: Any) -> Any:
        return [{"role": "user", "content": value}] if isinstance(value, str) else value

    @field_validator("previous_response_id", "conversation", "prompt")
    @classmethod
    def _refuse_stored(cls, value: Any) -> None:
        if value is not None:
            raise ValueError("this server stores nothing, so send the whole conversation as input")

    def job(self) -> Job:
        document = (
            [ApiMessage(role="system", content=self.instructions)] if self.instructions else []
        )
        conversation = conversation_in([*document, *self.input], "input")
        return Job(conversation, self.temperature, self.top_p, self.max_output_tokens)

    def answer(self, model: str) -> Answer:
        return ResponsesAnswer(model, self.model_dump(include=_ECHOED))


class ResponsesAnswer(Answer):
    """A response of one message with one part, or its events. The sources are at its top level."""

    def __init__(self, model: str, echoed: Json) -> None:
        super().__init__(model)
        self._echoed, self._numbers = echoed, itertools.count()
        self._in_part = {"item_id": f"msg_{self.id}", "output_index": 0, "content_index": 0}

    def whole(self, completion: Completion) -> Json:
        reply = completion.reply
        status = "incomplete" if reply.cut else "completed"
        return self._response(status, [self._message(status, [_part(reply.text)])]) | {
            "incomplete_details": {"reason": "max_output_tokens"} if reply.cut else None,
            "usage": _usage(completion),
            **grounding(reply),
        }

    def opening(self) -> Iterator[str]:
        response, message = self._response("in_progress", []), self._message("in_progress", [])
        yield self._event("created", response=response)
        yield self._event("in_progress", response=response)
        yield self._event("output_item.added", output_index=0, item=message)
        yield self._event("content_part.added", **self._in_part, part=_part(""))

    def delta(self, text: str) -> str:
        return self._event("output_text.delta", **self._in_part, delta=text, logprobs=[])

    def closing(self, completion: Completion) -> Iterator[str]:
        response, text = self.whole(completion), completion.reply.text
        yield self._event("output_text.done", **self._in_part, text=text, logprobs=[])
        yield self._event("content_part.done", **self._in_part, part=_part(text))
        yield self._event("output_item.done", output_index=0, item=response["output"][0])
        yield self._event(response["status"], response=response)

    def failure(self) -> str:
        error = {"code": "server_error", "message": FAILED}
        return self._event("failed", response=self._response("failed", []) | {"error": error})

    def _event(self, kind: str, **fields: Any) -> str:
        name = f"response.{kind}"
        return event({"type": name, "sequence_number": next(self._numbers), **fields}, name)

    def _response(self, status: str, output: list[Json]) -> Json:
        identity = {"id": f"resp_{self.id}", "object": "response", "created_at": self.created}
        state = {"status": status, "error": None, "incomplete_details": None, "usage": None}
        return identity | state | {"model": self.model, "output": output} | self._echoed | _NO_TOOLS

    def _message(self, status: str, parts: list[Json]) -> Json:
        identity = {"id": self._in_part["item_id"], "type": "message", "role": "assistant"}
        return identity | {"status": status, "content": parts}


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _usage(completion: Completion) -> Json:
    return {
        "input_tokens": completion.tokens_read,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": completion.tokens_written,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": completion.tokens_read + completion.tokens_written,
    }
