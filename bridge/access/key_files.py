"""Split a CSV or JSON Lines file of keys into records. No message quotes a value: any of them may be a key."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

import msgspec

type Record = dict[str, Any]

ATTRIBUTE = "attributes."
# Each column, with the other names that exports give it.
COLUMNS = {
    "user": ("username", "user_name"),
    "key": ("api_key", "apikey"),
    "sha256": ("sha_256", "key_sha256", "key_hash"),
    "expires": ("expires_at", "expiry", "expire_at"),
    "status": ("active", "is_active", "enabled"),
    "tools": (),
    "attributes": (),
    "allow_in_url": (),
}

_BY_NAME = {name: column for column, others in COLUMNS.items() for name in (column, *others)}
_DELIMITERS = ",;\t"


class BadLine(ValueError):
    def __init__(self, number: int, cause: object) -> None:
        super().__init__(f"line {number}: {cause}")


def records(text: str, ignored: Collection[str] = ()) -> Iterator[tuple[int, Record]]:
    """Yield each record with its line number, by our names for its columns."""
    if text.lstrip().startswith("["):
        raise BadLine(1, "this is a JSON array. Write one object a line, as `jq -c '.[]'` does")
    read = _json_lines if text.lstrip().startswith("{") else _csv
    return read(io.StringIO(text, newline=None), frozenset(map(_plain, ignored)))


def _json_lines(lines: io.StringIO, ignored: frozenset[str]) -> Iterator[tuple[int, Record]]:
    decode = msgspec.json.Decoder(Record).decode
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                written = decode(line)
                columns = _columns(tuple(written), ignored)
            except (msgspec.DecodeError, RecursionError) as error:
                raise BadLine(number, f"expected one whole JSON object a line ({error})") from None
            except ValueError as error:
                raise BadLine(number, error) from None
            yield number, {column: value for column, value in zip(columns, written.values(), strict=True) if column}


def _csv(lines: io.StringIO, ignored: frozenset[str]) -> Iterator[tuple[int, Record]]:
    header = next((line for line in lines if line.strip()), "")
    lines.seek(0)
    reader = csv.reader(lines, delimiter=max(_DELIMITERS, key=header.count), skipinitialspace=True, strict=True)
    columns: tuple[str | None, ...] = ()
    try:
        for row in reader:
            if not any(cells := [cell.strip() for cell in row]):
                continue
            if not columns:
                columns = _columns(tuple(cells), ignored)
                unnamed = [index for index, name in enumerate(cells) if not name]
            elif len(cells) < len(columns):
                # A row that was cut short could have lost its expiry or its status.
                raise ValueError(f"it has {len(cells)} cells, and the header has {len(columns)}")
            elif any(cells[len(columns) :]) or any(cells[index] for index in unnamed):
                raise ValueError("it has a cell with no column name. Put quotes around a cell that holds a comma")
            else:
                yield reader.line_num, {column: cell for column, cell in zip(columns, cells, strict=False) if column}
    except (ValueError, csv.Error) as error:
        raise BadLine(reader.line_num, error) from None


@lru_cache(maxsize=256)
def _columns(names: tuple[str, ...], ignored: frozenset[str]) -> tuple[str | None, ...]:
    """Our name for each of these, or None to pass it over."""
    known = [None if _plain(name) in ignored else _column(name) for name in names]
    if "user" not in known or not {"key", "sha256"}.intersection(known):
        raise ValueError("expected the column names here, with `user` and either `key` or `sha256` among them")
    for name, column in zip(names, known, strict=True):
        # Passing over a misspelt `expires` or `status` would make dead keys work.
        if name and column is None and _plain(name) not in ignored:
            raise ValueError(
                f"the column {name[:40]!r} is unknown. Name it as one of {', '.join(COLUMNS)} or {ATTRIBUTE}NAME, "
                "or pass it over with --ignore"
            )
    if doubled := [column for column, count in Counter(known).items() if column and count > 1]:
        raise ValueError(f"two columns mean {doubled[0]!r}")
    return tuple(known)


def _column(name: str) -> str | None:
    if name.lower().startswith(ATTRIBUTE) and (attribute := name[len(ATTRIBUTE) :]):
        return ATTRIBUTE + attribute
    return _BY_NAME.get(_plain(name))


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())).lower()
