"""What the kinds that speak plain HTTP have in common: one request a call, and how its reply is read."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import ClassVar

from bridge.backends import streaming
from bridge.backends.base import Backend, Tool
from bridge.backends.originals import Original, PlainChannel
from bridge.backends.reasons import Secret
from bridge.backends.replies import Reading, format_of, read_by_size
from bridge.config.backends import HttpBackendSettings
from bridge.config.replies import ReplySettings
from bridge.protocol.jsonrpc import JsonObject
from bridge.protocol.offload import IN_THREAD_FROM, LARGE, NeedsHelper
from bridge.protocol.values import Call

# Expressions run in Python, so past this size they leave the event loop.
_MOST_FOR_EXPRESSIONS = 128 * 1024


class PlainHttpBackend(Backend):
    # Whether the service was written to serve tools. See Reading.
    knows_tools: ClassVar[bool] = False

    def __init__(self, name: str, settings: HttpBackendSettings, message_limit: int) -> None:
        super().__init__(name, settings, message_limit)
        self._usual = self._rules(settings, settings)
        self._special = {name: self._rules(own, settings) for name, own in settings.tools.items()}

    def _rules(self, own: ReplySettings, shared: ReplySettings) -> tuple[Reading, bool]:
        streams = next(it for it in (own.streams, shared.streams, self.knows_tools) if it is not None)
        result, error_when = own.result or shared.result, own.error_when or shared.error_when
        return Reading(result, error_when, own.error_message or shared.error_message, self.knows_tools), streams

    async def exchange(
        self, tool: Tool, call: Call, method: str, url: str, headers: dict[str, str], body: bytes | None
    ) -> JsonObject:
        reading, streams = self._special.get(tool.offer.name, self._usual)
        reply = await self.http.send(method, url, headers, body)
        form = format_of(reply.content_type)

        def secrets() -> Iterable[Secret]:
            fixed = [it for it in tool.offer.settings.fixed.values() if isinstance(it, str)]
            return self.secrets(call, *fixed)

        if type(channel := call.context.channel) is PlainChannel and self.knows_tools:
            reply = channel.original = Original(reply, call, secrets)
        if not 200 <= reply.status < 300:
            content = await reply.read()
            retry_after = reply.headers.get("retry-after", "")
            refusal = partial(reading.refusal, reply.status, form, content, retry_after=retry_after)
            raise await read_by_size(refusal, content, secrets)
        if streams and form.media_type in streaming.MEDIA_TYPES:
            form, content = await streaming.relay(reply, form, reading, call, secrets)
        else:
            content = await reply.read()
        disposition = reply.headers.get("content-disposition", "")
        if len(content) >= IN_THREAD_FROM and form.is_text:
            success = partial(reading.success, form, content, disposition=disposition)
            if len(content) <= (_MOST_FOR_EXPRESSIONS if reading.result or reading.error_when else LARGE):
                with suppress(NeedsHelper):
                    return success(_too_slow_here)
            return await read_by_size(success, content, secrets)
        return reading.success(form, content, secrets, disposition)


def _too_slow_here() -> Iterable[Secret]:
    """A reply that has to be searched for secrets takes far longer than one that is passed on."""
    raise NeedsHelper
