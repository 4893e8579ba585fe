"""Who still uses legacy SSE, so that an operator can tell when `legacy_sse: false` would hurt nobody."""

import asyncio
import time
from contextlib import suppress

from sqlalchemy import Connection, select, text, tuple_

from bridge.core.stream import Stream
from bridge.core.streams import Streams
from bridge.database import Database
from bridge.database.tables import legacy_clients
from bridge.protocol.errors import Unavailable
from bridge.protocol.jsonrpc import JsonObject

NOTE_EVERY = 10
# Clients choose their own names. Past these limits, a user's oldest are forgotten, and further ones wait their turn.
MAX_PER_USER = 100
MAX_WAITING = 50_000

_REFRESH = 600
_SEEN = text(
    "INSERT INTO legacy_clients VALUES (:user, :client, :version, :at, :at) "
    "ON CONFLICT (user_name, client, version) DO UPDATE SET last_seen_at = excluded.last_seen_at"
)

# A user, and a client's name and version.
type Use = tuple[str, str, str]


class LegacyUse:
    """A stream is noted while it is open and when it closes: by then its client has said who it is."""

    def __init__(self, database: Database, streams: Streams) -> None:
        self._database = database
        self._streams = streams
        self._waiting: set[Use] = set()
        self._written: set[Use] = set()
        self._period = 0

    def note(self, stream: Stream) -> None:
        if stream.session.transport == "sse" and len(self._waiting) < MAX_WAITING:
            client = stream.session.client_info
            self._waiting.add((stream.caller.user, client.get("name", ""), client.get("version", "")))

    async def flush(self) -> None:
        for stream in self._streams:
            self.note(stream)
        if (period := int(time.time() // _REFRESH)) != self._period or len(self._written) > MAX_WAITING:
            self._period, self._written = period, set()
        self._waiting -= self._written
        if uses := set(self._waiting):
            with suppress(Unavailable):
                await asyncio.to_thread(self._write, uses)
                self._written |= uses
                self._waiting -= uses

    def _write(self, uses: set[Use]) -> None:
        now, table = time.time(), legacy_clients.c
        # In order, so that two replicas cannot deadlock.
        rows = [
            {"user": user, "client": client, "version": version, "at": now}
            for user, client, version in sorted(tuple(map(_printable, use)) for use in uses)
        ]
        crowded = text("SELECT user_name FROM legacy_clients GROUP BY user_name HAVING count(*) > :most")
        with self._database.write() as db:
            db.execute(_SEEN, rows)
            for user in db.scalars(crowded, {"most": MAX_PER_USER}).all():
                theirs = table.user_name == user
                newest = select(table.client, table.version).where(theirs).order_by(table.last_seen_at.desc())
                older = tuple_(table.client, table.version).not_in(newest.limit(MAX_PER_USER))
                db.execute(legacy_clients.delete().where(theirs, older))


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def listing(db: Connection) -> list[JsonObject]:
    """Each client and version with its users, the most recently seen first."""
    clients: dict[tuple[str, str], JsonObject] = {}
    newest_first = select(legacy_clients).order_by(legacy_clients.c.last_seen_at.desc())
    for user, client, version, first, last in db.execute(newest_first):
        new = {"client": client, "version": version, "users": [], "first_seen_at": first, "last_seen_at": last}
        row = clients.setdefault((client, version), new)
        row["users"].append(user)
        row["first_seen_at"] = min(row["first_seen_at"], first)
    return list(clients.values())
