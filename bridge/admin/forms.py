"""The kinds of value that requests and replies are made of."""

import json
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from msgspec import Meta

from bridge.protocol.errors import OperatorError
from bridge.protocol.jsonrpc import JsonObject

# PostgreSQL cannot hold a NUL.
Text = Annotated[str, Meta(max_length=2000, pattern=r"^[^\x00]*$")]
Texts = Annotated[list[Text], Meta(min_length=1, max_length=1000)]
Password = Annotated[str, Meta(max_length=4096, extra_json_schema={"format": "password"})]
Moment = Annotated[float, Meta(ge=0, le=1e11, description="Seconds since 1970, UTC.")]


class Form(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """What a request holds. A misspelt field is an error."""


class Paging(Form, frozen=True):
    search: Annotated[Text, Meta(description="Text that some field must contain, in any case.")] = ""
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class Page[T](msgspec.Struct):
    items: list[T]
    total: int


def shaped[T](row: JsonObject, kind: type[T]) -> T:
    """Keep only the fields that `kind` declares."""
    # By way of text: SQLAlchemy's column names are a subclass of str, which msgspec.convert refuses.
    return msgspec.json.decode(json.dumps(row), type=kind)


def page_of[T](rows: Iterable[JsonObject], kind: type[T], paging: Paging) -> Page[T]:
    wanted = paging.search.strip().casefold()
    found = [
        row for row in rows if not wanted or any(wanted in it.casefold() for it in row.values() if isinstance(it, str))
    ]
    shown = found[paging.offset : paging.offset + paging.limit]
    return Page([shaped(row, kind) for row in shown], len(found))


def expiry_note(expires_at: float | None) -> str:
    """For an audit row."""
    return "" if expires_at is None else f", until {datetime.fromtimestamp(expires_at, UTC):%Y-%m-%dT%H:%M:%SZ}"


def check_future(expires_at: float | None) -> None:
    if expires_at is not None and expires_at <= time.time():
        raise OperatorError("The expiry is in the past.")
