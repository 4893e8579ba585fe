"""What the catalog and the call path need from a backend of any kind."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, ClassVar
from urllib.parse import parse_qsl, quote, urlsplit

import msgspec

from bridge.backends.arguments import ArgumentCheck
from bridge.backends.breaker import Breaker
from bridge.backends.peers import Peers
from bridge.backends.presets import Presets, accept
from bridge.backends.reasons import Secret
from bridge.backends.replies import format_of
from bridge.backends.results import ResultRules
from bridge.backends.slots import Slots
from bridge.client.http import USER_AGENT, HttpClient
from bridge.client.tokens import TokenClient
from bridge.config.backends import BackendBase, ToolSettings
from bridge.protocol.errors import BackendFailure, BackendUnreachable, BadArguments, ToolFailure
from bridge.protocol.headers import ParamHeaders
from bridge.protocol.jsonrpc import JsonObject, encode
from bridge.protocol.offload import run_in_helper
from bridge.protocol.revisions import Revision
from bridge.protocol.shaping import shape_tool
from bridge.protocol.trace_context import trace_headers
from bridge.protocol.values import Call, Caller, Needs

_NO_SETTINGS = ToolSettings()
CHECK_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Offer:
    """A tool as its backend knows it, before the catalog has named and checked it."""

    name: str
    # What the backend itself says of the tool, in MCP's newest form. The operator's settings are laid over it.
    definition: JsonObject
    settings: ToolSettings
    # Whatever the backend needs in order to call it.
    target: Any = None
    # Why it cannot be served. The operator is told, and the other tools load.
    fault: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Tool:
    """A tool as clients know it."""

    name: str
    backend: Backend
    needs: Needs
    offer: Offer
    definition: JsonObject
    arguments: ArgumentCheck
    param_headers: ParamHeaders
    timeout: float
    idempotent: bool
    presets: Presets | None
    results: ResultRules | None
    # Of the definition. Equal on every replica.
    checksum: int
    _listings: dict[Revision, msgspec.Raw] = field(default_factory=dict)

    def listing(self, revision: Revision) -> msgspec.Raw:
        """The tool's entry in `tools/list`, encoded once for each revision."""
        if (entry := self._listings.get(revision)) is None:
            entry = self._listings[revision] = msgspec.Raw(encode(shape_tool(self.definition, revision)))
        return entry

    async def accept_in_helper(self, arguments: JsonObject, caller: Caller) -> JsonObject:
        """Check, in a helper process, arguments whose check has raised NeedsHelper."""
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                return await run_in_helper(partial(accept, self.arguments, self.presets, arguments, caller))
        except TimeoutError:
            raise BadArguments(f"The arguments could not be checked in {CHECK_SECONDS} s, so nothing ran.") from None


