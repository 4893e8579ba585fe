"""Work that outlives the request that started it, or is too much to start all at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from itertools import batched
from typing import Any

from bridge.protocol.errors import Unavailable

log = logging.getLogger(__name__)


class Tasks:
    """Holds its tasks, so that none is collected early, fails in silence or survives shutdown."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[object]] = set()

    def spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def repeat(self, work: Callable[[], Awaitable[object]], every: float) -> None:
        async def forever() -> None:
            while True:
                await asyncio.sleep(every)
                try:
                    await work()
                except Exception as error:
                    _report(error)

        self.spawn(forever())

    def _finished(self, task: asyncio.Task[object]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _report(error)

    async def finish(self, seconds: float = 0) -> None:
        """Wait up to `seconds`, then cancel what is left."""
        if self._tasks and seconds:
            await asyncio.wait(self._tasks, timeout=seconds)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def map_in_batches[T, R](work: Callable[[T], Awaitable[R]], items: Sequence[T], size: int = 200) -> list[R]:
    """Run `size` at a time: enough to share a round trip, and too few to hold the event loop."""
    results: list[R] = []
    for batch in batched(items, size, strict=False):
        results += await asyncio.gather(*map(work, batch))
    return results


def _report(error: BaseException) -> None:
    # An outage is logged once, by the store that has it.
    if not isinstance(error, Unavailable):
        log.error("A background task failed", exc_info=error)
