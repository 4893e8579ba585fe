"""Make what an upstream says fit to pass on: its results, its errors and its notifications."""

import re
from functools import partial
from typing import Any

import msgspec

from bridge.backends.reasons import Secret, hide, scrub
from bridge.client.errors import RemoteError
from bridge.protocol import errors
from bridge.protocol.content import portable
from bridge.protocol.errors import BackendFailure, BridgeError, ResourceNotFound
from bridge.protocol.inputs import EVERY_CAPABILITY, MissingCapability, map_strings
from bridge.protocol.jsonrpc import MAX_VALUES, JsonObject, Notification
from bridge.protocol.offload import run_search
from bridge.protocol.outline import holds_more_than
from bridge.protocol.shaping import MAX_COMPLETIONS, only, text_block
from bridge.protocol.values import Call

URL_ELICITATION_REQUIRED = -32042

_LEFT_OUT = f"The error's structured content was left out: it holds more than {MAX_VALUES} JSON values."
# The list that a result must have, and the fields that go with it.
_FORMS = {
    "tools/call": ("content", frozenset({"isError", "structuredContent"})),
    "prompts/get": ("messages", frozenset({"description"})),
    "resources/read": ("contents", frozenset()),
}
# They are about the bridge's own request, or would read as the bridge's verdict on the caller.
_NOT_THE_CALLERS = {errors.HeaderMismatch.code, errors.UnsupportedVersion.code, -32001, -31001, -32600, -32700}


def result_of(method: str, result: JsonObject) -> JsonObject:
    """Raises BackendFailure for a result that clients could not read."""
    if method == "completion/complete":
        match result:
            case {"completion": {"values": list(values)} as found} if all(isinstance(it, str) for it in values):
                page = only(found, frozenset({"total", "hasMore"})) | {"values": values[:MAX_COMPLETIONS]}
                return {"completion": page | ({"hasMore": True} if len(values) > MAX_COMPLETIONS else {})}
        raise _malformed(method)
    field, others = _FORMS[method]
    parts = result.get(field, [] if "structuredContent" in result else None)
    if not (isinstance(parts, list) and all(_is_part(field, part) for part in parts)):
        raise _malformed(method)
    cleaned = portable({field: [_without_nulls(part) for part in parts], **only(result, others)})
    if isinstance(meta := result.get("_meta"), dict):
        meta = {name: value for name, value in meta.items() if not name.startswith("io.modelcontextprotocol/")}
        cleaned |= {"_meta": meta} if meta else {}
    return cleaned


async def failure_of(result: JsonObject, tool: str, call: Call, secrets: list[Secret]) -> JsonObject:
    """A result with `isError`, as the caller is to get it."""
    return await run_search(partial(_without_secrets, result, tool, call.capabilities, secrets), result)


def _without_secrets(result: JsonObject, tool: str, capabilities: JsonObject, secrets: list[Secret]) -> JsonObject:
    for block in result["content"]:
        if block["type"] == "text":
            block["text"] = _explained(hide(block["text"], secrets), tool, capabilities)
    if isinstance(structured := result.get("structuredContent"), msgspec.Raw):
        if holds_more_than(bytes(structured), MAX_VALUES):
            # It would have to be decoded to be searched for secrets.
            del result["structuredContent"]
            result["content"].append(text_block(_LEFT_OUT))
        else:
            result["structuredContent"] = msgspec.json.decode(structured)
    result |= _hidden(only(result, frozenset({"structuredContent"})), secrets)
    return result


def _is_part(field: str, part: Any) -> bool:
    match field, part:
        case "messages", {"role": "user" | "assistant", "content": block}:
            return _is_part("content", block)
        case "contents", {"uri": str(), "text": str()} | {"uri": str(), "blob": str()}:
            return True
        case "content", {"annotations": annotations} if not isinstance(annotations, dict | None):
            return False
        case "content", {"type": "text" | "resource" | "resource_link" as kind}:
            if kind == "resource":
                return _is_part("contents", part.get("resource"))
            return all(isinstance(part.get(it), str) for it in (("text",) if kind == "text" else ("uri", "name")))
        case "content", {"type": str()}:
            return True
    return False


def _without_nulls(part: JsonObject) -> JsonObject:
    """Some servers write null for a field that they leave out, and strict clients refuse it."""
    nested = ("content", "resource", "annotations")
    return {
        name: _without_nulls(it) if name in nested and isinstance(it, dict) else it
        for name, it in part.items()
        if it is not None
    }


def _explained(text: str, tool: str, capabilities: JsonObject) -> str:
    """Some servers have a tool only for clients with the capability that it uses. To others it is unknown."""
    lacks = [name for name in EVERY_CAPABILITY if name not in capabilities]
    if not (lacks and re.search(rf"(?i)tool \W?{re.escape(tool)}\W? not found|unknown tool", text[:500])):
        return text
    return f"{text} (The server may offer it only with a capability that this client lacks: {', '.join(lacks)}.)"


def questions_in(result: JsonObject) -> JsonObject:
    asked, questions = result.get("inputRequests") or {}, {}
    if not isinstance(asked, dict):
        raise _malformed("a request for input")
    for key, question in asked.items():
        match question:
            case {"method": str(method)} if isinstance(params := question.get("params") or {}, dict):
                questions[key] = {"method": method, "params": dict(params)}
            case _:
                raise _malformed("a request for input")
    return questions


async def error_of(error: RemoteError, tool: str, call: Call, secrets: list[Secret]) -> BridgeError:
    """The upstream's protocol error, as the caller is to get it."""
    message, code, data = scrub(error.message, secrets), error.code, error.data
    # Its addresses are meant for the user.
    if code != URL_ELICITATION_REQUIRED:
        data = await run_search(partial(_hidden, data, secrets), data)
    if code in _NOT_THE_CALLERS or error.http_status in (401, 403):
        return BackendFailure(f"The MCP server refused the bridge's request: {message}")
    match code, data, call.request.method:
        case MissingCapability.code, {"requiredCapabilities": dict(needed)}, _:
            return MissingCapability(
                {name: it if isinstance(it, dict) else {} for name, it in needed.items()}, call.context.revision
            )
        case (-32002, _, "resources/read") | (errors.InvalidParams.code, {"uri": _}, "resources/read"):
            return ResourceNotFound(call.request.params["uri"])
    relayed = errors.UpstreamError(_explained(message, tool, call.capabilities), data)
    relayed.code = code
    # 2026-07-28 forbids the codes that it reserves and does not define.
    relayed.modern_code = BridgeError.code if -32099 <= code <= -32000 else None
    return relayed


async def pass_on(call: Call, message: Notification) -> None:
    match message.method, message.params:
        case "notifications/progress", {"progress": int(done) | float(done)} as told:
            total, text = told.get("total"), told.get("message")
            await call.progress(done, total if isinstance(total, int | float) else None, text and str(text))
        case "notifications/message", {"level": str(level)} as told:
            await call.log(level, told.get("data"), told.get("logger") and str(told["logger"]))
        case "notifications/elicitation/complete", told if not call.context.revision.modern:
            await call.notify(message.method, told)


def _hidden(value: Any, secrets: list[Secret]) -> Any:
    return map_strings(value, lambda text: hide(text, secrets))


def _malformed(what: str) -> BackendFailure:
    return BackendFailure(f"The MCP server's reply is not valid for {what}.")
