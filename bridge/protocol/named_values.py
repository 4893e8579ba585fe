"""Find the values of named fields in text that is not JSON: prose, YAML, XML, CSV and Markdown tables."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

type Span = tuple[int, int]

# What follows a field's name, up to the end of its value. A quoted value that was cut short ends with the line.
_QUOTED = r"""\\".*?(?:\\"|$)|"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?|[{\[]"""
_VALUE_FORMS = (
    rf"""\\?["']\]?\s*(?:=>|[:=])\s*({_QUOTED}|[^\s,}}\]]+)""",
    rf"\]?[ \t]*=>?[ \t]*({_QUOTED}|[^\s&]+)",
    rf"\**[ \t]*[:\x{{ff1a}}]\**\s*({_QUOTED}|[^\r\n]+)",
)
_NESTING = re.compile(rb""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|(["'])|([{\[])|([}\]])""", re.DOTALL)
_MAX_INDENT = 200


class NamedValues:
    """`re2` compiles a pattern. Each method yields spans in order, none inside another."""

    def __init__(self, fields: Iterable[str], re2: Callable[[str], Any]) -> None:
        names = "|".join("[ _-]?".join(rf"\x{{{ord(it):x}}}" for it in name) for name in sorted(fields))
        cell = rf'[ "*]*(?:[\w.]*\.)?(?:{names})[ "*]*'
        self.any_name = rf"(?i){names}"
        self.occur_in = re2(self.any_name).search
        self._pair = re2(rf"(?im)(?:^|[^A-Za-z0-9_])({names})(?:{'|'.join(_VALUE_FORMS)})")
        self._element = re2(rf"(?i)<((?:\w+:)?(?:{names}))(?:\s(?:[^<>]*[^<>/])?)?>")
        self._heading = re2(rf"(?im)(?:^|[,;\t|])\x{{feff}}?{cell}(?:[,;\t|]|\r?$)")
        self._cell = re2(rf"(?i)\x{{feff}}?{cell}")

    def after_names(self, text: bytes) -> Iterator[Span]:
        """The value in `name: value`, `name=value` and `"name": value`."""
        end = 0
        while match := self._pair.search(text, end):
            start, end = match.span(match.lastindex)
            if text[start] in b"{[":
                end = _end_of_nested(text, start)
            elif text[start] in b"\"'":
                start, end = start + 1, end - (end - start > 1 and text[end - 1] == text[start])
            elif match.lastindex > len(_VALUE_FORMS):
                end = _end_of_indented(text, match.start(1), start, end)
            yield start, end

    def in_elements(self, text: bytes) -> Iterator[Span]:
        """All that an XML element holds. One that is never closed, as in `--key <ssn>`, ends with the next tag."""
        end, unclosed = 0, set()
        while match := self._element.search(text, end):
            start, name = match.end(), match[1]
            end = -1 if name in unclosed else text.find(b"</" + name + b">", start)
            if end < 0:
                unclosed.add(name)
                end = found if (found := text.find(b"<", start + 1)) >= 0 else len(text)
            yield start, end

    def in_columns(self, text: bytes) -> Iterator[Span]:
        """The cells under a heading. A table's first row fills its header, unlike the line after a list in prose."""
        done = 0
        while match := self._heading.search(text, done):
            header = text.rfind(b"\n", 0, match.start() + 1) + 1
            done = text.find(b"\n", match.start() + 1) + 1 or len(text)
            delimiter = max((b",", b";", b"\t", b"|"), key=text[header:done].count)
            rows = _rows(text, header, delimiter)
            headings = next(rows, [])
            columns = self._named_columns(text, headings)
            for number, row in enumerate(rows if columns and len(headings) > 1 else ()):
                if (number == 0 and len(row) < len(headings)) or (delimiter == b"|" and len(row) == 1):
                    break
                done = row[-1][1]
                # Not the rule under a Markdown header, nor an empty cell.
                yield from (it for at, it in enumerate(row) if at in columns and text[slice(*it)].strip(b" :-"))
                # It may head a second table, or be a row of the first that holds the word.
                columns |= self._named_columns(text, row)

    def _named_columns(self, text: bytes, row: list[Span]) -> set[int]:
        if not (row and self.occur_in(text[row[0][0] : row[-1][1]])):
            return set()
        return {at for at, (start, end) in enumerate(row) if self._cell.fullmatch(text[start:end])}


def _rows(text: bytes, start: int, delimiter: bytes) -> Iterator[list[Span]]:
    row = []
    for cell in _cells(delimiter).finditer(text, start):
        row.append(cell.span(1))
        if cell[2] != delimiter:
            if len(row) > 1 or cell[1] or delimiter == b"|":
                yield row
            row = []


@lru_cache
def _cells(delimiter: bytes) -> re.Pattern[bytes]:
    between = re.escape(delimiter)
    if delimiter == b"|":
        return re.compile(rb"((?>(?:[^|\\\r\n]++|\\\|?)*))(\||\r?\n|\r|\Z)")
    return re.compile(rb'((?>(?: *+"(?:[^"]++|"")*"?)?)[^%b\r\n]*+)(%b|\r?\n|\r|\Z)' % (between, between))


def _end_of_indented(text: bytes, name: int, start: int, end: int) -> int:
    """A name that opens its line, as in YAML, owns the lines that are indented under it and the list that follows."""
    before = text[max(name - _MAX_INDENT, 0) : name].rpartition(b"\n")[2]
    if before.strip(b" \t-"):
        return end
    indent = len(before)
    item = rb"|[ \t]{%d}- " % indent if text.startswith(b"- ", start) else b""
    below = re.compile(rb"(?:[\r\n]++(?:[ \t]{%d}%b)[^\r\n]*+)*" % (indent + 1, item)).match(text, end)
    return below.end() if below else end


def _end_of_nested(text: bytes, start: int) -> int:
    """Where the object or array at `start` ends. If that cannot be told, all that follows is part of it."""
    depth = 0
    for token in _NESTING.finditer(text, start):
        if token[1]:
            break
        depth += bool(token[2]) - bool(token[3])
        if not depth:
            return token.end()
    return len(text)
