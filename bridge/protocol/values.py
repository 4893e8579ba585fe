"""The values that pass between layers: who calls, in which session, and everything about one request."""

import hashlib
import math
from collections.abc import Mapping
from functools import partial
from typing import Protocol

import msgspec

from bridge.protocol import jsonrpc
from bridge.protocol.inputs import Answers, known_capabilities
from bridge.protocol.jsonrpc import JsonObject
from bridge.protocol.log_levels import DEFAULT_LEVEL, LEVELS, is_wanted
from bridge.protocol.offload import run_search
from bridge.protocol.redaction import Redactor
from bridge.protocol.revisions import META_CAPABILITIES, META_LOG_LEVEL, Revision, negotiate

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
UPDATED = "notifications/resources/updated"


class Needs(msgspec.Struct, frozen=True):
    """What access rules know of something that a backend offers."""

    backend: str
    name: str
    # It appeared later and is not approved yet, so no wildcard covers it.
    by_name_only: bool = False
    permissions: frozenset[str] = frozenset()
    read_only: bool = False

    def named_by(self, patterns: frozenset[str]) -> bool:
        if self.name in patterns:
            return True
        return not self.by_name_only and ("*" in patterns or f"{self.backend}/*" in patterns)


class Rights(msgspec.Struct, frozen=True, gc=False):
    """What a caller may use. Callers with equal rights see the same catalog."""

    # Names, `BACKEND/*` or `*`.
    subscriptions: frozenset[str]
    permissions: frozenset[str] = frozenset()
    # What a key gives up of its user's rights.
    narrowed_to: frozenset[str] | None = None
    read_only: bool = False

    def cover(self, needs: Needs) -> bool:
        return self.objection(needs) is None

    def objection(self, needs: Needs) -> str | None:
        """Why these rights fall short, as the start of a sentence that ends with what was asked for."""
        if not needs.named_by(self.subscriptions):
            return "You are not subscribed to"
        if needs.permissions and (missing := needs.permissions - self.permissions):
            return f"You lack the permission {' and '.join(sorted(missing))} for"
        if self.narrowed_to is not None and not needs.named_by(self.narrowed_to):
            return "This key is narrowed to other tools, and may not use"
        if self.read_only and not needs.read_only:
            return "This key is for read-only tools, and may not use"
        return None


class Token(msgspec.Struct, frozen=True):
    """An OAuth access token. Unlike a key, it is never passed to a backend."""

    text: str
    expires_at: float

    def __repr__(self) -> str:
        return "Token()"


class Caller(msgspec.Struct, frozen=True, gc=False):
    """A credential that passed, as the access tables stood at `revision`."""

    user_id: str
    user: str
    key_id: str
    key_prefix: str
    rights: Rights
    attributes: Mapping[str, str]
    revision: int
    # When this verdict runs out: with the credential, a subscription or a remembered answer, whichever is first.
    expires_at: float = math.inf
    allow_in_url: bool = False
    allow_mcp: bool = True
    # Unknown when a session id stands in for the key, unless a backend needs it forwarded.
    key: str | None = None
    token: Token | None = None
    # The credential is not in the tables: its issuer vouched for it.
    outside: bool = False

    def __repr__(self) -> str:
        return f"Caller({self.user!r}, {self.key_prefix!r})"


class Session(msgspec.Struct, frozen=True, kw_only=True):
    """The one session record of every transport, as it is stored."""

    session_id: str
    transport: str
    user_id: str
    api_key_id: str
    api_key_prefix: str
    created_at: str
    last_seen_at: str
    initialized: bool = False
    protocol_version: str | None = None
    client_info: dict[str, str] = {}
    client_capabilities: JsonObject = {}
    log_level: str = DEFAULT_LEVEL
    # The URIs that the client has subscribed to.
    resources: tuple[str, ...] = ()
    # The id alone no longer stands in for the key.
    key_required: bool = False
    sealed_key: bytes | None = None
    # The newest access token, which keeps a stream open when the one that opened it runs out. It opens nothing.
    sealed_token: bytes | None = None
    token_expires_at: float = 0
    # The session's newest open stream, and the replica that holds it.
    stream_id: str | None = None
    holder: str | None = None

    @property
    def revision(self) -> Revision:
        """The one that was agreed. Before `initialize`, the newest that has sessions."""
        return negotiate(self.protocol_version or "")

    @property
    def takes_notices(self) -> bool:
        """A WebSocket with no handshake may be of 2026-07-28, which is sent nothing that it has not asked for."""
        return self.initialized or self.transport != "websocket"

    @property
    def handle(self) -> str:
        """A name for the session that is safe to show: it opens nothing."""
        return hashlib.sha256(self.session_id.encode()).hexdigest()[:16]

    def __repr__(self) -> str:
        return f"Session({self.handle})"


