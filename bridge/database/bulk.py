"""Read and write many rows quickly. They travel as one JSON value a statement, which the database builds or splits."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from typing import Any

import msgspec
from sqlalchemy import Connection, Select, Table, Text, cast, func, text

_ROWS_A_STATEMENT = 20_000

# All have the same columns, whose names are ours and never a user's.
Rows = Sequence[Mapping[str, Any]]


def insert(db: Connection, table: Table, rows: Rows) -> None:
    for source, part in _parts(db, table, rows):
        columns = ", ".join(f'"{name}"' for name in rows[0])
        db.execute(text(f"INSERT INTO {table.name} ({columns}) SELECT {columns} FROM {source}"), part)  # noqa: S608


def update(db: Connection, table: Table, rows: Rows) -> None:
    """Each row names the one that it changes by `id`."""
    for source, part in _parts(db, table, rows):
        changes = ", ".join(f'"{name}" = given."{name}"' for name in rows[0] if name != "id")
        db.execute(text(f"UPDATE {table.name} SET {changes} FROM {source} WHERE {table.name}.id = given.id"), part)  # noqa: S608


def _parts(db: Connection, table: Table, rows: Rows) -> Iterator[tuple[str, dict[str, str]]]:
    if not rows:
        return
    if db.dialect.name == "sqlite":
        # In KiB. With the default of 2 MiB, indexes of random ids are written out again and again.
        db.exec_driver_sql("PRAGMA cache_size = -65536")
        picked = ", ".join(f"json_extract(value, '$.{name}') AS \"{name}\"" for name in rows[0])
        source = f"(SELECT {picked} FROM json_each(:rows)) AS given"  # noqa: S608
    else:
        source = f"json_populate_recordset(CAST(NULL AS {table.name}), CAST(:rows AS json)) AS given"
    for part in batched(rows, _ROWS_A_STATEMENT, strict=False):
        yield source, {"rows": msgspec.json.encode(part).decode()}


def fetch(db: Connection, query: Select[*tuple[Any, ...]]) -> list[list[Any]]:
    """Fetched singly, each row would wait for a busy event loop to give up the GIL."""
    on_sqlite = db.dialect.name == "sqlite"
    gather, row = (func.json_group_array, func.json_array) if on_sqlite else (func.json_agg, func.json_build_array)
    document = db.scalar(query.with_only_columns(cast(gather(row(*query.selected_columns)), Text)))
    return msgspec.json.decode(document or "[]", type=list[list[Any]])
