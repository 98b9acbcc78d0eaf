"""Sends a reply word by word, while the engine's thread is still writing it."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator

from dialogue_jax.serving.engine import Completion
from dialogue_jax.serving.protocol import Answer

logger = logging.getLogger(__name__)

_WORD = re.compile(r"\S+|\s+\S*")


class Stream:
    """The text of one reply so far, and the server-sent events that follow from it."""

    def __init__(self) -> None:
        self._loop, self._text, self._changed = asyncio.get_running_loop(), "", asyncio.Event()
        self.started: asyncio.Future[None] = self._loop.create_future()

    def report(self, text: str) -> None:
        """Takes the reply so far. Any thread may call it."""
        self._loop.call_soon_threadsafe(self._grow, text)

    async def events(
        self, answer: Answer, result: asyncio.Future[Completion]
    ) -> AsyncIterator[str]:
        """The opening events, one for each word as it comes, and the closing ones."""
        result.add_done_callback(lambda _: self._changed.set())
        yield "".join(answer.opening())
        sent, is_whole = "", False
        while not is_whole:
            await self._changed.wait()
            self._changed.clear()
            is_whole = result.done()
            if is_whole and result.exception():  # too late for a status
                logger.error("A streamed reply failed", exc_info=result.exception())
                yield answer.failure()
                return
            text = result.result().reply.text if is_whole else self._text
            yield "".join(map(answer.delta, _WORD.findall(text[len(sent) :])))
            sent = text
        yield "".join(answer.closing(result.result()))

    def _grow(self, text: str) -> None:
        if len(text) > len(self._text):
            self._text = text
            self._changed.set()
            if not self.started.done():
                self.started.set_result(None)
