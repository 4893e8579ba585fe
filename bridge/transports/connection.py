"""aiohttp's connection, with the two deadlines that it lacks: to send a request's headers, and to read a response."""

import asyncio
import time
from typing import cast

from aiohttp import web


class Connection(web.RequestHandler):
    __slots__ = ("_has_paused", "_headers_since", "_read_at", "_socket", "_unread")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # aiohttp forgets its transport on closing it, though that stays open until the client has read everything.
        self._socket = cast("asyncio.Transport", transport)
        self._read_at = time.monotonic()
        self._headers_since: float | None = self._read_at
        self._unread = 0
        self._has_paused = False
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        requests = self._request_count
        super().data_received(data)
        if self._request_count != requests:
            self._headers_since, self._unread = None, 0
        elif self._headers_since is None and self._waiter is not None and not self._waiter.done():
            self._headers_since = time.monotonic()

    def pause_reading(self) -> None:
        self._has_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        # aiohttp calls this twice for every body, and runs its parser again even if nothing was ever held back.
        if self._has_paused:
            super().resume_reading(resume_parser)

    def drop_if_stalled(self, now: float, patience: float) -> None:
        """For a response that is written once. A stream also needs a `SlowReaderGuard`."""
        unread = self._socket.get_write_buffer_size()
        if not unread or unread != self._unread:
            self._unread, self._read_at = unread, now
        if now - min(self._read_at, self._headers_since or now) > patience:
            self._socket.abort()
