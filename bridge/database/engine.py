"""Connections and transactions on SQLite or PostgreSQL. No SQLAlchemy error gets past this module."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Concatenate, Self

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, select, text
from sqlalchemy.exc import ArgumentError, SQLAlchemyError
lazy from alembic import command, config, util

from bridge.database.tables import installation
from bridge.protocol.errors import OperatorError, Unavailable

# A process trusts what it has read of the access tables for this long, and a writer waits as long after its commit.
FRESH_FOR = 0.25
# How long a request waits for the database before it is told of an outage.
PATIENCE = 3.0
FORMAT = "1"
OUT_OF_REACH = "The database is out of reach. Try again shortly."

_DAMAGED = "A database is damaged. If it is the bridge's, stop that, move the file aside, and run `db restore`."
_THREADS = 4
_LOCK_SECONDS = 30
_MIGRATION_LOCK = 0x6D6370


class Database:
    def __init__(self, url: str | URL) -> None:
        try:
            parsed = make_url(url)
        except ArgumentError, ValueError:
            parsed = URL.create("")
        self.file = Path(parsed.database) if parsed.drivername == "sqlite" and parsed.database else None
        if self.file:
            self.engine, self.description = _sqlite(self.file), f"SQLite at {self.file}"
        elif parsed.drivername in ("postgresql", "postgres", "postgresql+psycopg"):
            self.engine = _postgresql(parsed)
            self.description = f"PostgreSQL at {parsed.host or 'localhost'}:{parsed.port or 5432}/{parsed.database}"
        else:
            raise OperatorError("database: expected sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME")
        self._inode = self._inode_now()
        self._closed = False
        self._threads = ThreadPoolExecutor(_THREADS, "database")

    @classmethod
    def at(cls, file: Path) -> Self:
        return cls(URL.create("sqlite", database=str(file)))

    @contextmanager
    def read(self) -> Iterator[Connection]:
        # Open connections would go on reading the old file, and never see a key revoked in the new one.
        if self._inode_now() != self._inode:
            raise Unavailable(OUT_OF_REACH) from OSError(f"{self.file} was moved or replaced. Restart the bridge.")
        try:
            with self.engine.connect() as connection:
                yield connection
        except SQLAlchemyError as error:
            cause = getattr(error, "orig", error)
            if getattr(cause, "sqlite_errorname", "").startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
                raise Unavailable(_DAMAGED) from OSError(f"{self.description}: {cause}")
            raise Unavailable(OUT_OF_REACH) from cause
        finally:
            # A query that was running at `close` has only now given its connection back.
            if self._closed:
                self.engine.pool.dispose()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that leaves access as it is."""
        with self.read() as connection, connection.begin():
            if self.file:
                # Take the lock now: SQLite does not wait for it once a transaction has read.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                # A writer that is cut off must not keep its locks until TCP notices, which takes hours.
                connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{_LOCK_SECONDS}s'")
            yield connection

    @contextmanager
    def change(self) -> Iterator[Connection]:
        """A transaction on the access tables. Once the block has ended, every replica obeys it."""
        with self.write() as connection:
            # First, so that its row lock also puts writers in line.
            connection.execute(installation.update().values(revision=installation.c.revision + 1))
            yield connection
        time.sleep(FRESH_FOR)

    async def query[**P, T](
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Read on behalf of a request, off the event loop."""

        def run() -> T:
            with self.read() as connection:
                return work(connection, *args, **kwargs)

        try:
            async with asyncio.timeout(PATIENCE):
                return await asyncio.get_running_loop().run_in_executor(self._threads, run)
        except TimeoutError as error:
            raise Unavailable(OUT_OF_REACH) from error

    def identity(self) -> str:
        """Equal for processes that see the same data, and different for a copy of a SQLite file."""
        with self.read() as connection:
            installation_id = connection.scalar(select(installation.c.id))
        return f"{installation_id}/{self._inode or ''}"

    def _inode_now(self) -> int | None:
        with suppress(OSError):
            return self.file.stat().st_ino if self.file else None
        return None

    def migrate(self) -> None:
        """Create the tables or bring them up to date. Of processes that start together, one does the work."""
        with self.read() as connection:
            if format_of(connection) == FORMAT:
                return
        with self.write() as connection:
            if not self.file:
                connection.execute(text("SELECT pg_advisory_xact_lock(:id)"), {"id": _MIGRATION_LOCK})
            options = config.Config(attributes={"connection": connection})
            options.set_main_option("script_location", "bridge.database:migrations")
            try:
                command.upgrade(options, FORMAT)
            except util.CommandError as error:
                raise OperatorError(
                    f"{self.description} has format {format_of(connection)}, and this release knows up to {FORMAT}. "
                    "It belongs to a newer release or to another program."
                ) from error

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._closed = True
        self.engine.pool.dispose()


def format_of(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return str(connection.scalar(text("SELECT version_num FROM alembic_version")))


def _sqlite(file: Path) -> Engine:
    try:
        if not file.exists():
            file.touch(mode=0o600)
    except OSError as error:
        raise OperatorError(f"database: cannot create {file}: {error.strerror}") from error
    url = URL.create("sqlite", database=str(file))
    engine = create_engine(url, connect_args={"timeout": _LOCK_SECONDS}, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # transactions begin where `write` says
        connection.execute("PRAGMA foreign_keys = ON")
        _use_wal(connection)

    return engine


def _use_wal(connection: sqlite3.Connection) -> None:
    # When two processes convert a new file together, SQLite refuses one of them without waiting.
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return


def _postgresql(url: URL) -> Engine:
    try:
        return create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 5, **url.query},
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError as error:
        raise OperatorError("database: PostgreSQL needs the extra `postgres`; install mcp-bridge with it.") from error
