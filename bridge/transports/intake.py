"""Read what an HTTP request presents: its credential, its body and what it accepts."""

import asyncio
from functools import lru_cache
from typing import NamedTuple

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from multidict import istr

from bridge.config import Settings
from bridge.core.admission import Credentials
from bridge.protocol import errors, headers, jsonrpc, revisions
from bridge.protocol.errors import BridgeError
from bridge.protocol.jsonrpc import Payload
from bridge.protocol.offload import LARGE, let_others_run
from bridge.transports.challenge import challenge
from bridge.transports.guard import Guard
from bridge.transports.whole_response import JSON, WholeResponse

EVENT_STREAM = "text/event-stream"

_API_KEY = istr("X-API-Key")
# How much is read of a refused request, for the sake of its id.
_REFUSED_BODY_BYTES = 64 * 1024


class Accepts(NamedTuple):
    json: bool
    events: bool


@lru_cache(maxsize=64)
def accepts(header: str) -> Accepts:
    weights: dict[str, bool] = {}
    for item in (header or "*/*").lower().replace(" ", "").split(","):
        name, *parameters = item.split(";")
        weights[name] = not any(each.startswith("q=") and not each[2:].strip("0.") for each in parameters)

    def allows(*names: str) -> bool:
        return next((weights[name] for name in names if name in weights), False)

    return Accepts(allows(JSON, "application/*", "*/*"), allows(EVENT_STREAM, "text/*", "*/*"))


class Intake:
    def __init__(self, settings: Settings, guard: Guard) -> None:
        self._limit = settings.limits.message_bytes
        self._patience = settings.limits.stall_seconds
        self._settings = settings
        self._guard = guard

    def credentials(self, request: web.BaseRequest, *, opens_stream: bool = False) -> Credentials:
        key = request.headers.get(_API_KEY)
        if not key and (key := headers.bearer_token(request.headers.get(hdrs.AUTHORIZATION, ""))):
            return Credentials(request.method, self._guard.address(request), key, bearer=True)
        if not key and opens_stream and (key := request.query.get("api_key")):
            return Credentials(request.method, self._guard.address(request), key, in_url=True)
        return Credentials(request.method, self._guard.address(request), key)

    async def body(self, request: web.BaseRequest, limit: int = 0) -> bytes:
        media_type = request.headers.get(hdrs.CONTENT_TYPE, JSON)
        if media_type != JSON and media_type.partition(";")[0].strip().lower() != JSON:
            raise errors.WrongMediaType(f"Content-Type must be {JSON}.")
        limit = limit or self._limit
        content = request.content
        try:
            # A small body has come with its headers, and needs no timer.
            body = content.read_nowait() if content.is_eof() else await self._await_body(request, limit)
        except TimeoutError:
            raise errors.SlowSender(f"The body did not arrive within {self._patience:g} s.") from None
        except (HttpProcessingError, web.RequestPayloadError, ConnectionError) as error:
            raise errors.ParseError("The body was cut short, or does not match its encoding.") from error
        if len(body) > limit:
            raise self._too_large(limit)
        return body

    async def _await_body(self, request: web.BaseRequest, limit: int) -> bytes:
        content, declared = request.content, request.content_length or 0
        if declared > limit:
            raise self._too_large(limit)
        if hdrs.EXPECT in request.headers and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        parts, size = [], 0
        async with asyncio.timeout(self._patience):
            # `readany` costs one more copy, but joins the chunks of a chunked body, which may be tiny.
            while size <= limit and (part := (await content.readchunk())[0] if declared else await content.readany()):
                parts.append(part)
                size += len(part)
        body = b"".join(parts)
        if size > LARGE:
            parts.clear()
            await let_others_run()
        return body

    def _too_large(self, limit: int) -> BridgeError:
        return errors.TooLarge(f"The body is over the limit of {limit} bytes.")

    async def unread_payload(self, request: web.BaseRequest, error: BridgeError) -> Payload | None:
        """Read a refused request's body so that its id can be echoed. A stranger's is read only if it is small."""
        try:
            limit = 0 if isinstance(error, errors.Unavailable) else _REFUSED_BODY_BYTES
            return jsonrpc.parse(await self.body(request, limit))
        except BridgeError:
            return None

    def challenge(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        """Say on a 401 or 403 how to sign in."""
        error = "insufficient_scope" if response.status == 403 else "invalid_token"
        sent_token = self.credentials(request).bearer
        response.headers[hdrs.WWW_AUTHENTICATE] = challenge(self._settings, error if sent_token else None)

    def refusal(
        self, request: web.BaseRequest, error: BridgeError, payload: Payload | None = None, *, body: bytes = b""
    ) -> WholeResponse:
        """`body` takes the place of the JSON-RPC error."""
        modern = revisions.names_modern(request.headers.get(headers.VERSION)) or revisions.is_modern_request(payload)
        body = body or jsonrpc.refusal(payload, error, modern=modern)
        # An error with the status 200 needs a request to answer.
        status = 503 if error.status == 200 and not (payload and jsonrpc.requests_in(payload)) else error.status
        response = WholeResponse(body, status)
        if isinstance(error, errors.Unauthenticated):
            self.challenge(request, response)
        elif status == 503:
            response.headers[hdrs.RETRY_AFTER] = "1"
        if request.content.exception():
            # aiohttp drops the connection after a body that it could not read, so the client must not reuse it.
            response.force_close()
        return response