class Channel(Protocol):
    """The way back to the client, for messages that come before a request's reply."""

    async def send(self, message: bytes) -> None: ...


class SilentChannel:
    async def send(self, message: bytes) -> None:
        """Its caller hears nothing before the reply."""


class Context(msgspec.Struct):
    """What a transport knows about a message beside its text."""

    caller: Caller
    session: Session | None
    revision: Revision
    transport: str
    address: str
    # The HTTP request's headers, looked up without regard to case. Never passed on as they are.
    headers: Mapping[str, str]
    channel: Channel
    # The client accepts no stream, so nothing but its reply reaches it.
    replies_only: bool = False


class Call(msgspec.Struct, eq=False):
    """One request while it is being served."""

    # Ours, and unique. Clients repeat their own ids.
    id: str
    request: jsonrpc.Request
    context: Context
    last_progress: float = -math.inf
    # The headers that name the bridge's own span, while it is tracing.
    trace: dict[str, str] | None = None
    # For what the backend says on the way.
    redactor: Redactor | None = None
    last_total: float | None = None
    # Set in the later rounds of a call whose backend has asked for input.
    answers: Answers | None = None

    @property
    def meta(self) -> JsonObject:
        meta: JsonObject = self.request.params.get("_meta", {})
        return meta

    async def notify(self, method: str, params: JsonObject) -> None:
        await self.context.channel.send(jsonrpc.notification(method, params))

    async def acknowledge(self) -> None:
        """Say that a resource is now being watched."""
        await self.notify(ACKNOWLEDGED, {})

    @property
    def capabilities(self) -> JsonObject:
        """What the caller can be asked for."""
        context = self.context
        if context.revision.modern:
            return known_capabilities(self.meta.get(META_CAPABILITIES, {}))
        return context.session.client_capabilities if context.session and not context.replies_only else {}

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        """Dropped unless the caller asked for progress and this is a rise, as MCP requires."""
        token = self.meta.get("progressToken")
        if isinstance(token, str | int) and progress > self.last_progress:
            self.last_progress, self.last_total = progress, total
            if self.redactor:
                message = await run_search(partial(self.redactor.value, message), message)
            told = {"progressToken": token, "progress": progress, "total": total, "message": message}
            await self.notify("notifications/progress", {name: it for name, it in told.items() if it is not None})

    async def nudge(self, message: str) -> None:
        """Report the smallest rise that shows, so that the backend's own next figure is still a rise."""
        last, total = self.last_progress, self.last_total
        progress = 0 if last == -math.inf else max(round(last + 1e-6, 6), math.nextafter(last, math.inf))
        await self.progress(progress, total if total and total >= progress else None, message)

    @property
    def log_level(self) -> str | None:
        """The lowest level that the caller wants to hear of, if any."""
        context = self.context
        if context.revision.modern:
            return self.meta.get(META_LOG_LEVEL)
        return context.session.log_level if context.session else DEFAULT_LEVEL

    async def log(self, level: str, data: object, logger: str | None = None) -> None:
        """Dropped if it is below the caller's level. A level that MCP does not know counts as `info`."""
        level = level if level in LEVELS else DEFAULT_LEVEL
        if is_wanted(level, self.log_level):
            if self.redactor:
                told = [data, logger]
                data, logger = await run_search(partial(self.redactor.value, told), told)
            named = {"logger": logger} if logger else {}
            await self.notify("notifications/message", {"level": level, **named, "data": data})
