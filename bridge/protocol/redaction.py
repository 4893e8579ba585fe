"""Hide what an operator has named, by field or by pattern, in anything that goes from a backend to a caller."""

import base64
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, cast

import msgspec
lazy import re2

from bridge.protocol.jsonrpc import JsonObject, encode
from bridge.protocol.named_values import NamedValues, Span

MARK = "[redacted]"

# A fraction stays as it was written. Integers of any length are exact anyway.
decode_exactly = msgspec.json.Decoder(float_hook=msgspec.Raw).decode

_MARK = MARK.encode()
_JSON_START = r'^[ \t-\r]*[{\["]'
_OPENS_JSON = re.compile(_JSON_START.encode())
_SEPARATORS = re.compile(r"[\s_-]+")
_TEXT_MEDIA = re.compile(r"^text/|json|xml|yaml")
_NO_MATCH = [0]
_SHORT_NAME = 64
_SERIES = 4
_NUMBERS = (int, float, Decimal, msgspec.Raw)
# What could match differently on a line of a text than on a text of its own.
_NOT_BY_LINE = re.compile(r"\\[Az]|\(\?\w*-")
_BLOCK_TEXT = ("text", "uri", "name", "title", "description")


def plain_name(name: str) -> str:
    """The same for `api_key`, `apiKey` and `API-Key`."""
    return _SEPARATORS.sub("", name).casefold()


def _quiet_options() -> Any:
    """Left to itself, RE2 writes its errors to stderr."""
    options = re2.Options()
    options.log_errors = False
    return options


def compile_pattern(pattern: str) -> Any:
    """RE2 takes linear time, so no pattern and no reply can stall the bridge. Raises ValueError."""
    try:
        return re2.compile(pattern.encode(), _quiet_options())
    except re2.error as error:
        raise ValueError(f"not a regular expression in RE2 syntax: {error.args[0].decode(errors='replace')}") from error


def _screen(patterns: Iterable[str]) -> Callable[[bytes], list[int] | None]:
    """Tries all `patterns` in one pass, and gives _NO_MATCH only if it is sure that none matches."""
    together = re2.Set.SearchSet(_quiet_options())
    try:
        # The empty pattern always matches, which tells a finished search from one that has run out of memory.
        for each in ("", *patterns):
            together.Add(each.encode())
        together.Compile()
    except re2.error:
        return lambda _: None
    return cast("Callable[[bytes], list[int] | None]", together.Match)


