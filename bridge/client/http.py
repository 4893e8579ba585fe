"""The one place that makes HTTP requests. It caps what it reads, and no library error escapes it."""

import base64
import os
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import pyqwest
import sniffio

from bridge import __version__
from bridge.protocol.errors import BackendFailure, BackendUnreachable
from bridge.protocol.offload import let_others_run
lazy from bridge.config.credentials import TlsSettings

# Public APIs and their firewalls refuse a request that has none.
USER_AGENT = {"user-agent": f"mcp-bridge/{__version__}"}

_PIECE = 16 * 1024
_TURN_SECONDS = 0.01
_BROKEN = (OSError, RuntimeError, pyqwest.ReadError, pyqwest.WriteError, pyqwest.RemoteProtocolError)
_CUT_OFF = "The connection to the backend broke before its reply was complete. The outcome of the call is unknown."


def start_threads() -> None:
    """Start the library's threads so that they wait for the event loop's turn to end. Call it before any client.

    On a core that both share, each request would otherwise interrupt the loop, which costs an eighth of a call.
    """
    # A thread inherits its creator's policy. Only Linux has this one, and a sandbox may forbid it.
    with suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            try:
                pyqwest.HTTPTransport()
            finally:
                os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    # The library asks at each request which loop is running.
    sniffio.thread_local.name = "asyncio"


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class HttpReply:
    """A reply whose headers have arrived. Read it to the end, or close it."""

    __slots__ = ("_response", "headers", "limit", "status")

    def __init__(self, response: pyqwest.Response, limit: int) -> None:
        self._response = response
        self.limit = limit
        self.status = response.status
        self.headers = response.headers

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")

    async def read(self) -> bytes:
        # Absent when the body is compressed, so the limit counts what it unpacks to. A proxy may repeat it.
        declared = int(self.headers.get("content-length", "-1").partition(",")[0])
        parts, size = [], 0
        content = self._response.content
        try:
            # Each wait costs a hop between threads, so none is spent on hearing that a complete body has ended.
            while size != declared and (part := await anext(content, None)) is not None:
                parts.append(part)
                size += len(part)
                if size > self.limit or declared > self.limit:
                    raise BackendFailure(f"The backend's reply is over the limit of {self.limit} bytes.")
        except BaseException as error:
            self.close()
            if isinstance(error, _BROKEN):
                raise BackendFailure(_CUT_OFF) from error
            raise
        return b"".join(parts)

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yield the body as it arrives. Whoever frames it applies the limit to each message.

        A fast backend never makes its reader wait, and lines are slow to read, so the reader is made to take turns.
        """
        busy = 0.0
        try:
            async for part in self._response.content:
                for start in range(0, len(part), _PIECE):
                    if busy > _TURN_SECONDS:
                        await let_others_run()
                        busy = 0
                    began = time.monotonic()
                    yield bytes(part[start : start + _PIECE])
                    busy += time.monotonic() - began
        except _BROKEN as error:
            raise BackendFailure(_CUT_OFF) from error
        finally:
            self.close()

    def close(self) -> None:
        self._response.aclose()


class HttpClient:
    """A connection pool. It follows no redirect and keeps no cookie, so no call leaves anything for the next."""

    def __init__(self, *, limit: int, keepalive: float = 4, tls: TlsSettings | None = None) -> None:
        self.limit = limit
        ca, cert, key = (pem and pem.content for pem in (tls.ca, tls.cert, tls.key)) if tls else (None, None, None)
        self._transport = pyqwest.HTTPTransport(
            enable_otel=False,
            follow_redirects=False,
            tls_include_system_certs=True,
            tls_ca_cert=ca,
            tls_cert=cert,
            tls_key=key or cert,
            use_system_dns=True,
            connect_timeout=10,
            pool_idle_timeout=keepalive,
            pool_max_idle_per_host=256,
        )

    @property
    def secrets(self) -> list[str]:
        """Credentials that this client adds by itself."""
        return []

    @property
    def ready(self) -> bool:
        """Whether a request would leave at once, with no wait for a credential."""
        return True

    async def get_ready(self) -> None:
        """Raises BackendUnreachable."""

    async def send(self, method: str, url: str, headers: Mapping[Any, str], body: bytes | None = None) -> HttpReply:
        """Cancelling closes the connection, which tells the server to stop. The caller sets the deadline."""
        if "@" in url and (parts := urlsplit(url)).username is not None:
            # The library would drop them without a word.
            headers = {"authorization": basic(unquote(parts.username), unquote(parts.password or "")), **headers}
        try:
            response = await self._transport.execute(pyqwest.Request(method, url, pyqwest.Headers(headers), body))
        except ConnectionError as error:
            raise BackendUnreachable("The backend could not be reached. The call was not sent.") from error
        except _BROKEN as error:
            raise BackendFailure(_CUT_OFF) from error
        return HttpReply(response, self.limit)

    async def close(self) -> None:
        await self._transport.aclose()
