"""Turn a backend's HTTP reply into an MCP tool result."""

import asyncio
import base64
import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from contextlib import suppress
from email.message import Message
from functools import lru_cache, partial
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from bridge.backends.picking import NULL, UNREADABLE, Members, decode_exact, members, pick, search
from bridge.backends.reasons import REASON_FIELDS, STACK_FIELDS, Secret, hide, reason_in, scrub, spelled, without_frames
from bridge.config.expressions import Query
from bridge.protocol.content import MAX_LEVELS, is_portable, is_tool_result, portable
from bridge.protocol.errors import BackendFailure, ToolFailure, refused_by_backend
from bridge.protocol.jsonrpc import MAX_VALUES, JsonObject, encode, with_decimals
from bridge.protocol.offload import IN_THREAD_FROM, run_in_helper
from bridge.protocol.outline import holds_more_than
from bridge.protocol.redaction import Redactor
from bridge.protocol.shaping import text_block

# Asked only when there is something to hide them in.
type Secrets = Callable[[], Iterable[Secret]]

_NOTHING = "The call succeeded and returned no content."
_FALSE = msgspec.Raw(b"false")
_TRUE = msgspec.Raw(b"true")
_EMPTY = re.compile(rb'null|false|0|""|\[\s*\]|\{\s*\}')
_RESULT_FIELDS = frozenset({"result", "results", "data"})
_LONG = 16 * 1024
_MAX_LAX = 1024 * 1024
# What may stand beside an error without being a result.
_ENVELOPE = REASON_FIELDS | STACK_FIELDS | {"code", "error_code", "error_description", "details", "status", "type"}
_ENVELOPE |= {"status_code", "id", "request_id", "trace_id", "timestamp", "path", "tool", "tool_name", "jsonrpc"}
_ENVELOPE |= {"elapsed", "elapsed_ms", "duration", "duration_ms", "took", "error_type", "retryable", "meta", "metadata"}
# Model APIs refuse a whole conversation that holds an image of another type.
_IMAGES = {"image/png", "image/jpeg", "image/gif", "image/webp"}
_TEXTUAL = re.compile(r"text/.*|.*[/+.-](json|jsonl|ndjson|jsonlines|xml|yaml|toml|csv|sql|javascript|urlencoded)")
# Servers name the older standards for text that uses the newer one's characters.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030"}


class Format(NamedTuple):
    media_type: str
    charset: str
    is_text: bool

    def decode(self, body: bytes) -> str:
        try:
            return body.decode(self.charset)
        except (LookupError, ValueError) as error:
            raise ToolFailure(f"The backend's reply is not text in the charset {self.charset[:40]!r}.") from error


JSON = Format("application/json", "utf-8", is_text=True)


@lru_cache(maxsize=256)
def format_of(content_type: str) -> Format:
    message = Message()
    message["content-type"] = content_type
    media_type, charset = message.get_content_type(), message.get_content_charset("utf-8")
    return Format(media_type, _SUPERSETS.get(charset, charset), bool(_TEXTUAL.fullmatch(media_type)))


class Reading(NamedTuple):
    """How one tool's replies are read. Its methods raise ToolFailure for a reply that tells of one."""

    result: Query | None = None
    error_when: Query | None = None
    error_message: Query | None = None
    # Whether a reply may be an MCP result, or show a failure by a common sign. To a REST API both are plain data.
    knows_tools: bool = True

    def refusal(self, status: int, form: Format, body: bytes, secrets: Secrets, retry_after: str = "") -> ToolFailure:
        try:
            text = body.decode(form.charset, "replace")
        except LookupError, ValueError:
            text = body.decode(errors="replace")
        reason = self.reason(text.encode(errors="replace").removeprefix(BOM_UTF8), form, secrets)
        advice = f" (retry after {retry_after} s)" if retry_after.isdecimal() and len(retry_after) < 10 else ""
        advice += " (redirects are not followed)" if 300 <= status < 400 else ""
        return refused_by_backend(status, advice + (f": {reason}" if reason else "."))

    def reason(self, body: bytes, form: Format, secrets: Secrets) -> str:
        if self.error_message:
            with suppress(ValueError, *UNREADABLE):
                if told := search(self.error_message, body, members(body)):
                    return scrub(spelled(told), secrets())
        return scrub(reason_in(body.decode(errors="replace"), form.media_type), secrets())

    def success(self, form: Format, body: bytes, secrets: Secrets, disposition: str = "") -> JsonObject:
        if not body:
            return {"content": [text_block(_NOTHING)]}
        if not form.is_text:
            return {"content": [_file(form, body, disposition)]}
        try:
            text = form.decode(body).removeprefix("\ufeff")
        except ToolFailure:
            if disposition:
                return {"content": [_file(form, body, disposition)]}
            raise
        document = body.removeprefix(BOM_UTF8) if form.charset == "utf-8" else text.encode(errors="replace")
        try:
            return self._read_json(document, text, secrets)
        except UNREADABLE as error:
            if (self.result or self.error_when) and form.media_type.endswith("json"):
                raise BackendFailure("The backend's reply is not valid JSON, so its outcome is unknown.") from error
            if self.knows_tools and not self.error_when and (failure := _failure_in_lax_json(text)):
                raise self.failure(failure, secrets) from error
            return {"content": [text_block(text)]}
        except ValueError as error:
            raise BackendFailure(f"The backend's reply could not be read: {error}.") from error

    def failure(self, document: bytes, secrets: Secrets) -> ToolFailure:
        return ToolFailure(self.reason(document, JSON, secrets) or "The tool failed, and gave no reason.")

    def _read_json(self, document: bytes, text: str, secrets: Secrets) -> JsonObject:
        top = members(document)
        if search(self.error_when, document, top) if self.error_when else self.knows_tools and _shows_failure(top):
            raise self.failure(document, secrets)
        if self.result:
            if (document := pick(self.result, document, top)) == NULL:
                return {"content": [text_block(_without_result(top, secrets))]}
            top = members(document)
            text = decode_exact(document) if document.startswith(b'"') else document.decode()
        if top is None:
            return {"content": [text_block(text)]}
        if self.knows_tools and "content" in top and is_tool_result(document):
            if not _is_too_much_to_decode(top):
                return portable(_as_written(top, secrets))
            if redactor := next((it for it in secrets() if isinstance(it, Redactor)), None):
                # Once it is mere data, nothing would look inside its base64 resources.
                text = (document := encode(redactor.result(_as_written(top, secrets)))).decode()
            if top.get("isError") == _TRUE:
                raise self.failure(document, secrets)
        if self.knows_tools and not self.error_when and top.get("isError") == _TRUE:
            raise self.failure(document, secrets)
        if not (_is_mostly_text(document, top) or is_portable(document)):
            return {"content": [text_block(text)]}
        return {"content": [text_block(text)], "structuredContent": msgspec.Raw(document)}


