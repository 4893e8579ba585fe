"""MCP over WebSocket: one message a frame, in either era. The socket is the session, and its calls end with it."""

import asyncio
import sys
from collections.abc import Awaitable
from contextlib import suppress

from aiohttp import WSCloseCode, WSMsgType, hdrs, web

from bridge.core.admission import Credentials
from bridge.core.assembly import Core
from bridge.core.dispatcher import revision_of
from bridge.core.stream import Kind, Stream
from bridge.protocol import errors, jsonrpc, revisions
from bridge.protocol.errors import BridgeError
from bridge.protocol.jsonrpc import Payload, Request
from bridge.protocol.values import Context
from bridge.transports.intake import Intake
from bridge.transports.server import Server
from bridge.transports.slow_readers import SlowReaderGuard

MAX_OPEN_MESSAGES = 1000


def wants_websocket(request: web.BaseRequest) -> bool:
    # Not by `Connection` or `Upgrade`, which some proxy configurations put on every request.
    return hdrs.SEC_WEBSOCKET_KEY in request.headers


class WebSockets:
    def __init__(self, core: Core, intake: Intake, server: Server) -> None:
        self._core = core
        self._intake = intake
        self._occupants = server.occupants

    async def get(self, request: web.BaseRequest) -> web.StreamResponse:
        core, credentials = self._core, self._intake.credentials(request, opens_stream=True)
        caller = await core.admission.identify(credentials)
        socket = web.WebSocketResponse(
            protocols=["mcp"],
            compress=False,
            decode_text=False,
            max_msg_size=core.settings.limits.message_bytes + 1,
            # A write never waits for the client. SlowReaderGuard bounds what is buffered.
            writer_limit=sys.maxsize,
        )
        if not socket.can_prepare(request):
            raise errors.InvalidRequest(
                "The WebSocket handshake is incomplete. A proxy must pass on the Upgrade and Connection headers."
            )
        if not core.streams.accepting:
            raise errors.NotAccepted("This replica is stopping. Connect again.")
        session = await core.admission.open_session(caller, "websocket")
        try:
            stream, _ = await core.stream_opener.open_new(Kind.LEGACY, caller, session)
            connection = self._occupants[request.protocol] = _Connection(core, request, socket, credentials, stream)
            await connection.serve()
        finally:
            self._occupants.pop(request.protocol, None)
            with suppress(errors.Unavailable):
                await core.sessions.end(session.session_id, session.user_id)
        return socket


class _Connection:
    def __init__(
        self,
        core: Core,
        request: web.BaseRequest,
        socket: web.WebSocketResponse[bool],
        credentials: Credentials,
        stream: Stream,
    ) -> None:
        self._core = core
        self._request = request
        self._socket = socket
        self._credentials = credentials
        self._stream = stream
        self._reader_guard = SlowReaderGuard(request, core.settings.limits)
        self._ending = asyncio.Event()

    async def serve(self) -> None:
        core, stream = self._core, self._stream
        with suppress(ConnectionError):
            await self._socket.prepare(self._request)
        if not self._socket.prepared:
            return
        await core.streams.attach(stream, self)
        reading = asyncio.create_task(self._read())
        try:
            if core.streams.accepting:
                await self._ending.wait()
        finally:
            reading.cancel()
            core.streams.detach(stream, resumable=False)
            for job in core.running.of(stream.session.session_id):
                job.stop()
            await asyncio.wait([reading])
        if core.streams.accepting:
            await self._socket.close(code=WSCloseCode.POLICY_VIOLATION, message=b"The key or the session has ended.")
        else:
            await self._socket.close(code=WSCloseCode.SERVICE_RESTART, message=b"This replica is stopping.")

    async def _read(self) -> None:
        try:
            with suppress(ConnectionError):
                async for frame in self._socket:
                    if frame.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                        await self._take(frame.data)
        finally:
            self.close()

    async def _take(self, body: bytes) -> None:
        stream, payload = self._stream, None
        try:
            payload = jsonrpc.parse(body)
            # Cancellations and responses always pass.
            if jsonrpc.requests_in(payload):
                if not self._core.streams.accepting:
                    raise errors.Unavailable("This replica is stopping, so this was not run. Connect again.")
                if stream.unanswered >= MAX_OPEN_MESSAGES:
                    raise errors.Unavailable(f"{MAX_OPEN_MESSAGES} requests are open, so this one was not run.")
        except BridgeError as error:
            await self._refuse(payload, error)
            return
        stream.unanswered += 1
        # Reading waits for a handshake, which sets the revision of what follows it, and for a flood to ebb.
        if stream.unanswered > MAX_OPEN_MESSAGES or (type(payload) is Request and payload.method == "initialize"):
            await self._answer(payload)
        else:
            self._core.tasks.spawn(self._answer(payload))

    async def _answer(self, payload: Payload) -> None:
        core, stream = self._core, self._stream
        try:
            caller, session = await core.admission.enter(self._credentials, stream.session.session_id)
            revision = revision_of(payload, session, None, revisions.OLDEST)
            if self._ending.is_set():
                return
            context = Context(caller, session, revision, "websocket", self._credentials.address, {}, stream)
            if body := (await core.dispatcher.handle(payload, context)).body:
                await self.write(body)
                if revision.modern and type(payload) is Request and payload.method == "subscriptions/listen":
                    await self.write(jsonrpc.notification("notifications/cancelled", {"requestId": payload.id}))
        except BridgeError as error:
            if jsonrpc.requests_in(payload):
                await self._refuse(payload, error)
        finally:
            stream.unanswered -= 1

    def _refuse(self, payload: Payload | None, error: BridgeError) -> Awaitable[None]:
        return self.write(jsonrpc.refusal(payload, error, modern=revisions.is_modern_request(payload)))

    def write(self, message: bytes, event_id: str | None = None) -> Awaitable[None]:
        # A socket is never resumed.
        self._stream.clear_replay()
        return self._send(message, WSMsgType.TEXT)

    async def _send(self, data: bytes, kind: WSMsgType) -> None:
        if not self._ending.is_set() and self._reader_guard.admits(len(data)):
            with suppress(ConnectionError):
                await self._socket.send_frame(data, kind)

    def tick(self, now: float) -> Awaitable[None] | None:
        self._reader_guard.drop_if_stalled(now)
        due = self._stream.sink and now - self._reader_guard.wrote_at >= self._core.settings.sessions.keepalive
        return self._send(b"", WSMsgType.PING) if due else None

    def close(self) -> None:
        self._ending.set()

    client_left = close
