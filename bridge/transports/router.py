"""The first thing that every HTTP request meets: the guard, then its route."""

from collections.abc import Awaitable, Callable

from aiohttp import hdrs, web

from bridge.core.assembly import Core
from bridge.protocol import errors
from bridge.protocol.errors import BridgeError
from bridge.telemetry.scoreboard import WorkerSlot
from bridge.transports.challenge import metadata_paths
from bridge.transports.guard import Guard, cors_headers, preflight
from bridge.transports.info import Info
from bridge.transports.intake import Intake
from bridge.transports.metrics import Metrics
from bridge.transports.plain import Plain
from bridge.transports.server import Server
from bridge.transports.sse import Sse
from bridge.transports.streamable import Streamable
from bridge.transports.websocket import WebSockets, wants_websocket

type Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
# It gives None for a path that is not its own.
type Fallback = Callable[[web.BaseRequest], Awaitable[web.StreamResponse | None]]

# Probes and scrapers name a replica by its address.
_ANY_HOST = ("/healthz", "/readyz", "/metrics")
_NO_ROUTE = "Nothing is served here. MCP is at /mcp and /mcp/sse"
_KEYS_ONLY = ", and needs an API key in an X-API-Key header; there is no OAuth sign-in."
# An access token that lists many groups outgrows aiohttp's 8 KiB.
_MAX_HEADER = 32 * 1024


class Router:
    def __init__(self, core: Core, worker_slot: WorkerSlot | None = None) -> None:
        self._core = core
        self.fallback: Fallback | None = None
        self.guard = guard = Guard(core.settings)
        core.reloader.on_reload.append(guard.configure)
        self.intake = intake = Intake(core.settings, guard)
        options = {"max_field_size": _MAX_HEADER} if core.settings.auth.oauth else {}
        self.server = Server(self._handle, core.settings.limits.stall_seconds, **options)
        sse, streamable = Sse(core, intake, self.server), Streamable(core, intake, self.server)
        info = Info(core, intake, guard)
        sockets, plain = WebSockets(core, intake, self.server), Plain(core, intake)

        def get(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
            return sockets.get(request) if wants_websocket(request) else sse.get(request)

        # Users give either URL to either kind of client.
        mcp: dict[str, Handler] = {"POST": streamable.post, "GET": get, "DELETE": streamable.delete}
        routes: dict[str, dict[str, Handler]] = {
            "/mcp": mcp,
            "/mcp/sse": mcp,
            "/mcp/messages": {"POST": sse.post_message},
            "/mcp/info": {"GET": info.describe},
            "/tools": {"GET": plain.list},
            "/tools/run": {"POST": plain.run},
            "/metrics": {"GET": Metrics(core, self.server, worker_slot).get},
            **{path: {"GET": info.protected_resource} for path in metadata_paths(core.settings)},
            "/healthz": {"GET": info.live, "HEAD": info.live},
            "/readyz": {"GET": info.ready, "HEAD": info.ready},
        }
        # A proxy may or may not strip the public prefix, and a redirect would make clients drop their credentials.
        self._routes = {
            prefix + path + slash: (handlers, path not in _ANY_HOST)
            for path, handlers in routes.items()
            for prefix in ("", core.settings.path_prefix)
            for slash in ("", "/")
        }

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        handlers, guarded = self._routes.get(request.raw_path.partition("?")[0], (None, True))
        try:
            if guarded:
                self.guard.check(request)
        except errors.Forbidden as error:
            return self.intake.refusal(request, error)
        try:
            handler = handlers.get(request.method) if handlers else None
            response = await (handler(request) if handler else self._unrouted(request, handlers))
        except BridgeError as error:
            response = self.intake.refusal(request, error)
        if response.status == 405 and handlers:
            response.headers[hdrs.ALLOW] = ", ".join(method for method in handlers if method != request.method)
        if guarded and hdrs.ORIGIN in request.headers and not response.prepared:
            response.headers.update(cors_headers(request))
        if not (self._core.streams.accepting or response.prepared):
            response.force_close()
        return response

    async def _unrouted(self, request: web.BaseRequest, handlers: dict[str, Handler] | None) -> web.StreamResponse:
        if handlers is None:
            if self.fallback and (response := await self.fallback(request)) is not None:
                return response
            raise errors.NoSuchRoute(_NO_ROUTE + ("." if self._core.settings.auth.oauth else _KEYS_ONLY))
        if request.method != hdrs.METH_OPTIONS:
            raise errors.WrongHttpMethod(f"This route takes {', '.join(handlers)}.")
        return preflight(request)