async def read_by_size[T](read: Callable[[Secrets], T], body: bytes, secrets: Secrets) -> T:
    """Run a method of `Reading` at once, in a thread or in a helper process."""
    if len(body) < IN_THREAD_FROM:
        return read(secrets)
    if await asyncio.to_thread(holds_more_than, body, MAX_VALUES):
        # A closure cannot be pickled, so the helper gets a function that returns the finished list.
        return await run_in_helper(partial(read, partial(list, list(secrets()))))
    return await asyncio.to_thread(read, secrets)


def _is_mostly_text(document: bytes, top: Members) -> bool:
    """Whether all that is not a string is too short to be deep or to hold a huge number."""
    # Of two members with one name, `top` holds only the last.
    is_whole = len(document) > _LONG and len(document) - sum(map(len, top.values())) < 2 * MAX_LEVELS
    return is_whole and all(len(it) < MAX_LEVELS or memoryview(it)[0] == ord('"') for it in top.values())


def _is_too_much_to_decode(top: Members) -> bool:
    """Such a result is passed on like any other JSON, since building its values would hold up other callers."""
    return any(holds_more_than(bytes(top[name]), MAX_VALUES) for name in top.keys() & {"content", "_meta"})


def _shows_failure(top: Members | None) -> bool:
    if top is None:
        return False
    if _FALSE in (top.get("success"), top.get("ok")):
        return True
    if not ("error" in top or "errors" in top or "status" in top):
        return False
    filled = {name for name, value in top.items() if not _EMPTY.fullmatch(value)}
    if filled <= _ENVELOPE:
        return bool(filled & {"error", "errors"} or bytes(top.get("status", b"")) == b'"error"')
    # Where the result has a place of its own and that is empty, the other fields are not the result.
    return "error" in filled and not _RESULT_FIELDS.isdisjoint(top) and _RESULT_FIELDS.isdisjoint(filled)


def _failure_in_lax_json(text: str) -> bytes | None:
    """Python writes NaN, and JavaScript half a surrogate pair. Neither is JSON, and neither may hide a failure."""
    if len(text) <= _MAX_LAX:
        with suppress(ValueError, *UNREADABLE):
            value = json.loads(text, parse_constant=str)
            document = json.dumps(value, ensure_ascii=False).encode(errors="replace")
            if _shows_failure(members(document)):
                return document
    return None


def _without_result(top: Members | None, secrets: Secrets) -> str:
    """A failure that no setting marks looks like this too, so what the backend said is kept."""
    told = {name: decode_exact(value) for name, value in (top or {}).items() if name in REASON_FIELDS}
    if any(told.values()):
        return f"The call returned no result. The backend said: {scrub(spelled(told), secrets())}"
    return "null"


def _as_written(top: Members, secrets: Secrets) -> JsonObject:
    # Structured content is passed on as it came. The rest is decoded, with its exact digits.
    result: JsonObject = {name: it if name == "structuredContent" else with_decimals(it) for name, it in top.items()}
    if result.get("isError"):
        for block in result["content"]:
            if block["type"] == "text":
                block["text"] = hide(without_frames(block["text"]), secrets())
    return result


def _file(form: Format, body: bytes, disposition: str) -> JsonObject:
    data, media_type = base64.b64encode(body).decode(), form.media_type
    if media_type in _IMAGES or media_type.startswith("audio/"):
        return {"type": media_type.partition("/")[0], "data": data, "mimeType": media_type}
    message = Message()
    message["content-disposition"] = disposition
    name = quote(re.split(r"[/\\]", message.get_filename(""))[-1].lstrip(".")[:255] or "result", errors="replace")
    return {"type": "resource", "resource": {"uri": f"attachment:///{name}", "mimeType": media_type, "blob": data}}
