"""The record of who called what, and how it ended. It holds no arguments and no results."""

import asyncio
import itertools
import json
import logging
import time
from contextlib import suppress

from sqlalchemy import Connection, select

from bridge.access import tallies
from bridge.database import Database
from bridge.database.tables import api_keys, audit
from bridge.protocol.errors import Unavailable
from bridge.protocol.jsonrpc import encode
from bridge.protocol.values import Call

log = logging.getLogger(__name__)

MAX_BUFFERED = 500_000
MAX_TARGET = 200
# How long a process that is stopping waits for a database that is away.
EXIT_PATIENCE = 10.0

_FLUSH_EVERY = 0.5
# Or sooner, at this many rows: on a shared core, every call waits while a batch is written.
FLUSH_AT = 500
_ROWS_A_STATEMENT = 250
# SQLite has one writer at a time, and a revocation must not wait behind a long backlog.
_ROWS_A_TRANSACTION = 20_000
COLUMNS = [column.name for column in audit.c if column.name != "id"]
_INSERT = f"INSERT INTO audit ({','.join(COLUMNS)}) {{}} ON CONFLICT DO NOTHING"

# The values of COLUMNS, in their order.
type Row = tuple[float, str, str, str, str, str, str, str, float, str]


def storable(target: str, longest: int = MAX_TARGET) -> str:
    """A target is a user's text, of any length and with any character."""
    return target if len(target) <= longest and target.isprintable() else repr(target[:longest])


class AuditLog:
    """Buffers rows and writes them in batches, off the event loop."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._rows: list[Row] = []
        self._due = asyncio.Event()
        self._stopping = False
        # Key ids: used since the last batch, and those whose use this minute is already written.
        self._used: set[str] = set()
        self._noted: set[str] = set()
        self._minute = 0
        self._failing = False

    @property
    def buffered(self) -> int:
        return len(self._rows)

    def require_room(self) -> None:
        if len(self._rows) >= MAX_BUFFERED:
            raise Unavailable("The audit log cannot be written, so calls are refused. Try again shortly.")

    def record(self, call: Call, target: str, outcome: str, seconds: float) -> None:
        context = call.context
        caller = context.caller
        who = caller.user, caller.key_prefix, context.address, context.transport
        self._rows.append((time.time(), *who, call.request.method, storable(target), outcome, seconds * 1000, call.id))
        if len(self._rows) == FLUSH_AT:
            self._due.set()

    def note_use(self, key_id: str) -> None:
        self._used.add(key_id)

    async def run(self) -> None:
        """Write batches until `stop`, and then the last one."""
        while not self._stopping:
            with suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_EVERY):
                    await self._due.wait()
            self._due.clear()
            await self._flush()
        await self._flush()
        while self._rows:
            await asyncio.sleep(_FLUSH_EVERY)
            await self._flush()

    async def stop(self, running: asyncio.Task[None]) -> None:
        """End the task of `run`. What it cannot write in time goes to the log."""
        self._stopping = True
        self._due.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(running, EXIT_PATIENCE)
        for row in self._rows:
            log.error("Audit row not written before exit: %s", json.dumps(dict(zip(COLUMNS, row, strict=True))))

    async def _flush(self) -> None:
        if (minute := int(time.time() // 60)) != self._minute:
            self._minute, self._noted = minute, set()
        owed, used = len(self._rows), self._used - self._noted
        self._used = set()
        while owed > 0 or used:
            rows = self._rows[:_ROWS_A_TRANSACTION]
            try:
                await asyncio.to_thread(self._write, rows, used)
            except Unavailable as error:
                if not self._failing:
                    log.warning("Audit rows wait for the database: %r", error.__cause__)
                self._failing = True
                self._used |= used
                return
            del self._rows[: len(rows)]
            self._noted |= used
            owed, used, self._failing = owed - len(rows), set(), False

    def _write(self, rows: list[Row], used: set[str]) -> None:
        with self._database.write() as db:
            insert(db, rows)
            _note_last_use(db, sorted(used))


def _note_last_use(db: Connection, key_ids: list[str]) -> None:
    for part in itertools.batched(key_ids, _ROWS_A_STATEMENT, strict=False):
        named = select(api_keys.c.id).where(api_keys.c.id.in_(part))
        # Locked in order, so that two replicas cannot deadlock.
        locked = named.order_by(api_keys.c.id).with_for_update().correlate(None)
        db.execute(api_keys.update().where(api_keys.c.id.in_(locked)).values(last_used_at=time.time()))


def insert(db: Connection, rows: list[Row]) -> None:
    """Rows that are there already are passed over, so a batch whose commit went unanswered can be written again."""
    inserted = (_insert_values if db.dialect.name == "sqlite" else _insert_json)(db, rows)
    # Those are at the front, and were counted the first time.
    new = rows[len(rows) - inserted :]
    tallies.add(db, [(at, outcome, ms) for at, _, _, _, _, action, _, outcome, ms, _ in new if action == "tools/call"])


def _insert_values(db: Connection, rows: list[Row]) -> int:
    # Many rows a statement: with one each, this thread would fight the event loop for the GIL at every row.
    marks = f"({','.join('?' * len(COLUMNS))})"
    inserted = 0
    for part in itertools.batched(rows, _ROWS_A_STATEMENT, strict=False):
        statement = _INSERT.format(f"VALUES {','.join([marks] * len(part))}")
        inserted += db.exec_driver_sql(statement, tuple(itertools.chain.from_iterable(part))).rowcount
    return inserted


def _insert_json(db: Connection, rows: list[Row]) -> int:
    # One parameter for them all: psycopg spends 3 microseconds of Python on each.
    cells = (f"(r->>{at})::{audit.c[name].type.compile(db.dialect)}" for at, name in enumerate(COLUMNS))
    statement = _INSERT.format(f"SELECT {','.join(cells)} FROM jsonb_array_elements(%s::jsonb) AS r")  # noqa: S608
    return db.exec_driver_sql(statement, (encode(rows).decode(),)).rowcount
