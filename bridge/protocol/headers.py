"""MCP's request headers. Those of 2026-07-28 repeat parts of the body, for proxies to route on."""

import base64
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from bridge.protocol.errors import HeaderMismatch
from bridge.protocol.jsonrpc import JsonObject, Request

SESSION = "Mcp-Session-Id"
VERSION = "MCP-Protocol-Version"
METHOD = "Mcp-Method"
NAME = "Mcp-Name"
TRACE = ("traceparent", "tracestate")

_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")

# A header's name, and the path of the argument that it mirrors.
type ParamHeaders = dict[str, tuple[str, ...]]

_OPEN, _CLOSE = "=?base64?", "?="


def bearer_token(authorization: str) -> str:
    """Empty for an Authorization header of any other scheme."""
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def check_request(headers: Mapping[str, str], request: Request, version: str) -> None:
    if headers.get(VERSION) != version:
        raise _mismatch(VERSION)
    if headers.get(METHOD) != request.method:
        raise _mismatch(METHOD)
    field = _NAMED_BY.get(request.method)
    if field and _decoded(headers, NAME) != request.params.get(field):
        raise _mismatch(NAME)


def check_params(headers: Mapping[str, str], mirrored: ParamHeaders, arguments: JsonObject) -> None:
    for name, path in mirrored.items():
        if not _same(_decoded(headers, name), _argument_at(arguments, path)):
            raise _mismatch(name)


def request_headers(method: str, params: JsonObject, mirrored: ParamHeaders) -> dict[str, str]:
    """What a client sends beside the version."""
    values = {METHOD: method, NAME: params.get(_NAMED_BY[method]) if method in _NAMED_BY else None}
    if method == "tools/call":
        values |= {name: _argument_at(params, ("arguments", *path)) for name, path in mirrored.items()}
    return {name: _encoded(value) for name, value in values.items() if isinstance(value, str | int | float)}


def _encoded(value: str | float) -> str:
    if not isinstance(value, str):
        return str(value).lower()
    looks_encoded = value.startswith(_OPEN) and value.endswith(_CLOSE)
    if value.isascii() and value.isprintable() and value == value.strip() and not looks_encoded:
        return value
    return _OPEN + base64.b64encode(value.encode()).decode() + _CLOSE


def _argument_at(arguments: JsonObject, path: tuple[str, ...]) -> Any:
    value: Any = arguments
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def param_headers(schema: JsonObject) -> ParamHeaders:
    """Find a schema's `x-mcp-header` marks. Raises ValueError for one that would make clients drop the tool."""
    found: ParamHeaders = {}
    for path, member in _properties(schema, ()):
        if (mark := member.get("x-mcp-header")) is None:
            continue
        name, where = f"Mcp-Param-{mark}", ".".join(path)
        if not isinstance(mark, str) or not TOKEN.fullmatch(mark) or name.lower() in map(str.lower, found):
            raise ValueError(f"x-mcp-header of {where} must be a header name that no other property uses")
        if member.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"x-mcp-header needs {where} to be a string, an integer or a boolean")
        found[name] = path
    return found


def _properties(schema: JsonObject, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], JsonObject]]:
    for name, member in schema.get("properties", {}).items():
        if isinstance(member, dict):
            yield (*path, name), member
            yield from _properties(member, (*path, name))


def _decoded(headers: Mapping[str, str], name: str) -> str | None:
    value = headers.get(name)
    if value is None or not (value.startswith(_OPEN) and value.endswith(_CLOSE)):
        return value
    try:
        return base64.b64decode(value[len(_OPEN) : -len(_CLOSE)], validate=True).decode()
    except ValueError:
        raise HeaderMismatch(f"The {name} header is not valid Base64 of UTF-8 text.") from None


def _same(header: str | None, value: Any) -> bool:
    if header is None or value is None:
        return header is value
    if isinstance(value, bool):
        return header == str(value).lower()
    if isinstance(value, int | float):
        try:
            return Decimal(header) == Decimal(str(value))
        except InvalidOperation:
            return False
    return bool(header == value)


def _mismatch(name: str) -> HeaderMismatch:
    return HeaderMismatch(f"The {name} header is missing or differs from the body.")
