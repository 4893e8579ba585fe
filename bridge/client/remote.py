"""An MCP server as an HTTP endpoint: how a request reaches it, and how its refusal is read."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin, urlsplit

from bridge.client.errors import HttpRefusal, RemoteError
from bridge.client.http import USER_AGENT, HttpClient, HttpReply
from bridge.protocol import errors, jsonrpc
from bridge.protocol.errors import BridgeError
from bridge.protocol.inputs import MissingCapability
from bridge.protocol.jsonrpc import JsonObject, Notification, Request

type Headers = Mapping[str, str]
type OnNotification = Callable[[Notification], Awaitable[None]]
# Returns the result, or raises the BridgeError to answer with.
type OnRequest = Callable[[Request], Awaitable[JsonObject]]

POST_HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}


@dataclass(eq=False, slots=True)
class Remote:
    """What all the sessions of one client share."""

    http: HttpClient
    url: str
    headers: Headers | Callable[[], Awaitable[Headers]]
    on_notification: OnNotification | None
    on_request: OnRequest | None
    tasks: set[asyncio.Task[None]] = field(default_factory=set)

    async def send(self, method: str, extra: Headers, body: bytes | None = None, url: str = "") -> HttpReply:
        own = await self.headers() if callable(self.headers) else self.headers
        merged = {name.lower(): value for each in (USER_AGENT, own, extra) for name, value in each.items()}
        reply = await self.http.send(method, url or self.url, merged, body)
        # Some servers redirect /mcp to /mcp/. Credentials never follow to another origin.
        if reply.status in (307, 308) and (moved := self.resolve(reply.headers.get("location", ""))):
            reply.close()
            return await self.http.send(method, moved, merged, body)
        return reply

    def resolve(self, reference: str) -> str | None:
        """None unless `reference` leads to the server's own origin."""
        with suppress(ValueError):
            target = urljoin(self.url, reference.strip())
            if _origin(target) == _origin(self.url):
                return target
        return None

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


async def refusal(reply: HttpReply) -> tuple[RemoteError | HttpRefusal, bool]:
    """Read a reply that is no success. Also says whether its words are those of an unknown session."""
    body = b""
    with suppress(BridgeError):
        body = await reply.read()
    words = body[:500].lower()
    of_session = b"session" in words or b"not initialized" in words
    with suppress(BridgeError):
        if isinstance(value := jsonrpc.decode(body), dict) and isinstance(error := value.get("error"), dict):
            of_request = error.get("code") in (errors.InvalidParams.code, MissingCapability.code)
            return RemoteError(error, reply.status), of_session and not of_request
    return HttpRefusal(reply.status), of_session
