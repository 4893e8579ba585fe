"""What the bridge tells people and load balancers about itself."""

from aiohttp import web

from bridge.core.assembly import Core
from bridge.protocol import revisions
from bridge.protocol.errors import Unavailable
from bridge.protocol.jsonrpc import JsonObject, encode
from bridge.transports import challenge
from bridge.transports.guard import Guard
from bridge.transports.intake import Intake
from bridge.transports.whole_response import WholeResponse


def client_snippet(name: str, endpoint: str, key: str) -> JsonObject:
    return {"mcpServers": {name: {"type": "http", "url": endpoint, "headers": {"X-API-Key": key}}}}


class Info:
    def __init__(self, core: Core, intake: Intake, guard: Guard) -> None:
        self._core = core
        self._intake = intake
        self._guard = guard

    async def describe(self, request: web.BaseRequest) -> web.StreamResponse:
        core, base = self._core, self._guard.base_url(request)
        info: JsonObject = {
            **core.identity.server,
            "endpoint": f"{base}/mcp",
            "auth": {"type": "api_key", "header": "X-API-Key"},
            "transports": {
                "streamable-http": f"{base}/mcp",
                "sse": f"{base}/mcp/sse",
                "websocket": f"ws{base.removeprefix('http')}/mcp",
            },
            "protocolVersion": revisions.MODERN.version,
            "protocolVersions": list(revisions.REVISIONS),
            "capabilities": core.identity.capabilities(),
            **client_snippet(core.settings.name, f"{base}/mcp", "YOUR_API_KEY"),
        }
        if not core.settings.legacy_sse:
            del info["transports"]["sse"]
        if oauth := core.settings.auth.oauth:
            info["auth"]["oauth"] = {"issuer": oauth.issuer, "resource_metadata": challenge.metadata_url(core.settings)}
        credentials = self._intake.credentials(request)
        if credentials.key:
            caller = await core.admission.identify(credentials)
            tools = [tool.name for tool in core.tools.visible(caller.rights)]
            info |= {"user": caller.user, "key_prefix": caller.key_prefix, "tools": tools}
        response = WholeResponse(encode(info))
        response.headers["Cache-Control"] = "no-store"
        return response

    async def protected_resource(self, _: web.BaseRequest) -> web.StreamResponse:
        return WholeResponse(encode(challenge.metadata(self._core.settings)))

    async def live(self, _: web.BaseRequest) -> web.StreamResponse:
        return WholeResponse(encode({"status": "ok"}))

    async def ready(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            await self._core.freshness.wait()
            await self._core.mail.ping()
        except Unavailable as error:
            return WholeResponse(encode({"status": "unavailable", "reason": error.message}), 503)
        if not self._core.streams.accepting:
            return WholeResponse(encode({"status": "draining"}), 503)
        return await self.live(request)