class Backend(ABC):
    """Its tools are those of `offers`, and those of its own list if it has a `list_url`.

    The catalog reads that list at the start, every `refresh` seconds and whenever `changed` is called. It keeps the
    last good one in the database, applies `include` and `exclude`, and holds back what is not approved.
    """

    # Whether a learned definition is pinned: withheld, once it changes, until an operator approves it.
    pins: ClassVar[bool] = False
    # Set before `start`, unless a command and not a replica has made it.
    peers: Peers | None = None

    def __init__(self, name: str, settings: BackendBase, message_limit: int) -> None:
        self.name = name
        self.settings = settings
        self.slots = Slots("The backend is overloaded, so the call was not sent. Try again.", total=settings.max_calls)
        self.breaker = Breaker(name, settings.breaker_failures, settings.breaker_seconds)
        # Every request made through it has the backend's `tls` and `oauth`.
        client = partial(TokenClient, settings.oauth) if settings.oauth else HttpClient
        self.http: HttpClient = client(limit=message_limit, keepalive=settings.keepalive, tls=settings.tls)
        self._headers = {name.lower(): value for name, value in settings.headers.items()}

    def offers(self) -> Iterable[Offer]:
        """The tools that the operator's own files define. Runs in a thread, at every rebuild of the catalog."""
        return ()

    @property
    def serves(self) -> frozenset[str]:
        """Which it has of `prompts`, `resources`, `subscribe` and `completions`."""
        return frozenset()

    @property
    def is_awaiting_input(self) -> bool:
        """Whether it holds a call that has asked for input and not yet ended. Closing it would lose that call."""
        return False

    @property
    def list_url(self) -> str | None:
        """Where the backend lists its tools."""
        return None

    async def fetch_list(self) -> bytes:
        """The whole list, in any form that `offers_in` reads, or else BridgeError. The catalog sets the deadline."""
        assert self.list_url
        # The backend's credentials go to its own origin alone.
        if urlsplit(self.list_url)[:2] == urlsplit(self.settings.url)[:2]:
            return await _get(self.http, self.list_url, self._headers)
        http = HttpClient(limit=self.http.limit, tls=self.settings.tls)
        try:
            return await _get(http, self.list_url, {})
        finally:
            await http.close()

    def offers_in(self, document: bytes) -> Iterable[Offer]:
        """The tools of a list that was fetched, perhaps before a restart, or else ValueError. Runs in a thread."""
        raise NotImplementedError

    def offer(self, name: str, definition: JsonObject, target: Any = None, *, fault: str | None = None) -> Offer:
        """An offer with the operator's settings for that name."""
        return Offer(name, definition, self.settings.tools.get(name, _NO_SETTINGS), target, fault)

    @abstractmethod
    def call(self, tool: Tool, arguments: JsonObject, call: Call) -> Awaitable[JsonObject]:
        """Return an MCP result in the newest form, or raise ToolFailure. The call path sets the deadline."""

    async def watch(self, tool: Tool, uri: str, call: Call) -> None:
        """Acknowledge on `call`, then tell it of each update of a resource. If this ends, it is called again."""
        raise NotImplementedError

    async def start(self, changed: Callable[[], None]) -> None:  # noqa: B027
        """Begin any background work, which calls `changed` when the backend's list may have changed."""

    async def close(self) -> None:
        await self.http.close()

    async def probe(self) -> str | None:
        """Raise BridgeError unless the backend answers, and say what looks wrong in its answer. No tool runs."""
        try:
            async with asyncio.timeout(10):
                (reply := await self.http.send("OPTIONS", self.settings.url, self._headers)).close()
        except TimeoutError as error:
            raise BackendUnreachable("The backend did not answer within 10 s.") from error
        # No more than a doubt: some servers refuse every OPTIONS in these ways.
        suspect = self.suspect(reply.status)
        return suspect and f"It answers OPTIONS with HTTP {reply.status}. If calls fail too, check {suspect}."

    def suspect(self, status: int) -> str | None:
        """The setting that is probably wrong, if a probe gets this status."""
        return "its credentials" if status in (401, 403) and not self.settings.forward_key else None

    def headers_for(self, call: Call) -> dict[str, str]:
        """Build a request's headers from nothing: no header of the client's is passed on."""
        caller = call.context.caller
        headers = {**self._headers, "x-bridge-user": _header_text(caller.user), "x-request-id": call.id}
        if trace := trace_headers(call):
            headers |= trace
        if self.settings.forward_key:
            if caller.key is None:
                raise ToolFailure("This tool needs your own API key, and this request carried none.")
            headers["x-api-key"] = caller.key
        return headers

    def secrets(self, call: Call, *more: str) -> list[Secret]:
        """What a backend's error text may repeat, and a caller must not read."""
        url = urlsplit(self.settings.url)
        address = url.netloc.rpartition("@")[2]
        values = [*(value.rpartition(" ")[2] for value in self._headers.values()), *self.http.secrets, *more]
        values += [value for _, value in parse_qsl(url.query)]
        found = (self.settings.url, address, url.hostname, url.password, url.query, call.context.caller.key, *values)
        # A very short value is no secret, and would blank out ordinary words.
        texts: list[Secret] = [text for text in found if text and len(text) >= 6]
        return [*texts, call.redactor] if call.redactor else texts


async def _get(http: HttpClient, url: str, headers: dict[str, str]) -> bytes:
    reply = await http.send("GET", url, USER_AGENT | headers)
    if reply.status != 200:
        reply.close()
        raise BackendFailure(f"The backend answered HTTP {reply.status}.", data=reply.status)
    body, charset = await reply.read(), format_of(reply.content_type).charset
    try:
        return body if charset == "utf-8" else body.decode(charset).encode()
    except (LookupError, UnicodeError) as error:
        raise BackendFailure(f"The list is not text in the charset {charset[:40]!r}.") from error


@lru_cache(maxsize=4096)
def _header_text(text: str) -> str:
    return quote(text, safe="@+:|")
