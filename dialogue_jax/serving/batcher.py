"""Gathers the requests that wait while the model is busy into its next batch."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple


class _Waiting(NamedTuple):
    """An item in the queue, with the future that will get its result."""

    item: Any
    kind: Hashable
    result: asyncio.Future


class Batcher[Item, Result]:
    """A queue that never waits for company, so that a lone request loses no time.

    `capacity` says how many of the items that could share a batch the `work` can take.
    """

    def __init__(
        self, work: Callable[[list[Item]], list[Result]], capacity: Callable[[list[Item]], int]
    ) -> None:
        self._work, self._capacity, self._thread = work, capacity, ThreadPoolExecutor(1)
        self._waiting: list[_Waiting] = []
        self._serving: asyncio.Task | None = None

    def submit(self, item: Item, kind: Hashable) -> asyncio.Future[Result]:
        """Queues an item, which may share a batch with others of its kind.

        An item that is cancelled in time costs nothing.
        """
        waiting = _Waiting(item, kind, asyncio.get_running_loop().create_future())
        self._waiting = [*self._still_wanted(), waiting]
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve())
        return waiting.result

    async def _serve(self) -> None:
        while waiting := self._still_wanted():
            alike = [each for each in waiting if each.kind == waiting[0].kind]
            batch = alike[: self._capacity([each.item for each in alike])]
            work = asyncio.wrap_future(self._thread.submit(self._work, [x.item for x in batch]))
            await asyncio.wait([work])
            for number, (_, _, result) in enumerate(batch):
                if result.cancelled():
                    continue
                if error := work.exception():
                    result.set_exception(error)
                else:
                    result.set_result(work.result()[number])
        self._waiting = []

    def _still_wanted(self) -> list[_Waiting]:
        return [each for each in self._waiting if not each.result.done()]
