"""One backend of every kind, and the bridge's settings for it."""

import json
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from benchmarks.backend import Echo
from benchmarks.ways.inputs import LARGE_SCHEMA, SECRET_FIELD, SECRET_PATTERN, SMALL_SCHEMA

_SERVER = {"capabilities": {"tools": {}}, "serverInfo": {"name": "benchmark", "version": "1"}}
_RESULTS = {
    "initialize": _SERVER | {"protocolVersion": "2025-11-25"},
    "server/discover": _SERVER | {"supportedVersions": ["2026-07-28"]},
    "tools/list": {"tools": [{"name": name, "inputSchema": SMALL_SCHEMA} for name in ("echo", "canned", "result")]},
}


class _Params(msgspec.Struct):
    name: str = ""
    arguments: msgspec.Raw = msgspec.Raw()


class _Request(msgspec.Struct):
    method: str
    id: int | str | None = None
    params: _Params = msgspec.field(default_factory=_Params)


class Service(Echo):
    """Echoes, except at `/canned`. At `/mcp` it is an MCP server of either era with tools that do the same."""

    canned: ClassVar[bytes] = b"{}"

    def on_url(self, url: bytes) -> None:
        self._url = url

    def on_message_complete(self) -> None:
        if self._parser.get_method() != b"POST":
            self._transport.write(b"HTTP/1.1 405 Method Not Allowed\r\nContent-Length: 0\r\n\r\n")
            return
        if self._url == b"/mcp":
            self._body = [self._answer(msgspec.json.decode(b"".join(self._body), type=_Request))]
        elif self._url == b"/canned":
            self._body = [self.canned]
        super().on_message_complete()

    def _answer(self, request: _Request) -> bytes:
        result: Any = _RESULTS.get(request.method, {})
        if request.params.name == "canned":
            result = {"content": [], "structuredContent": msgspec.Raw(self.canned)}
        elif request.params.name == "result":
            result = msgspec.Raw(self.canned)
        elif request.params.name:
            given = request.params.arguments
            result = {"content": [{"type": "text", "text": bytes(given).decode()}], "structuredContent": given}
        return (
            b"" if request.id is None else msgspec.json.encode({"jsonrpc": "2.0", "id": request.id, "result": result})
        )


def backends(url: str, directory: Path) -> dict[str, Any]:
    usual = {"input_schema": SMALL_SCHEMA}
    redact = {"redact": {"fields": [SECRET_FIELD], "patterns": [SECRET_PATTERN]}}

    def data(schema: dict[str, Any]) -> dict[str, Any]:
        return {"type": "object", "properties": {"data": schema}}

    booleans = {"anyOf": [{"type": "array", "items": {"type": "boolean"}}, {"type": "null"}]}
    echoing = {
        "echo": usual,
        "nested": {"input_schema": LARGE_SCHEMA},
        "redacted": usual | redact,
        "booleans": {"input_schema": data(booleans)},
        "lookahead": {"input_schema": data({"items": {"pattern": r"(?=.*\d)a"}})},
        "backreference": {"input_schema": data({"items": {"pattern": r"^(a|aa)+\1$"}})},
    }
    canned = {
        "canned": {},
        "canned_redacted": redact,
        "canned_picked": {"result": "{data: data}"},
        "canned_checked": {"output_schema": data({"items": {"type": ["object", "number"]}})},
    }
    operation = {
        "operationId": "openapi",
        "parameters": [{"name": "store", "in": "path", "required": True, "schema": {"type": "string"}}],
        "requestBody": {"required": True, "content": {"application/json": {"schema": SMALL_SCHEMA}}},
    }
    spec = directory / "openapi.json"
    spec.write_text(json.dumps({"openapi": "3.1.0", "paths": {"/stores/{store}/orders": {"post": operation}}}))
    upstream = {"kind": "mcp", "url": f"{url}/mcp", "trusted": True, "transport": "streamable"}
    return {
        "echo": {"kind": "tools-run", "url": f"{url}/tools/{{name}}", "tools": echoing},
        "canned": {"kind": "tools-run", "url": f"{url}/canned", "tools": canned},
        "rest": {"kind": "rest", "url": url, "tools": {"rest": {"method": "POST", "path": "/stores/{store}/orders"}}},
        "openapi": {"kind": "openapi", "url": url, "spec": str(spec)},
        "modern": upstream | {"prefix": "modern_", "protocol_version": "2026-07-28"},
        "legacy": upstream | {"prefix": "legacy_", "protocol_version": "2025-11-25"},
    }
