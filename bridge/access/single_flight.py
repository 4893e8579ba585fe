"""Requests that need the same slow answer at the same time share one attempt to get it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any


class SingleFlight[T]:
    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[T]] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, work: Callable[[], Coroutine[Any, Any, T]], name: str = "") -> asyncio.Task[T]:
        """Begin `work`, unless work of that name is under way."""
        task = self._tasks.get(name)
        if task is None or task.done():
            task = self._tasks[name] = asyncio.create_task(work())
            task.add_done_callback(lambda done: self._finished(name, done))
        return task

    async def join(self, work: Callable[[], Coroutine[Any, Any, T]], name: str = "") -> T:
        """Cancelling one who waits leaves the work running for the others."""
        return await asyncio.shield(self.start(work, name))

    def _finished(self, name: str, task: asyncio.Task[T]) -> None:
        if self._tasks.get(name) is task:
            del self._tasks[name]
        if not task.cancelled():
            task.exception()  # Everyone who waited may have left.

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
