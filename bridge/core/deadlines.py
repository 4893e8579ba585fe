"""Timeouts for calls. One timer looks at them all, since a timer for each would be a twentieth of a call's cost."""

import asyncio
import time

import msgspec

from bridge.protocol.errors import BackendTimeout

# A call is stopped at most this long after its timeout.
_LOOK_EVERY = 0.05


class Deadline(msgspec.Struct, eq=False):
    """Like `asyncio.timeout`: cancels its block, which then raises BackendTimeout."""

    pending: set[Deadline]
    task: asyncio.Task[object]
    seconds: float
    at: float
    earlier_cancels: int

    def __enter__(self) -> None:
        self.pending.add(self)

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self in self.pending:
            self.pending.remove(self)
        elif self.task.uncancel() <= self.earlier_cancels and isinstance(error, asyncio.CancelledError):
            message = f"The tool timed out after {self.seconds:g} s. The outcome of the call is unknown."
            raise BackendTimeout(message) from None

    def expire(self) -> None:
        self.pending.remove(self)
        self.task.cancel()


class Deadlines:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pending: set[Deadline] = set()
        self._timer: asyncio.TimerHandle | None = None

    def after(self, seconds: float) -> Deadline:
        task = asyncio.current_task(self._loop)
        assert task is not None
        if self._timer is None:
            self._timer = self._loop.call_later(_LOOK_EVERY, self._look)
        return Deadline(self._pending, task, seconds, time.monotonic() + seconds, task.cancelling())

    def _look(self) -> None:
        now = time.monotonic()
        for deadline in [each for each in self._pending if each.at <= now]:
            deadline.expire()
        self._timer = self._loop.call_later(_LOOK_EVERY, self._look) if self._pending else None
