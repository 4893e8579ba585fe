"""The streams that a GET opens, and the POSTs of the legacy HTTP+SSE transport."""

import asyncio
import time
from collections.abc import Awaitable

from aiohttp import hdrs, web

from bridge.core.assembly import Core
from bridge.core.stream import Kind, Stream
from bridge.core.stream_opener import Opened
from bridge.protocol import errors, headers, jsonrpc, revisions
from bridge.protocol.errors import BridgeError
from bridge.protocol.offload import keep_step
from bridge.transports.events import EventStream
from bridge.transports.intake import EVENT_STREAM, Intake, accepts
from bridge.transports.self_reference import refuse_own_request
from bridge.transports.server import Server
from bridge.transports.whole_response import WholeResponse

# How soon a client is asked to reconnect, in milliseconds.
_AFTER_OUTAGE = 1000
_AFTER_DRAIN = 100
# A client counts a token's life from its arrival, so it trusts it up to a second too long. If it reconnects in that
# time, the Python SDK takes the 401 as a reason to open a browser, where a moment later it would refresh. In seconds.
_CLIENTS_LAG = 1.5
# From a proxy that gives a GET to another replica after a 503. That also serves clients that never reconnect.
_PROXY_RETRIES = "X-Proxy-Retries"


class Sse:
    def __init__(self, core: Core, intake: Intake, server: Server) -> None:
        self._core = core
        self._intake = intake
        self._server = server
        settings = core.settings
        base = settings.public_url if settings.sessions.absolute_endpoint else None
        self._endpoint = f"{base or settings.path_prefix}/mcp/messages?session_id="

    async def get(self, request: web.BaseRequest) -> web.StreamResponse:
        """With `Mcp-Session-Id`, that session's stream. Without it, a legacy stream and a new session."""
        if (version := request.headers.get(headers.VERSION)) is not None:
            revisions.require_served(version)
        if revisions.names_modern(version):
            raise errors.WrongHttpMethod(f"MCP {version} has no GET stream. Use subscriptions/listen.")
        if not accepts(request.headers.get(hdrs.ACCEPT, "")).events:
            raise errors.NotAcceptable(f"A GET opens a stream, so Accept must allow {EVENT_STREAM}.")
        core, events = self._core, EventStream(request, self._core)
        try:
            stream, resumed = await self._open(request)
        except errors.Unavailable as error:
            if not core.streams.accepting and _PROXY_RETRIES in request.headers:
                raise errors.NotAccepted(error.message) from error
            # An EventSource gives up for good on any status but 200.
            await events.start()
            await events.write_retry(_AFTER_OUTAGE if core.streams.accepting else _AFTER_DRAIN)
            return await events.finish()
        self._server.occupants[request.protocol] = events
        try:
            await events.start()
            await self._greet(stream, events)
            try:
                await core.streams.attach(stream, events, resumed=resumed)
                if core.streams.accepting:
                    await events.closed()
            except errors.Unavailable:
                await events.write_retry(_AFTER_OUTAGE)
            finally:
                core.streams.detach(stream)
                core.legacy_use.note(stream)
            if not core.streams.accepting:
                await events.write_retry(_AFTER_DRAIN)
            elif stream.kind is Kind.NOTIFICATIONS and (token := stream.caller.token):
                await _wait_out(token.expires_at)
            return await events.finish()
        finally:
            del self._server.occupants[request.protocol]

    async def _open(self, request: web.BaseRequest) -> Opened:
        core, credentials = self._core, self._intake.credentials(request, opens_stream=True)
        last_event_id = request.headers.get(hdrs.LAST_EVENT_ID, "")
        if session_id := request.headers.get(headers.SESSION):
            return await core.stream_opener.open_in_session(credentials, session_id, last_event_id)
        if not core.settings.legacy_sse:
            raise errors.WrongHttpMethod("Legacy SSE is switched off (`legacy_sse`). Use Streamable HTTP at /mcp.")
        await refuse_own_request(request, core.mail)
        return await core.stream_opener.open_legacy(credentials, last_event_id)

    def _greet(self, stream: Stream, events: EventStream) -> Awaitable[None]:
        # The id says how far the client has got, which for a resumed stream is short of what it missed.
        position = f"{stream.id}.{stream.sequence - len(stream.replay)}"
        if stream.kind is Kind.LEGACY:
            return events.write_endpoint(self._endpoint + stream.session.session_id, position)
        return events.write_priming(position) if stream.session.revision.priming_events else events.write_keepalive()

    async def post_message(self, request: web.BaseRequest) -> web.StreamResponse:
        core, intake, query = self._core, self._intake, request.query
        credentials = intake.credentials(request)
        session_id = query.get("session_id") or query.get("sessionId")
        if not session_id:
            raise errors.InvalidRequest("session_id is missing. POST to the URL in the stream's `endpoint` event.")
        payload = None
        try:
            try:
                caller, session = await core.admission.enter(credentials, session_id)
            except BridgeError as error:
                payload = await intake.unread_payload(request, error)
                raise
            body = await intake.body(request)
            payload = jsonrpc.parse(body)
            await keep_step()
            await core.relay.accept(body, payload, caller, session, credentials.address, request.headers)
        except errors.Unavailable as error:
            if payload is None or not await core.relay.report_outage(credentials, session_id, payload, error):
                return intake.refusal(request, errors.NotAccepted(error.message), payload)
        except BridgeError as error:
            return intake.refusal(request, error, payload)
        return WholeResponse(status=202)


async def _wait_out(expires_at: float) -> None:
    """Keep a connection that carries nothing more, until its client too knows that its token has expired."""
    if 0 <= (overdue := time.time() - expires_at) < _CLIENTS_LAG:
        await asyncio.sleep(_CLIENTS_LAG - overdue)
