"""Keep a `tools-run` backend's own reply for a script, less what no caller may see."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, NamedTuple

from bridge.backends.picking import UNREADABLE, decode_exact, encode_exact
from bridge.backends.reasons import STACK_FIELDS, Secret, hide, reason_in, scrub, without_frames
from bridge.backends.replies import Format, Secrets, format_of
from bridge.backends.streaming import MEDIA_TYPES
from bridge.client.http import HttpReply
from bridge.client.sse import EVENT_STREAM, EventReader
from bridge.protocol.content import is_tool_result
from bridge.protocol.offload import LARGE, run_in_helper
from bridge.protocol.redaction import Redactor
from bridge.protocol.values import Call, SilentChannel

_PASSED_ON = ("content-type", "content-disposition", "retry-after")
_IN_THREAD_FROM = 8 * 1024


class Original(HttpReply):
    """A reply that remembers what was read of it."""

    def __init__(self, reply: HttpReply, call: Call, secrets: Secrets) -> None:
        self.status, self.headers, self.limit = reply.status, reply.headers, reply.limit
        self.body = bytearray()
        self.read_whole = False
        self._is_midway = False
        self._reply = reply
        self._call = call
        self._secrets = secrets

    async def read(self) -> bytes:
        self.body += (body := await self._reply.read())
        self.read_whole = True
        return body

    async def chunks(self) -> AsyncIterator[bytes]:
        self._is_midway = True
        async for chunk in self._reply.chunks():
            if len(self.body) <= self.limit:
                self.body += chunk
            yield chunk
        self._is_midway = False

    def close(self) -> None:
        self._reply.close()

    async def shown(self, *, failed: bool) -> tuple[dict[str, str], bytes] | None:
        """Its headers and body, or None if they cannot be made safe to show."""
        headers = {name: self.headers[name] for name in _PASSED_ON if name in self.headers}
        body, form, redactor = bytes(self.body), format_of(self.content_type), self._call.redactor
        if len(body) > self.limit:
            return None
        if self._is_midway:
            # Reading stopped at the result, and what came with it may end within a line or a character.
            body = body[: max(body.rfind(b"\n"), body.rfind(b"\r")) + 1]
        if redactor and "content-disposition" in headers:
            headers["content-disposition"] = redactor.text(headers["content-disposition"])
        if not (failed or (form.is_text and (redactor or not self.read_whole))):
            return headers, body
        clean = _Cleaning(body, form, failed, redactor, list(self._secrets())).run
        if len(body) > LARGE:
            safe = await run_in_helper(clean)
        else:
            safe = clean() if len(body) < _IN_THREAD_FROM else await asyncio.to_thread(clean)
        return None if safe is None else (headers, safe)


class _Cleaning(NamedTuple):
    body: bytes
    form: Format
    failed: bool
    redactor: Redactor | None
    secrets: list[Secret]

    def run(self) -> bytes | None:
        body, form, failed = self.body, self.form, self.failed
        try:
            text = body.decode(form.charset).removeprefix("\ufeff").encode()
            if form.media_type == EVENT_STREAM:
                events = EventReader(len(text)).feed(text)
                safe = b"".join(_event(name, self._safe(data, internal=name != "result")) for name, data in events)
            elif form.media_type in MEDIA_TYPES:
                safe = b"".join(
                    self._safe(it, internal=failed or _is_progress_or_log(it)) + b"\n" for it in text.splitlines() if it
                )
            else:
                safe = self._safe(text, internal=failed, media_type=form.media_type)
            return body if safe == text else safe.decode().encode(form.charset)
        except LookupError, ValueError, RecursionError:
            return None

    def _safe(self, text: bytes, *, internal: bool, media_type: str = "") -> bytes:
        """What is `internal` tells of the backend's own workings, and may repeat a credential or an address."""
        if internal:
            try:
                value = decode_exact(text)
                if (cleaned := _cleaned(value, self.secrets)) != value:
                    text = encode_exact(cleaned)
            except UNREADABLE:
                reason = scrub(reason_in(text.decode(), media_type), self.secrets)
                # The reason in a page has lost its escaping.
                text = (reason.replace("<", "&lt;") if media_type == "text/html" else reason).encode()
        if not (redactor := self.redactor):
            return text
        if is_tool_result(text):
            # Its blocks may hold text as Base64.
            text = encode_exact(redactor.result(decode_exact(text)))
        return redactor.body(text)


class PlainChannel(SilentChannel):
    """The channel of a caller who speaks plain HTTP. It carries the backend's own reply back."""

    original: Original | None = None


def _event(name: str, data: bytes) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), data.replace(b"\n", b"\ndata: "))


def _is_progress_or_log(line: bytes) -> bool:
    with suppress(AttributeError, *UNREADABLE):
        return decode_exact(line).get("event") in ("progress", "log")
    return False


def _cleaned(value: Any, secrets: list[Secret]) -> Any:
    if isinstance(value, str):
        return hide(without_frames(value), secrets)
    if isinstance(value, list):
        return [_cleaned(item, secrets) for item in value]
    if not isinstance(value, dict):
        return value
    # Pydantic's `input` repeats the request, with the arguments that the caller is not shown.
    dropped = STACK_FIELDS | {"input"} if "loc" in value else STACK_FIELDS
    return {hide(name, secrets): _cleaned(item, secrets) for name, item in value.items() if name not in dropped}
