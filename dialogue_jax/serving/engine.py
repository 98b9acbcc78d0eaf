"""Answers batches of requests with a trained model, and keeps the compiler out of their way."""

import secrets
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from dialogue_jax.replying.explanation import Explanation, unexplained
from dialogue_jax.replying.reply import Reply
from dialogue_jax.replying.responder import Responder
from input_pipeline.batching.live import ROWS
from input_pipeline.passages.request import Request
from input_pipeline.reading.conversation import Conversation
from input_pipeline.tokens.examples import Examples
from input_pipeline.tokens.quoting import settled_text
from input_pipeline.tokens.tokenizer import EOS, PAD

_NARROWEST_NUCLEUS = 1e-6  # the protocol's top_p of 0 means the likeliest token alone


class Job(NamedTuple):
    """What a client asks for, in whichever protocol. None stands for the run's own setting."""

    conversation: Conversation
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    seed: int | None = None
    stops: Sequence[str] = ()
    wants_explanation: bool = False
    listener: Callable[[str], None] | None = None  # is told the reply so far, as it grows

    @property
    def kind(self) -> Hashable:
        """A key that is equal for jobs that may share a batch.

        Noise goes by the place in the batch, so a request with a seed has a batch to itself.
        """
        is_seeded = self.seed is not None and self.temperature != 0
        return object() if is_seeded else (self.temperature, self.top_p)


class Completion(NamedTuple):
    """The result of a job."""

    reply: Reply
    tokens_read: int
    tokens_written: int
    explanation: Explanation | None = None


class Engine:
    """A model that is ready for any lone request, and takes batches once there is call for them.

    Each batch size needs one program that samples and one that does not. Those for one request are
    compiled at once, side by side, and all others in the background.
    """

    def __init__(self, responder: Responder) -> None:
        self._responder, self._background = responder, ThreadPoolExecutor(1)
        self._sizes = [size for size in ROWS if size <= responder.settings.decode.batch_size]
        self._example = responder.preprocessor.requests([Conversation.of(["Hello"])])
        with ThreadPoolExecutor() as pool:
            self._programs: dict[tuple[bool, int], Future] = {
                (samples, 1): pool.submit(self._rehearse, samples, 1) for samples in (False, True)
            }
        tokens, _ = (program.result() for program in self._programs.values())
        self._compiling: Future = self._background.submit(
            responder.account_for, self._example, tokens[0]
        )

    def __call__(self, jobs: list[Job]) -> list[Completion]:
        """Does jobs of one kind, as one batch."""
        requests = self._responder.prepare(job.conversation for job in jobs)
        by_row = list(requests)

        def watch(number: int, tokens: Int[np.ndarray, " steps"]) -> None:
            self._report(jobs[number], by_row[number], tokens)

        if all(each.is_off_topic for each in requests.grounded):
            written = np.full((len(jobs), 1), EOS)
        else:  # for every row, since a smaller batch may not have been compiled
            writer = self._responder.writer(**self._decoding(jobs[0]))
            is_watched = any(job.listener for job in jobs)
            written = writer.live(requests.examples, watch if is_watched else None)
        return list(map(self._complete, jobs, by_row, written))

    def capacity(self, jobs: list[Job]) -> int:
        """How many of these jobs a compiled program can take. Sees to one that could take more."""
        samples = bool(self._decoding(jobs[0])["temperature"])
        wanted = next((size for size in self._sizes if size >= len(jobs)), self._sizes[-1])
        if (samples, wanted) not in self._programs and self._compiling.done():
            self._compiling = self._background.submit(self._rehearse, samples, wanted)
            self._programs[samples, wanted] = self._compiling
        ready = (key for key, x in self._programs.items() if x.done() and not x.exception())
        return max(size for method, size in ready if method == samples and size <= wanted)

    def settle(self) -> None:
        """Waits for the compiling in the background."""
        self._compiling.result()

    def _rehearse(self, samples: bool, size: int) -> Int[np.ndarray, "size steps"]:
        return self._responder.writer(temperature=float(samples)).live(self._example[[0] * size])

    def _decoding(self, job: Job) -> dict[str, Any]:
        own = self._responder.settings.decode
        temperature = own.temperature if job.temperature is None else job.temperature
        if not temperature:
            return {"temperature": 0.0}
        top_p = own.top_p if job.top_p is None else max(job.top_p, _NARROWEST_NUCLEUS)
        seed = secrets.randbits(32) if job.seed is None else job.seed % 2**32
        return {"temperature": temperature, "top_p": top_p, "seed": seed}

    def _report(self, job: Job, request: Request, tokens: Int[np.ndarray, " steps"]) -> None:
        """Tells a job's listener as much of an unfinished reply as is sure to stand."""
        if job.listener and not request.grounded.is_off_topic:
            tokenizer = self._responder.preprocessor.tokenizer
            text = settled_text(tokens[: job.max_tokens], request.example, tokenizer)
            may_start_a_stop = max(map(len, job.stops), default=0)
            job.listener(_until_stop(text, job.stops)[: max(len(text) - may_start_a_stop, 0)])

    def _complete(
        self, job: Job, request: Request, tokens: Int[np.ndarray, " steps"]
    ) -> Completion:
        responder, example = self._responder, request.example
        if request.grounded.is_off_topic:
            reply = responder.finish(request, tokens)
            return Completion(reply, 0, 0, unexplained(reply.text))
        read = _tokens_read(example, responder.model.reads_documents)
        written = int(np.count_nonzero((tokens != PAD) & (tokens != EOS)))
        if job.wants_explanation:
            reply = responder.finish(request, tokens)
            return Completion(reply, read, written, responder.account_for(example, tokens))
        if job.max_tokens and written > job.max_tokens:
            tokens, written = tokens[: job.max_tokens], job.max_tokens
        reply = responder.finish(request, tokens)
        text = _until_stop(reply.text, job.stops)
        stopped = reply if text == reply.text else replace(reply, text=text, cut=False)
        return Completion(stopped, read, written)


def _until_stop(text: str, stops: Sequence[str]) -> str:
    return text[: min((text.index(stop) for stop in stops if stop and stop in text), default=None)]


def _tokens_read(example: Examples, reads_documents: bool) -> int:
    channels = ("turns", "document") if reads_documents else ("turns",)
    return sum(int(example.spans(name).lengths.sum()) for name in channels)
