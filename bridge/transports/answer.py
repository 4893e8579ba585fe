"""The response to one POST of Streamable HTTP."""

import asyncio
import math
import time
from collections.abc import Awaitable
from contextlib import suppress

from aiohttp import web

from bridge.core.assembly import Core
from bridge.core.dispatcher import Reply
from bridge.core.mail import REPLICA_DIED
from bridge.core.stream import Kind, Stream
from bridge.protocol import errors, headers, jsonrpc
from bridge.protocol.jsonrpc import Payload, Request
from bridge.protocol.values import Context
from bridge.transports.events import EventStream
from bridge.transports.intake import Accepts
from bridge.transports.whole_response import WholeResponse

_ORPHANED = errors.Unavailable(REPLICA_DIED)


class Answer:
    """Plain JSON unless something must be sent before the reply."""

    __slots__ = ("_accepts", "_began", "_core", "_events", "_opening", "_payload", "_request", "_stream", "context")

    context: Context

    def __init__(self, core: Core, request: web.BaseRequest, payload: Payload, accepted: Accepts) -> None:
        self._core = core
        self._request = request
        self._payload = payload
        self._accepts = accepted
        self._began = time.monotonic()
        self._events: EventStream | None = None
        self._opening: asyncio.Task[None] | None = None
        self._stream: Stream | None = None

    async def send(self, message: bytes) -> None:
        if self._accepts.events:
            await asyncio.shield(self._switch_to_events())
            await self._write(message)

    def tick(self, now: float) -> Awaitable[None] | None:
        if self._events and self._opening and self._opening.done():
            return self._events.tick(now)
        if self._accepts.events and now - self._began >= self._core.settings.sessions.keepalive:
            self._switch_to_events()
        return None

    def client_left(self) -> None:
        if self._stream:
            self._core.streams.detach(self._stream)
        if self.context.revision.modern:
            for job in self._core.running.of(self.context.caller.user_id):
                if job.call.context is self.context:
                    job.stop()

    def _switch_to_events(self) -> asyncio.Task[None]:
        self._opening = self._opening or asyncio.create_task(self._open_events())
        return self._opening

    async def _open_events(self) -> None:
        core, context = self._core, self.context
        events = self._events = EventStream(self._request, core)
        if context.session:
            # In an outage the reply still goes out. It only cannot be resumed.
            with suppress(errors.Unavailable):
                orphan_reply = jsonrpc.refusal(self._payload, _ORPHANED, modern=False)
                self._stream = await core.streams.create(Kind.REPLY, context.caller, context.session, orphan_reply)
        await events.start()
        if self._stream and context.revision.priming_events:
            await events.write_priming(self._stream.event_id)
        else:
            await events.write_keepalive()
        if self._stream:
            self._stream.unanswered = 1
            await core.streams.attach(self._stream, events)

    async def _write(self, message: bytes, *, last: bool = False) -> None:
        if self._stream:
            await self._stream.send(message, last=last)
        elif self._events:
            await self._events.write(message, None)

    async def finish(self, reply: Reply) -> web.StreamResponse:
        if self._opening:
            await self._opening
        elif reply.body and (self._accepts.json or reply.status != 200):
            # So that `tick` opens no stream from now on.
            self._began = math.inf
            return self._with_session(WholeResponse(reply.body, reply.status))
        elif not reply.body and not (self._accepts.events and jsonrpc.requests_in(self._payload)):
            return WholeResponse(status=202)
        else:
            # For a client that reads nothing else, and for a cancelled request, which gets a stream with no reply.
            self._began = math.inf
            self._events = EventStream(self._request, self._core)
            self._with_session(self._events.response)
            await self._events.start()
        assert self._events is not None
        if reply.body:
            await self._write(reply.body, last=True)
        if self._stream:
            self._stream.unanswered = 0
            if not reply.body:
                await self._core.streams.end_unanswered(self._stream)
            self._core.streams.detach(self._stream)
        return await self._events.finish()

    def _with_session(self, response: web.StreamResponse) -> web.StreamResponse:
        payload, session = self._payload, self.context.session
        if session and type(payload) is Request and payload.method == "initialize":
            response.headers[headers.SESSION] = session.session_id
        return response
