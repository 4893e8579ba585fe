"""A service with one route that runs any of its tools: `POST /tools/run`."""

from collections.abc import Awaitable, Iterable

from bridge.backends.base import Offer, Tool
from bridge.backends.plain_http import PlainHttpBackend
from bridge.backends.styles import percent, require_segment
from bridge.backends.tool_list import read_tool_list
from bridge.config.backends import NAME_IN_URL, ToolsRunSettings
from bridge.protocol.errors import BadArguments
from bridge.protocol.jsonrpc import JsonObject, encode
from bridge.protocol.values import Call


class ToolsRunBackend(PlainHttpBackend):
    settings: ToolsRunSettings
    knows_tools = True

    def offers(self) -> Iterable[Offer]:
        return () if self.settings.catalog else [self.offer(name, {}) for name in self.settings.tools]

    @property
    def list_url(self) -> str | None:
        return self.settings.catalog.url if self.settings.catalog else None

    def offers_in(self, document: bytes) -> Iterable[Offer]:
        assert self.settings.catalog
        listed = read_tool_list(document, self.settings.catalog)
        return [self.offer(name, definition, fault=fault) for name, definition, fault in listed]

    def suspect(self, status: int) -> str | None:
        is_misplaced = (status == 404 or 300 <= status < 400) and NAME_IN_URL not in self.settings.url
        return "its `url`" if is_misplaced else super().suspect(status)

    def call(self, tool: Tool, arguments: JsonObject, call: Call) -> Awaitable[JsonObject]:
        name, url = tool.offer.name, self.settings.url
        if NAME_IN_URL in url:
            url = url.replace(NAME_IN_URL, require_segment(percent(name), "the tool's name"))
        headers = self.headers_for(call)
        headers.setdefault("content-type", "application/json")
        return self.exchange(tool, call, "POST", url, headers, encode(self._body(name, arguments)))

    def _body(self, name: str, arguments: JsonObject) -> JsonObject:
        settings = self.settings
        envelope = (
            {**settings.extra_fields, settings.name_field: name} if settings.name_field else settings.extra_fields
        )
        if settings.input_field:
            return {**envelope, settings.input_field: arguments}
        # Go's JSON reader, for one, ignores the case of a name.
        if envelope and (taken := {*map(str.casefold, envelope)} & {*map(str.casefold, arguments)}):
            raise BadArguments(f"Invalid arguments: the name {min(taken)!r} is already in use")
        return {**envelope, **arguments}
