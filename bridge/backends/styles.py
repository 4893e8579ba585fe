"""Write a JSON value into a path, query, header or form, in the styles that OpenAPI defines."""

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from bridge.protocol.errors import BadArguments
from bridge.protocol.jsonrpc import encode

type Escape = Callable[[str], str]

_PIECE = 65536
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}
# Some servers decode an escaped slash before they route, and some drop what follows a semicolon.
_DOT_SEGMENT = re.compile(r"(?:\A|%2F|%5C)\.\.?(?:\Z|%2F|%5C|%3B|;)")


def percent(text: str) -> str:
    if len(text) <= _PIECE:
        return quote(text, safe="")
    # Between pieces, a thread that does this lets the event loop run.
    return "".join(percent(text[start : start + _PIECE]) for start in range(0, len(text), _PIECE))


def as_text(value: Any) -> str:
    """Anything but text is written as JSON, which gives `true`, `false` and exact digits."""
    return value if isinstance(value, str) else encode(value).decode()


def joined(name: str, value: Any, style: str, explode: bool, escape: Escape) -> str:
    """The styles `simple`, `label` and `matrix`, which make one piece of text."""
    if style == "matrix":
        return "".join(
            f";{escape(key)}={it}".removesuffix("=") for key, it in pairs(name, value, "form", explode, escape)
        )
    lead = "." if style == "label" else ""
    if explode and isinstance(value, dict):
        items = [f"{escape(key)}={escape(as_text(it))}" for key, it in value.items() if it is not None]
    else:
        items = [escape(as_text(it)) for it in _flat(value)]
    return lead + ((explode and lead) or ",").join(items)


def pairs(name: str, value: Any, style: str, explode: bool, escape: Escape) -> Iterator[tuple[str, str]]:
    """The styles of a query or form. Values come out escaped, and names do not."""
    if style == "deepObject" and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from pairs(f"{name}[{key}]", item, style, explode, escape)
    elif explode and isinstance(value, dict):
        for key, item in value.items():
            yield from ((key, escape(as_text(it))) for it in _flat(item if isinstance(item, list) else [item]))
    elif explode:
        yield from ((name, escape(as_text(it))) for it in _flat(value))
    elif items := _flat(value):
        delimiter = escape(_DELIMITERS[style]) if style in _DELIMITERS else ","
        yield name, delimiter.join(escape(as_text(it)) for it in items)


def _flat(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [part for key, item in value.items() if item is not None for part in (key, item)]
    return [it for it in (value if isinstance(value, list) else [value]) if it is not None]


def require_segment(segment: str, argument: str) -> str:
    """Refuse an escaped path segment that would name another resource than the one in its place."""
    if not segment or _DOT_SEGMENT.search(segment):
        raise BadArguments(f"Invalid arguments: {argument}: a value in the path cannot be empty, or be `.` or `..`")
    return segment