class Redactor:
    """Nothing that is given to it is changed in place."""

    def __init__(self, fields: Iterable[str], patterns: Iterable[str]) -> None:
        self._given = fields, patterns = tuple(fields), tuple(patterns)
        self._fields = frozenset(map(plain_name, fields))
        self._patterns = [compile_pattern(each) for each in patterns]
        self._named = NamedValues(self._fields, compile_pattern) if self._fields else None
        # Most strings and numbers hold nothing to hide, and one search shows it.
        self._screen = _screen([_JSON_START, *patterns, *([self._named.any_name] if self._named else ())])
        self._by_line = None
        if not any(map(_NOT_BY_LINE.search, patterns)):
            self._by_line = [compile_pattern(f"(?m){each}") for each in patterns]
        # A document repeats a few short names many times.
        self._judge_short_name = lru_cache(maxsize=256)(self._judge_name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Redactor, self._given

    def hides(self, field: str) -> bool:
        return plain_name(field.rpartition(".")[2]) in self._fields

    def result(self, result: JsonObject) -> JsonObject:
        """A result of `tools/call`, `resources/read`, `prompts/get` or `completion/complete`."""
        # The text block and the structured content are usually one document.
        body = cache(self.body)
        hidden = dict(result)
        for field in result.keys() & {"content", "contents"}:
            hidden[field] = [self._block(block, body) for block in result[field]]
        if "messages" in result:
            hidden["messages"] = [{**it, "content": self._block(it["content"], body)} for it in result["messages"]]
        for field in result.keys() & {"structuredContent", "description", "completion", "_meta"}:
            value = result[field]
            hidden[field] = msgspec.Raw(body(bytes(value))) if isinstance(value, msgspec.Raw) else self.value(value)
        return hidden

    def text(self, text: str) -> str:
        return self.body(text.encode(errors="replace")).decode(errors="replace")

    def body(self, body: bytes) -> bytes:
        """JSON stays JSON, with its digits as they were. What holds nothing to hide stays byte for byte."""
        if not _OPENS_JSON.match(body):
            return self._prose(body)
        try:
            value = decode_exactly(body)
            hidden = self.value(value)
        except ValueError, RecursionError:
            return b"\n".join(map(self.body, body.split(b"\n"))) if _is_json_lines(body) else self._prose(body)
        # Decoding drops the first of two equal keys, so the text is looked at too.
        return body if hidden == value and self._prose(body) == body else encode(hidden)

    def value(self, value: Any) -> Any:
        """Any JSON value. JSON inside its strings is redacted as JSON."""
        if isinstance(value, str):
            return value if self._screen(value.encode(errors="replace")) == _NO_MATCH else self.text(value)
        if isinstance(value, dict):
            return self._object(value)
        if isinstance(value, list):
            return value[:] if self._are_harmless_numbers(value) else [self.value(item) for item in value]
        if isinstance(value, bool) or not isinstance(value, _NUMBERS):
            return value
        if self._screen(written := encode(value)) == _NO_MATCH:
            return value
        if _OPENS_JSON.match(written):
            return self.value(decode_exactly(written))
        return value if (hidden := self._matches(written)) == written else hidden.decode()

    def _are_harmless_numbers(self, items: list[Any]) -> bool:
        """One search clears a whole series, such as an embedding."""
        if self._by_line is None or len(items) < _SERIES or not {*map(type, items)}.issubset(_NUMBERS):
            return False
        lines = encode(items)[1:-1].replace(b",", b"\n")
        return not lines.translate(None, b"0123456789+-.eE\n") and not any(it.search(lines) for it in self._by_line)

    def _object(self, value: JsonObject) -> JsonObject:
        hidden: JsonObject = {}
        for name, item in value.items():
            shown, is_secret = self._judge_short_name(name) if len(name) <= _SHORT_NAME else self._judge_name(name)
            hidden[f"{shown} {len(hidden)}" if shown in hidden else shown] = MARK if is_secret else self.value(item)
        return hidden

    def _judge_name(self, name: str) -> tuple[str, bool]:
        """A member's name as it may be shown, and whether its value is hidden."""
        return self._matches(name.encode()).decode(errors="replace"), self.hides(name)

    def _block(self, block: JsonObject, body: Callable[[bytes], bytes]) -> JsonObject:
        hidden = dict(block)
        for field in _BLOCK_TEXT:
            if isinstance(block.get(field), str):
                hidden[field] = body(block[field].encode()).decode(errors="replace")
        if "blob" in block and _TEXT_MEDIA.search(block.get("mimeType", "")):
            hidden["blob"] = base64.b64encode(body(base64.b64decode(block["blob"]))).decode()
        if "resource" in block:
            hidden["resource"] = self._block(block["resource"], body)
        if "_meta" in block:
            hidden["_meta"] = self.value(block["_meta"])
        return hidden

    def _prose(self, text: bytes) -> bytes:
        if (named := self._named) and named.occur_in(text):
            for spans in (named.in_columns, named.in_elements, named.after_names):
                text = _marked(text, spans(text))
        return self._matches(text)

    def _matches(self, text: bytes) -> bytes:
        for pattern in self._patterns:
            if pattern.search(text):
                text = pattern.sub(lambda match: _MARK if match[0] else b"", text)
        return text


def _marked(text: bytes, spans: Iterable[Span]) -> bytes:
    kept, done = [], 0
    for start, end in spans:
        kept.append(text[done:start])
        done = end
    return _MARK.join([*kept, text[done:]])


def _is_json_lines(body: bytes) -> bool:
    try:
        return len([decode_exactly(line) for line in body.split(b"\n") if line.strip()]) > 1
    except ValueError, RecursionError:
        return False
