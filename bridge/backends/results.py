"""What is done to a result on its way to the caller: redact, cut to size, check against the output schema."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from bridge.backends.arguments import describe_faults
from bridge.backends.schema import Schema
from bridge.protocol.content import UNPORTABLE, is_portable
from bridge.protocol.errors import BridgeError
from bridge.protocol.inputs import InputRequired, redacted_questions
from bridge.protocol.jsonrpc import JsonObject, encode
from bridge.protocol.offload import IN_THREAD_FROM, LARGE, NeedsHelper, run_in_helper, run_search
from bridge.protocol.redaction import Redactor
from bridge.protocol.shaping import text_block
from bridge.protocol.values import Call

_ROOM_FOR_MARK = 100


@dataclass(frozen=True, slots=True)
class ResultRules:
    """With a redactor alone, it serves resources and prompts too."""

    redactor: Redactor | None
    max_bytes: int | None = None
    schema: Schema | None = None

    async def apply(self, call: Call, answer: Awaitable[JsonObject]) -> JsonObject:
        """Await a backend's answer. Its progress, log messages and errors are redacted like its result."""
        call.redactor = self.redactor
        try:
            result = await answer
        except InputRequired as needed:
            if self.redactor:
                asked = needed.questions
                needed.questions = await run_search(partial(redacted_questions, asked, self.redactor), asked)
            raise
        except BridgeError as error:
            if self.redactor:
                told = [error.message, error.data]
                error.message, error.data = await run_search(partial(self.redactor.value, told), told)
                error.args = (error.message,)
            raise
        size, finish = _size(result), partial(self._finish, result)
        if size <= LARGE or not (self.redactor or self.schema):
            with suppress(NeedsHelper):
                return finish() if size < IN_THREAD_FROM else await asyncio.to_thread(finish)
        return await run_in_helper(finish)

    def _finish(self, result: JsonObject) -> JsonObject:
        # Before the cut, which could leave half a match.
        if self.redactor:
            result = self.redactor.result(result)
        if "content" not in result:
            return result
        cut = self.max_bytes and _truncated(result, self.max_bytes)
        if not self.schema or result.get("isError"):
            return cut or result
        if cut:
            # Clients refuse a success that lacks the structured content which the tool has promised.
            return cut | {"isError": True}
        return _checked(result, self.schema)


def _size(result: JsonObject) -> int:
    """Exact, unless the text alone shows that it is too large to encode in passing."""
    text = sum(len(block["text"]) for block in result.get("content", ()) if block["type"] == "text")
    return text if text > LARGE else len(encode(result))


def _checked(result: JsonObject, schema: Schema) -> JsonObject:
    faults = "it is not JSON"
    with suppress(ValueError, RecursionError, LookupError):
        whole = "structuredContent" in result
        document = encode(result["structuredContent"]) if whole else result["content"][0]["text"].strip().encode()
        if not is_portable(document):
            faults = UNPORTABLE
        elif schema.fits(plain := msgspec.json.decode(document)):
            return result if whole else result | {"structuredContent": msgspec.Raw(document)}
        else:
            faults = describe_faults(schema.validator, plain)
    reason = text_block(f"The tool ran, but its result does not fit its output schema: {faults}")
    return {"content": [reason, *result["content"]], "isError": True}


def _truncated(result: JsonObject, limit: int) -> JsonObject | None:
    """None if it fits. Structured content is whole or absent."""
    structured = encode(result["structuredContent"]) if "structuredContent" in result else b""
    blocks = result["content"] or [text_block(structured.decode())]
    sizes = [len(block["text"].encode() if block["type"] == "text" else encode(block)) for block in blocks]
    size = max(sum(sizes), len(structured))
    if size <= limit:
        return None
    kept, room = [], limit - _ROOM_FOR_MARK
    for block, block_size in zip(blocks, sizes, strict=True):
        if block_size <= room:
            kept.append(block)
            room -= block_size
        elif block["type"] == "text":
            # Part of a number would read as another number.
            kept.append(text_block(block["text"].encode()[:room].decode(errors="ignore").rstrip("0123456789.eE+-")))
            break
    mark = f"[truncated: the result has {size} bytes, and the limit is {limit}]"
    # In the same block, for clients that show only one.
    if kept and kept[-1]["type"] == "text":
        mark = f"{kept.pop()['text']}\n{mark}"
    rest = {field: value for field, value in result.items() if field != "structuredContent"}
    return rest | {"content": [*kept, text_block(mark)]}


def allowing_redaction(schema: Any, hides: Callable[[str], bool]) -> Any:
    """An output schema in which a hidden field may hold the mark, whatever its type was."""
    if isinstance(schema, list):
        return [allowing_redaction(each, hides) for each in schema]
    if not isinstance(schema, dict):
        return schema
    allowed = {keyword: allowing_redaction(each, hides) for keyword, each in schema.items()}
    if isinstance(properties := allowed.get("properties"), dict):
        hidden = {"type": "string", "description": "Redacted."}
        allowed["properties"] = {name: hidden if hides(name) else each for name, each in properties.items()}
    return allowed
