"""One request to the admin API, and all that its handler may use."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Concatenate

from sqlalchemy import Connection, RowMapping, Table, select

from bridge.access import audit, sign_ins
from bridge.admin.openid import OpenId
from bridge.admin.pools import BoundedPool
from bridge.admin.tokens import Tokens
from bridge.core.assembly import Core
from bridge.protocol.errors import NoSuchRoute

TRANSPORT = "console"
MAX_TARGET = 2000


@dataclass(frozen=True)
class Services:
    core: Core
    tokens: Tokens
    openid: OpenId | None
    queries: BoundedPool
    hashing: BoundedPool


@dataclass
class AdminContext:
    services: Services
    # The route's name, which audit rows record.
    action: str
    address: str
    base_url: str
    path: dict[str, str]
    sign_in_id: str = ""
    signed_in: RowMapping | None = None
    # The name of the user whom the path's {user} stands for.
    owner: str = ""
    began: float = field(default_factory=time.perf_counter)

    @property
    def core(self) -> Core:
        return self.services.core

    @property
    def user(self) -> RowMapping:
        assert self.signed_in
        return self.signed_in

    async def read[**P, T](self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        def run() -> T:
            with self.core.database.read() as db:
                return work(db, *args, **kwargs)

        return await self.services.queries.run(run)

    async def write[T](self, work: Callable[[Connection], T]) -> T:
        """A transaction that leaves access as it is."""

        def run() -> T:
            with self.core.database.write() as db:
                return work(db)

        return await self.services.queries.run(run)

    async def change[T](self, target: str | Callable[[T], str], work: Callable[[Connection], T]) -> T:
        """Change the access tables. The audit row is part of the transaction: neither exists without the other."""

        def run() -> T:
            with self.core.database.change() as db:
                result = work(db)
                self.record(db, target if isinstance(target, str) else target(result))
                return result

        return await self.services.queries.run(run)

    def record(self, db: Connection, target: str, outcome: str = "ok") -> None:
        target = audit.storable(target, MAX_TARGET)
        who = self.user["name"], sign_ins.KEY_PREFIX, self.address, TRANSPORT
        took = (time.perf_counter() - self.began) * 1000
        audit.insert(db, [(time.time(), *who, self.action, target, outcome, took, secrets.token_hex(8))])

    async def name_by_id(self, table: Table, row_id: str) -> str:
        """Paths hold ids: a name may be `..` or hold a slash, which browsers and proxies rewrite."""
        name = await self.read(lambda db: db.scalar(select(table.c.name).where(table.c.id == row_id)))
        if name is None:
            raise NoSuchRoute(f"None of the {table.name} has the id {row_id!r}.")
        return str(name)
