"""JSON-RPC 2.0 as MCP uses it: bytes in, checked messages out, and back."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

from bridge.protocol.content import MAX_DIGITS
from bridge.protocol.errors import BridgeError, InvalidRequest, ParseError
from bridge.protocol.outline import has_number_of, holds_more_than

type JsonObject = dict[str, Any]
type RequestId = str | int

MAX_DEPTH = 128
MAX_BATCH = 100
# Decoding cannot be interrupted, and this many values take some 30 ms.
MAX_VALUES = 250_000
_MANY_VALUES = 10_000


class Request(msgspec.Struct, frozen=True):
    id: RequestId
    method: str
    params: JsonObject


class Notification(msgspec.Struct, frozen=True):
    method: str
    params: JsonObject


class Response(msgspec.Struct, frozen=True):
    """Holds a result or an error. An error may lack an id."""

    id: RequestId | None
    result: JsonObject | None
    error: JsonObject | None


type Message = Request | Notification | Response
type Payload = Message | list[Message]

_ABSENT = msgspec.Raw()


class _StructuredResult(msgspec.Struct, omit_defaults=True):
    """Members that MCP does not define are skipped, since there may be millions."""

    structuredContent: msgspec.Raw
    content: msgspec.Raw = _ABSENT
    isError: msgspec.Raw = _ABSENT
    resultType: msgspec.Raw = _ABSENT
    _meta: msgspec.Raw = _ABSENT


class _StructuredReply(msgspec.Struct, omit_defaults=True):
    result: _StructuredResult
    jsonrpc: msgspec.Raw = _ABSENT
    id: msgspec.Raw = _ABSENT


encode = msgspec.json.Encoder(decimal_format="number").encode
_decode = msgspec.json.Decoder().decode
with_decimals = msgspec.json.Decoder(float_hook=Decimal).decode
_with_structured = msgspec.json.Decoder(_StructuredReply).decode
_TOO_MANY, _OR_DIGITS = f"more than {MAX_VALUES} JSON values", f"or {2 * MAX_VALUES} digits in very long numbers"
_TOO_DEEP = f"The message is nested more than {MAX_DEPTH} levels deep."


def decode(body: bytes) -> Any:
    """Decode JSON from a client, within the limits on depth and on the number of values."""
    if len(body) > MAX_VALUES and holds_more_than(body, MAX_VALUES):
        raise BadEnvelope(f"The message holds {_TOO_MANY}, {_OR_DIGITS}. Send bulk data as text.", _id(body))
    return _within_depth(body, _decode)


def decode_reply(body: bytes, *, is_list: bool = False) -> Any:
    """Decode JSON from a server. Structured content keeps its digits, and may hold any number of values.

    Where that content is large, deep or holds a huge number, it is left as Raw.
    A list may hold any number too, since a large catalog may come in one page.
    """
    within = _within_depth if is_list else _within_limits
    if b'"structuredContent"' not in body:
        return within(body, _decode)
    if not (holds_more_than(body, _MANY_VALUES) or has_number_of(body, MAX_DIGITS + 1)):
        with suppress(BridgeError):
            return _within_depth(body, with_decimals)
    try:
        message = _with_structured(body)
        # Raw is not checked for its encoding.
        str(structured := message.result.structuredContent, "utf-8")
    except ValueError, RecursionError:
        return within(body, with_decimals)
    message.result.structuredContent = msgspec.Raw(b"null")
    value = within(encode(message), with_decimals)
    value["result"]["structuredContent"] = structured
    return value


class _Identified(msgspec.Struct):
    id: RequestId | None = None


def _id(body: bytes) -> RequestId | None:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(body, type=_Identified).id
    return None


def _within_limits(reply: bytes, decoder: Callable[[bytes], Any]) -> Any:
    if holds_more_than(reply, MAX_VALUES):
        raise BadEnvelope(f"It holds {_TOO_MANY} outside structuredContent, {_OR_DIGITS}.", _id(reply))
    return _within_depth(reply, decoder)


def _within_depth(body: bytes, decoder: Callable[[bytes], Any]) -> Any:
    try:
        value = decoder(body)
    except RecursionError:
        raise InvalidRequest(_TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeDecodeError, InvalidOperation) as error:
        raise ParseError(f"The body is not valid JSON: {error}") from error
    # Counting brackets clears a small message faster than walking it.
    if (len(body) > 4096 or body.count(b"{") + body.count(b"[") > MAX_DEPTH) and _is_too_deep(value):
        raise InvalidRequest(_TOO_DEEP)
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


class BadEnvelope(InvalidRequest):
    """Valid JSON that is no JSON-RPC message. It keeps the id, where one could be read."""

    def __init__(self, message: str, request_id: RequestId | None = None) -> None:
        super().__init__(message)
        self.request_id = request_id


def parse(body: bytes, decode: Callable[[bytes], Any] = decode) -> Payload:
    value = decode(body)
    if type(value) is not list:
        return _message(value)
    if not 0 < len(value) <= MAX_BATCH:
        raise BadEnvelope(f"A batch holds 1 to {MAX_BATCH} messages, not {len(value)}.")
    return [_message(item) for item in value]


def _message(value: Any) -> Message:
    if type(value) is not dict:
        raise BadEnvelope("A message must be a JSON object.")
    message_id = value.get("id")
    if message_id is not None and type(message_id) is not int and type(message_id) is not str:
        raise BadEnvelope('"id" must be a string or an integer.')
    if value.get("jsonrpc") != "2.0":
        raise BadEnvelope('"jsonrpc" must be "2.0".', message_id)
    method = value.get("method")
    if type(method) is not str:
        result, error = value.get("result"), value.get("error")
        if method is None and type(result) is dict and error is None and message_id is not None:
            return Response(message_id, result, None)
        if method is None and type(error) is dict and result is None:
            return Response(message_id, None, error)
        raise BadEnvelope('A message needs a string "method", or else an object "result" or "error".', message_id)
    params = value.get("params")
    if params is None:
        params = {}
    elif type(params) is not dict or type(params.get("_meta", params)) is not dict:
        raise BadEnvelope('"params" and its "_meta" must be objects.', message_id)
    if message_id is not None:
        return Request(message_id, method, params)
    if "id" in value:
        raise BadEnvelope('"id" must not be null. A notification leaves it out.')
    return Notification(method, params)


def requests_in(payload: Payload) -> list[Request]:
    return [item for item in (payload if isinstance(payload, list) else [payload]) if isinstance(item, Request)]


def request(request_id: RequestId, method: str, params: JsonObject) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


def notification(method: str, params: JsonObject) -> bytes:
    return encode({"jsonrpc": "2.0", "method": method, "params": params})


def success(request_id: RequestId, result: JsonObject) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "result": result})


def failure(request_id: RequestId | None, error: BridgeError, *, modern: bool) -> bytes:
    detail: JsonObject = {"code": (modern and error.modern_code) or error.code, "message": error.message}
    if error.data is not None:
        detail["data"] = error.data
    # The TypeScript SDK cannot parse `"id": null`, so an unknown id is left out.
    known_id = {} if request_id is None else {"id": request_id}
    return encode({"jsonrpc": "2.0", **known_id, "error": detail})


def refusal(payload: Payload | None, error: BridgeError, *, modern: bool) -> bytes:
    """Answer every request in `payload` with one error."""
    if isinstance(payload, list) and (requests := requests_in(payload)):
        return batch([failure(each.id, error, modern=modern) for each in requests])
    known = payload.id if isinstance(payload, Request) else None
    return failure(error.request_id if isinstance(error, BadEnvelope) else known, error, modern=modern)


def batch(messages: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(messages)


def one_line(message: bytes) -> bytes:
    """Make encoded JSON safe for a transport that frames by line."""
    # A backend's JSON is embedded as it came, and a raw line break in JSON can only be white space.
    message = message.replace(b"\n", b" ").replace(b"\r", b" ")
    if message.isascii():
        return message
    # Some readers also break lines at these three.
    for character in "\x85\u2028\u2029":
        message = message.replace(character.encode(), b"\\u%04x" % ord(character))
    return message
