"""Write server-sent events to one connection."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import cast

from aiohttp import HttpVersion10, hdrs, web
from aiohttp.http import StreamWriter

from bridge.core.assembly import Core
from bridge.protocol.jsonrpc import one_line
from bridge.transports.guard import cors_headers
from bridge.transports.intake import EVENT_STREAM
from bridge.transports.slow_readers import SlowReaderGuard

_HEADERS = {hdrs.CONTENT_TYPE: EVENT_STREAM, hdrs.CACHE_CONTROL: "no-cache, no-transform", "X-Accel-Buffering": "no"}
# Neither ends in a blank line: after an `id:`, old Python SDKs would read that as an empty message.
_KEEPALIVE = b": keep-alive\n"
_RETRY = b"retry: %d\n"


class EventStream:
    __slots__ = ("_closed", "_keepalive", "_reader_guard", "_request", "_writer", "response")

    def __init__(self, request: web.BaseRequest, core: Core) -> None:
        self._request = request
        self._writer = cast("StreamWriter", request.writer)
        self._keepalive = core.settings.sessions.keepalive
        self._reader_guard = SlowReaderGuard(request, core.settings.limits)
        self.response = web.StreamResponse(headers=_HEADERS | cors_headers(request))
        # Said in the headers, so that a proxy never reuses a connection that a stopping replica is about to close.
        # HTTP/1.0 has no other way to end a stream.
        if request.method == hdrs.METH_GET or not core.streams.accepting or request.version == HttpVersion10:
            self.response.force_close()
        self._closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def start(self) -> None:
        try:
            await self.response.prepare(self._request)
        except ConnectionError:
            self.close()
        else:
            # An idle stream would keep the sent headers, and aiohttp's timer for a connection between requests.
            self.response.headers.clear()
            self._request.protocol.keep_alive(bool(self.response.keep_alive))

    def write(self, message: bytes, event_id: str | None) -> Awaitable[None]:
        if event_id is None:
            return self._write(b"event: message\ndata: %b\n\n" % one_line(message))
        return self._write(b"event: message\ndata: %b\nid: %b\n\n" % (one_line(message), event_id.encode()))

    def write_endpoint(self, url: str, event_id: str) -> Awaitable[None]:
        # Left to itself, an EventSource waits three seconds before it reconnects.
        return self._write(f"event: endpoint\ndata: {url}\nid: {event_id}\nretry: 1000\n\n".encode())

    def write_priming(self, event_id: str) -> Awaitable[None]:
        """An empty event whose id lets the client resume before any message has come."""
        return self._write(f"id: {event_id}\nretry: 500\ndata: \n\n".encode())

    def write_retry(self, milliseconds: int) -> Awaitable[None]:
        return self._write(_RETRY % milliseconds)

    def write_keepalive(self) -> Awaitable[None]:
        return self._write(_KEEPALIVE)

    async def _write(self, data: bytes) -> None:
        if self._reader_guard.admits(len(data)):
            await self._writer.write(data, drain=False)
        else:
            self.close()

    def tick(self, now: float) -> Awaitable[None] | None:
        self._reader_guard.drop_if_stalled(now)
        return self.write_keepalive() if now - self._reader_guard.wrote_at >= self._keepalive else None

    def close(self) -> None:
        if not self._closed.done():
            self._closed.set_result(None)

    client_left = close

    def closed(self) -> Awaitable[None]:
        return self._closed

    async def finish(self) -> web.StreamResponse:
        """End the response. This waits for a slow client, so `tick` must go on being called."""
        self._reader_guard.wrote_at = float("inf")
        with suppress(ConnectionError):
            await self.response.write_eof()
        return self.response
