"""Check the records of a file of keys, and turn them into rows to import."""

import math
import re
from collections.abc import Collection
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec

from bridge.access import keys, users
from bridge.access.key_files import ATTRIBUTE, BadLine, Record, records
from bridge.protocol.errors import OperatorError
from bridge.protocol.names import check_pattern, portable_pattern

MAX_ROWS = 250_000
MIN_KEY = 8

_FAULTS_SHOWN = 10
_SHA256 = re.compile(r"(?:sha256:|\\x)?([0-9a-f]{64})")
# What a spreadsheet makes of a long number, and what a console shows in place of a key.
_MANGLED = re.compile(r"\d[.,]\d+E\+\d+$|.*(?:\*\*\*|\.\.\.)")
_YEAR_FIRST = re.compile(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T]+(\d\d?)(?=:))?")
_YES, _NO = ("true", "yes", "y", "t", "1"), ("false", "no", "n", "f", "0")
_LIVE = ("", "active", "enabled", "valid", *_YES)
_DEAD = ("revoked", "disabled", "inactive", "expired", "deleted", "suspended", "blocked", *_NO)


class Row(msgspec.Struct, frozen=True, gc=False):
    """None is for what the file does not say."""

    line: int
    user: str
    sha256: str
    # Empty if the file has only the digest.
    key: str
    live: bool
    # Infinite for never.
    expires_at: float | None
    tools: tuple[str, ...] | None
    # The cell under `tools` is blank, which is not the same as a list of none.
    tools_blank: bool
    attributes: dict[str, str]
    allow_in_url: bool | None


def read(text: str, ignored: Collection[str] = ()) -> list[Row]:
    """One row for each key. Raises OperatorError with the first faults, each by its line."""
    rows: dict[str, Row] = {}
    faults = []
    try:
        for line, record in records(text, ignored):
            try:
                row = _row(line, record)
                first = rows.setdefault(row.sha256, row)
                if first is not row and first != msgspec.structs.replace(row, line=first.line):
                    raise ValueError(f"line {first.line} has the same key, and says something else of it")
            except (ValueError, OperatorError) as error:
                faults.append(BadLine(line, error))
            if len(rows) > MAX_ROWS:
                raise BadLine(line, f"a file may hold {MAX_ROWS} keys. Split it")
    except BadLine as error:
        faults.append(error)
    refuse(faults)
    if not rows:
        raise OperatorError("The file holds no keys.")
    return list(rows.values())


def refuse(faults: list[BadLine]) -> None:
    if faults:
        more = [f"and {len(faults) - _FAULTS_SHOWN} more"] if len(faults) > _FAULTS_SHOWN else []
        raise OperatorError("\n".join(["Nothing was imported.", *map(str, faults[:_FAULTS_SHOWN]), *more]))


def _row(line: int, record: Record) -> Row:
    key, status, tools = _text(record, "key"), _text(record, "status").lower(), record.get("tools")
    if status not in _LIVE and status not in _DEAD:
        raise ValueError("`status` must be active or revoked")
    in_url = _text(record, "allow_in_url").lower()
    if in_url and in_url not in _YES and in_url not in _NO:
        raise ValueError("`allow_in_url` must be true or false")
    blank = "tools" in record and tools in (None, "")
    return Row(
        line,
        users.check_new_name(_text(record, "user")),
        _digest(key, _text(record, "sha256")),
        key,
        status in _LIVE,
        _moment(_text(record, "expires")) if "expires" in record else None,
        None if tools is None or blank else _patterns(tools),
        blank,
        _attributes(record),
        in_url in _YES if "allow_in_url" in record else None,
    )


def _text(record: Record, column: str) -> str:
    value = record.get(column)
    return value.strip() if type(value) is str else _written(value, column)


def _written(value: Any, of: str) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"`{of}` must be text or a number")
    if isinstance(value, str) and "\0" in value:
        raise ValueError(f"`{of}` holds a NUL character")
    return value if isinstance(value, str) else "" if value is None else str(value).lower()


def _digest(key: str, sha256: str) -> str:
    given = _SHA256.fullmatch(sha256.lower())
    if sha256 and not given:
        raise ValueError("`sha256` must be 64 hexadecimal digits")
    if not key:
        if not given:
            raise ValueError("it has neither a key nor a SHA-256")
        return given[1]
    if _MANGLED.match(key):
        raise ValueError("the key is masked, or a spreadsheet has rounded it. Export it whole, as text")
    if len(key) < MIN_KEY or not keys.SENDABLE.fullmatch(key):
        raise ValueError(f"a key must be {MIN_KEY} to {keys.MAX_LENGTH} ASCII characters, with no spaces")
    digest = keys.digest(key)
    if given and given[1] != digest:
        raise ValueError("`sha256` is not the SHA-256 of `key`")
    return digest


def _moment(text: str) -> float:
    if text.lower() in ("", "never", "null", "none", "\\n"):
        return math.inf
    if unix := re.fullmatch(r"(\d{10})(\.\d+|\d{3})?", text):
        return float(unix[1])
    # Spreadsheets write 2030/1/31 9:30.
    padded = _YEAR_FIRST.sub(lambda it: f"{it[1]}-{it[2]:0>2}-{it[3]:0>2}" + (f"T{it[4]:0>2}" if it[4] else ""), text)
    try:
        moment = datetime.fromisoformat(padded.removesuffix(" UTC"))
    except ValueError:
        raise ValueError(
            "`expires` must be a date with the year first (2030-01-31, 2030-01-31T12:00:00+08:00), "
            "Unix time in seconds or milliseconds, or blank for never"
        ) from None
    # Exports write 9999-12-31 for never.
    return math.inf if moment.year == 9999 else (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _patterns(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        return _patterns_in(value)
    if not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
        raise ValueError("`tools` must be a list of names")
    return _checked(tuple(value))


@lru_cache(maxsize=1024)
def _patterns_in(text: str) -> tuple[str, ...]:
    """Names with anything usual between them, or a list as JSON, Python or PostgreSQL writes it."""
    return _checked(tuple(re.findall(r"""[^\s,;|\uff0c\uff1b\u3001"'\[\]{}]+""", text)))


@lru_cache(maxsize=1024)
def _checked(patterns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted({portable_pattern(check_pattern(pattern.strip())) for pattern in patterns}))


def _attributes(record: Record) -> dict[str, str]:
    """An empty value removes its attribute."""
    given = record.get("attributes") or {}
    try:
        attributes = msgspec.json.decode(given) if isinstance(given, str) else given
    except ValueError, RecursionError:
        attributes = None
    if not isinstance(attributes, dict):
        raise ValueError(f"`attributes` must be a JSON object. Or give each a column, named {ATTRIBUTE}NAME")
    columns = {name.removeprefix(ATTRIBUTE): value for name, value in record.items() if name.startswith(ATTRIBUTE)}
    return {name: _written(value, ATTRIBUTE + name[:40]) for name, value in (attributes | columns).items()}
