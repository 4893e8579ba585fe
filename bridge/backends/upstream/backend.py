"""An upstream MCP server as a backend. Whatever its era, it answers in the newest form."""

import asyncio
import secrets
from collections.abc import Callable, Iterable
from functools import partial

import msgspec

from bridge.backends.base import Backend, Offer, Tool
from bridge.backends.entries import Entry
from bridge.backends.upstream import lists, replies
from bridge.backends.upstream.legacy import LegacyUpstream
from bridge.backends.upstream.session import report_update
from bridge.client.errors import RemoteError
from bridge.client.mcp import McpClient
from bridge.config.upstreams import McpSettings
from bridge.protocol.errors import BackendFailure, InvalidParams, MethodNotFound, ToolFailure
from bridge.protocol.inputs import EVERY_CAPABILITY, InputRequired
from bridge.protocol.jsonrpc import JsonObject, Notification
from bridge.protocol.revisions import META_CAPABILITIES, META_LOG_LEVEL, MODERN
from bridge.protocol.shaping import only
from bridge.protocol.values import ACKNOWLEDGED, Call

_NO_COMPLETION: JsonObject = {"completion": {"values": []}}
_MANY_PARTS = 1000


class McpBackend(Backend):
    settings: McpSettings
    pins = True

    def __init__(self, name: str, settings: McpSettings, message_limit: int) -> None:
        super().__init__(name, settings, message_limit)
        self._serves: frozenset[str] = frozenset()
        self._changed: Callable[[], None] = lambda: None
        self._listening: asyncio.Task[None] | None = None
        self._legacy: LegacyUpstream | None = None
        client = partial(McpClient, self.http, settings.url, self._own_headers)
        # The bridge's own session, for lists alone. It claims every capability, as some tools are listed only then.
        self._list_client = client(
            transport=settings.transport,
            version=settings.protocol_version,
            capabilities=EVERY_CAPABILITY,
            on_notification=self._notified,
        )
        # Pinned, so that callers cannot end up sharing a session if the server is replaced by an older one.
        self._modern = client(version=MODERN.version)

    @property
    def list_url(self) -> str:
        return self.settings.url

    @property
    def serves(self) -> frozenset[str]:
        return self._serves

    @property
    def is_awaiting_input(self) -> bool:
        return self._legacy is not None and self._legacy.is_awaiting_input

    async def _own_headers(self) -> dict[str, str]:
        # By this id a bridge knows its own request, if the URL leads back to it.
        return self._headers | ({"x-request-id": f"{self.peers.replica}-{secrets.token_hex(4)}"} if self.peers else {})

    async def start(self, changed: Callable[[], None]) -> None:
        async def opened() -> None:
            changed()

        self._changed = changed
        self._listening = asyncio.create_task(self._list_client.listen(opened=opened))
        if self.peers:
            self._legacy = LegacyUpstream(self, self.settings, self.peers, changed)

    async def close(self) -> None:
        if self._listening:
            self._listening.cancel()
            await asyncio.wait([self._listening])
        await asyncio.gather(
            self._list_client.close(), self._modern.close(), *([self._legacy.close()] if self._legacy else [])
        )
        await super().close()

    async def probe(self) -> None:
        await self._list_client.connect()

    async def fetch_list(self) -> bytes:
        return await lists.fetch(self._list_client)

    def offers_in(self, document: bytes) -> Iterable[Offer]:
        fetched = msgspec.json.decode(document, type=lists.Lists)
        self._serves = frozenset(fetched.serves)
        return lists.offers(self, fetched)

    async def _notified(self, message: Notification) -> None:
        if message.method.endswith("/list_changed"):
            self._changed()

    async def call(self, tool: Tool, arguments: JsonObject, call: Call) -> JsonObject:
        method = call.request.method if isinstance(tool.offer.target, Entry) else "tools/call"
        if method == "resources/subscribe":
            if "subscribe" not in self._serves:
                raise InvalidParams("This resource's server does not announce updates.")
            return {}
        if method == "completion/complete" and "completions" not in self._serves:
            return _NO_COMPLETION
        try:
            result = await self._request(tool, method, _params(tool, method, arguments, call), call)
        except RemoteError as error:
            match error.code, error.data:
                case MethodNotFound.code, _ if method == "completion/complete":
                    return _NO_COMPLETION
                case replies.URL_ELICITATION_REQUIRED, {"elicitations": list(urls)} if call.context.revision.modern:
                    # The client visits the pages and calls again, which is what `input_required` has it do.
                    asked = {
                        str(number): {"method": "elicitation/create", "params": it} for number, it in enumerate(urls)
                    }
                    result = {"resultType": "input_required", "inputRequests": asked}
                case _:
                    told = await replies.error_of(error, tool.offer.name, call, self.secrets(call))
                    told.backend_status = error.http_status if error.http_status >= 300 else None
                    raise told from None
        if result.get("resultType") != "input_required" or method == "completion/complete":
            clean = partial(replies.result_of, method, result)
            result = await asyncio.to_thread(clean) if _is_large(result) else clean()
            if result.get("isError"):
                return await replies.failure_of(result, tool.offer.name, call, self.secrets(call))
            return result
        state = result.get("requestState")
        abandon = partial(self._legacy.abandon, state, call) if self._legacy and isinstance(state, list) else None
        raise InputRequired(replies.questions_in(result), state, self.settings.input_seconds, abandon)

    async def watch(self, tool: Tool, uri: str, call: Call) -> None:
        async def hear(message: Notification) -> None:
            await (call.acknowledge() if message.method == ACKNOWLEDGED else report_update(call, uri, message))

        if (await self._list_client.connect()).revision.modern:
            wanted = {"notifications": {"resourceSubscriptions": [uri]}}
            headers = self.headers_for(call)
            await self._modern.request("subscriptions/listen", wanted, on_notification=hear, headers=headers)
        else:
            await self._request(tool, "subscriptions/listen", {"uri": uri}, call)

    async def _request(self, tool: Tool, method: str, params: JsonObject, call: Call) -> JsonObject:
        handshake = await self._list_client.connect()
        meta = {"progressToken": call.id} if "progressToken" in call.meta else {}
        if not handshake.revision.modern:
            assert self._legacy
            reply = await self._legacy.request(handshake, method, {**params, "_meta": meta}, call, tool.needs)
            if "error" in reply:
                raise RemoteError(reply["error"], reply["status"])
            return dict(reply["result"])
        level = {META_LOG_LEVEL: call.log_level} if call.log_level else {}
        result = await self._modern.request(
            method,
            {**params, **_answers(call), "_meta": {**meta, **level, META_CAPABILITIES: call.capabilities}},
            on_notification=partial(replies.pass_on, call),
            headers=self.headers_for(call),
            mirrored=tool.offer.target if method == "tools/call" else {},
        )
        if not isinstance(result.get("requestState"), str | None):
            raise BackendFailure("The MCP server's `requestState` is not a string.")
        return result


