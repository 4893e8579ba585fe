"""Relay a reply that comes as a stream of events: any number of `progress` and `log`, then a `result` or an `error`.

In SSE these are the events' names. In JSON Lines each line is `{"event": NAME, "data": DATA}`.
"""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from functools import partial

import msgspec

from bridge.backends.picking import UNREADABLE
from bridge.backends.reasons import hide, reason_in
from bridge.backends.replies import JSON, Format, Reading, Secrets, format_of, read_by_size
from bridge.client import sse
from bridge.client.http import HttpReply
from bridge.protocol.errors import BackendFailure
from bridge.protocol.values import Call

MEDIA_TYPES = {sse.EVENT_STREAM, "application/x-ndjson", "application/ndjson", "application/jsonl"}
MAX_LINE = 8192

_NAMES = {"progress", "log", "result", "error"}
_TEXT = format_of("text/plain")
_ABSENT = msgspec.Raw()


class _Line(msgspec.Struct):
    event: str
    data: msgspec.Raw = _ABSENT


class _Progress(msgspec.Struct):
    progress: int | float | None = None
    total: int | float | None = None
    message: str | None = None


class _Log(msgspec.Struct):
    message: str
    level: str = "info"


_line = msgspec.json.Decoder(_Line).decode
_progress = msgspec.json.Decoder(_Progress | int | float | str).decode
_log = msgspec.json.Decoder(_Log | str).decode


async def relay(reply: HttpReply, form: Format, reading: Reading, call: Call, secrets: Secrets) -> tuple[Format, bytes]:
    """Return what stands for the body of a plain reply."""
    # A stream with none of our events is data, and all of it is the result.
    other: bytearray | None = bytearray()
    name, data = "", b""
    try:
        async for name, data in _events(reply, form):
            if name == "result":
                return _body(data)
            if name == "error":
                break
            if name in _NAMES:
                other = None
                await (_relay_progress if name == "progress" else _relay_log)(data, call, secrets)
            elif other is not None and data:
                other += data + b"\n"
                if len(other) > reply.limit:
                    raise sse.MessageTooLarge(reply.limit)
    finally:
        reply.close()
    if name == "error" or _tells_of_error(data):
        raise await read_by_size(partial(reading.failure, data), data, secrets)
    if other is None or (not other and form.media_type == sse.EVENT_STREAM):
        raise BackendFailure("The backend's stream ended without a result. The outcome of the call is unknown.")
    return _TEXT, bytes(other)


async def _events(reply: HttpReply, form: Format) -> AsyncIterator[sse.Event]:
    if form.media_type == sse.EVENT_STREAM:
        events: AsyncIterable[sse.Event] = sse.events(reply.chunks(), reply.limit)
    else:
        events = (sse.Event("message", line) async for line in sse.lines(reply.chunks(), reply.limit))
    async for sent in events:
        event = (
            sent if form.charset == "utf-8" else sse.Event(sent.name, form.decode(sent.data).encode(errors="replace"))
        )
        yield _unwrapped(event) if event.name == "message" else event


def _unwrapped(event: sse.Event) -> sse.Event:
    with suppress(ValueError, *UNREADABLE):
        if (line := _line(event.data)).event in _NAMES and line.data:
            return sse.Event(line.event, bytes(line.data))
    return event


def _tells_of_error(last: bytes) -> bool:
    """Without `data`, such a line may be one row among others. As a stream's last word it is a failure."""
    with suppress(ValueError, *UNREADABLE):
        return _line(last).event == "error"
    return False


def _body(data: bytes) -> tuple[Format, bytes]:
    if data.startswith(b'"'):
        with suppress(ValueError, *UNREADABLE):
            data = msgspec.json.decode(data, type=str).encode()
    return JSON if data.startswith((b"{", b"[")) else _TEXT, data


async def _relay_progress(data: bytes, call: Call, secrets: Secrets) -> None:
    try:
        told = _progress(data)
    except (ValueError, *UNREADABLE):
        told = data.decode(errors="replace")
    if not isinstance(told, _Progress):
        told = _Progress(message=told) if isinstance(told, str) else _Progress(told)
    message = told.message and _safe(told.message, secrets)
    if told.progress is not None and told.progress > call.last_progress:
        await call.progress(told.progress, told.total, message)
    elif message:
        await call.nudge(message)


async def _relay_log(data: bytes, call: Call, secrets: Secrets) -> None:
    try:
        told = _log(data)
    except (ValueError, *UNREADABLE):
        told = reason_in(data.decode(errors="replace"), JSON.media_type)
    level, message = ("info", told) if isinstance(told, str) else (told.level.lower(), told.message)
    await call.log(
        {"warn": "warning", "fatal": "critical", "trace": "debug"}.get(level, level), _safe(message, secrets)
    )


def _safe(text: str, secrets: Secrets) -> str:
    text = hide(text[: 8 * MAX_LINE], secrets())
    return text if len(text) <= MAX_LINE else text[:MAX_LINE] + "…"
