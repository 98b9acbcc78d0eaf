"""OpenAI's chat completions protocol."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from dialogue_jax.serving.engine import Completion, Job
from dialogue_jax.serving.protocol import (
    FAILED,
    Answer,
    ApiRequest,
    Json,
    Messages,
    Nothing,
    Refusal,
    TextFormat,
    conversation_in,
    event,
    grounding,
)


class StreamOptions(BaseModel):
    """What a stream carries besides the reply."""

    include_usage: bool | None = None


class ChatRequest(ApiRequest):
    """The body of a request to /v1/chat/completions."""

    messages: Messages
    stream_options: StreamOptions | None = None
    seed: int | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: Annotated[list[str], Field(max_length=4, fail_fast=True)] | str | None = None
    # These pass only with values that ask for nothing.
    n: Literal[1] | None = None
    frequency_penalty: float | None = Field(None, ge=0, le=0)
    presence_penalty: float | None = Field(None, ge=0, le=0)
    logprobs: Literal[False] | None = None
    logit_bias: Annotated[dict[str, Any], Field(max_length=0)] | None = None
    response_format: TextFormat | None = None
    functions: Nothing = None

    def job(self) -> Job:
        return Job(
            conversation_in(self.messages, "messages"),
            self.temperature,
            self.top_p,
            max_tokens=self.max_completion_tokens or self.max_tokens,
            seed=self.seed,
            stops=[self.stop] if isinstance(self.stop, str) else self.stop or [],
        )

    def answer(self, model: str) -> Answer:
        return ChatAnswer(model, bool(self.stream_options and self.stream_options.include_usage))


class ChatAnswer(Answer):
    """A chat completion, or its chunks. The sources are in the message, or in the last delta."""

    def __init__(self, model: str, streams_usage: bool) -> None:
        super().__init__(model)
        self._streams_usage = streams_usage

    def whole(self, completion: Completion) -> Json:
        reply = completion.reply
        message = {"role": "assistant", "content": reply.text, "refusal": None, **grounding(reply)}
        choice = _choice(completion, message=message)
        return self._envelope("chat.completion", [choice]) | {"usage": _usage(completion)}

    def opening(self) -> Iterator[str]:
        yield self._chunk([_choice(delta={"role": "assistant", "content": ""})])

    def delta(self, text: str) -> str:
        return self._chunk([_choice(delta={"content": text})])

    def closing(self, completion: Completion) -> Iterator[str]:
        yield self._chunk([_choice(completion, delta=grounding(completion.reply))])
        if self._streams_usage:
            yield self._chunk([], _usage(completion))
        yield "data: [DONE]\n\n"

    def failure(self) -> str:
        return event(Refusal(500, FAILED).body)

    def _chunk(self, choices: list[Json], usage: Json | None = None) -> str:
        chunk = self._envelope("chat.completion.chunk", choices)
        return event(chunk | {"usage": usage} if self._streams_usage else chunk)

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        identity = {"id": f"chatcmpl-{self.id}", "object": kind, "created": self.created}
        return identity | {"model": self.model, "choices": choices}


def _choice(finished: Completion | None = None, **content: Json) -> Json:
    reason = finished and ("length" if finished.reply.cut else "stop")
    return {"index": 0, **content, "logprobs": None, "finish_reason": reason}


def _usage(completion: Completion) -> Json:
    read, written = completion.tokens_read, completion.tokens_written
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