def _is_large(result: JsonObject) -> bool:
    return any(
        isinstance(it, msgspec.Raw) or (isinstance(it, list) and len(it) > _MANY_PARTS) for it in result.values()
    )


def _params(tool: Tool, method: str, arguments: JsonObject, call: Call) -> JsonObject:
    """Built from nothing, under the names that the upstream knows."""
    given = call.request.params
    if method == "tools/call":
        return {"name": tool.offer.name, "arguments": arguments}
    if method == "resources/read":
        return {"uri": given["uri"]}
    entry: Entry = tool.offer.target
    if method == "prompts/get":
        return {"name": entry.key, "arguments": given.get("arguments") or {}}
    ref = (
        {"type": "ref/prompt", "name": entry.key}
        if entry.kind == "prompts"
        else {"type": "ref/resource", "uri": entry.key}
    )
    return {"ref": ref, **only(given, frozenset({"argument", "context"}))}


def _answers(call: Call) -> JsonObject:
    if call.answers is None:
        return {}
    for answer in call.answers.responses.values():
        # 2026-07-28 has no way to tell a server so.
        if isinstance(refusal := answer.get("error"), dict):
            raise ToolFailure(f"The client refused the backend's request: {str(refusal.get('message'))[:500]}")
    state = {"requestState": call.answers.state} if isinstance(call.answers.state, str) else {}
    return {"inputResponses": call.answers.responses, **state}
