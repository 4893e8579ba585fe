"""Connections to Redis, direct or through Sentinel. No error of the Redis library gets past this module."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import hiredis
from redis.asyncio.connection import AbstractConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from bridge.protocol.errors import OperatorError, Unavailable
from bridge.state.locations import HostPort, Location, locate

OUT_OF_REACH = "The session store is out of reach. Try again shortly."

# The library's defaults have changed between releases. Deadlines and retries are ours.
_OPTIONS: dict[str, Any] = {"protocol": 2, "socket_timeout": None, "socket_connect_timeout": 2}
_ASK_SENTINEL_EVERY = 0.25
_SENTINEL_PATIENCE = 0.5


class Link:
    """One connection, which is opened again on the first use after any fault."""

    def __init__(self, connection: AbstractConnection, sentinels: Sentinels | None = None) -> None:
        self._connection: Any = connection
        self._sentinels = sentinels
        # Whether the last exchange got as far as sending.
        self.may_have_sent = False

    async def exchange(self, commands: Sequence[tuple[Any, ...]], seconds: float) -> list[Any]:
        connection = self._connection
        self.may_have_sent = False
        try:
            async with asyncio.timeout(seconds):
                if self._sentinels:
                    self._follow(await self._sentinels.primary())
                if not connection.is_connected:
                    await connection.connect()
                self.may_have_sent = True
                await connection.send_packed_command(b"".join(map(hiredis.pack_command, commands)), check_health=False)
                return [await connection.read_response() for _ in commands]
        except (RedisError, OSError) as error:
            # Also after READONLY from a demoted primary: connecting again finds the new one.
            await self.drop()
            raise Unavailable(OUT_OF_REACH) from error

    def _follow(self, primary: HostPort) -> None:
        """A replaced primary takes writes for some seconds more, and they are lost. So leave it at once."""
        connection = self._connection
        if (connection.host, connection.port) != primary:
            connection.host, connection.port = primary
            if connection.is_connected:
                raise ConnectionError("Sentinel has named another primary")

    async def drop(self) -> None:
        await self._connection.disconnect(nowait=True)


class Sentinels:
    """Knows where the primary is. While no sentinel answers, the last answer stands."""

    def __init__(self, location: Location) -> None:
        self._service = location.service
        self._links = [Link(_connection(location, location.sentinel_options, each)) for each in location.addresses]
        self._primary: HostPort | None = None
        self._objection = ""
        self._asking: asyncio.Task[None] | None = None
        self._asked_at = 0.0

    async def primary(self) -> HostPort:
        if not self._asking or (self._asking.done() and time.monotonic() > self._asked_at + _ASK_SENTINEL_EVERY):
            self._asking, self._asked_at = asyncio.create_task(self._ask()), time.monotonic()
        if self._primary is None:
            await asyncio.shield(self._asking)
        if self._primary is None:
            raise ConnectionError(f"No sentinel named a primary: {self._objection}")
        return self._primary

    async def _ask(self) -> None:
        for link in list(self._links):
            try:
                question = "SENTINEL", "get-master-addr-by-name", self._service
                (found,) = await link.exchange([question], _SENTINEL_PATIENCE)
            except Unavailable as error:
                self._objection = str(error.__cause__) or "timed out"
            else:
                if found:
                    self._primary = found[0].decode(), int(found[1])
                    return
                self._objection = f"the service {self._service!r} is unknown"
            self._links.append(self._links.pop(0))

    async def close(self) -> None:
        if self._asking:
            self._asking.cancel()
            await asyncio.wait([self._asking])
        for link in self._links:
            await link.drop()


def _connection(location: Location, options: dict[str, Any], address: HostPort | None) -> AbstractConnection:
    where: dict[str, Any] = {"host": address[0], "port": address[1]} if address else {}
    try:
        return location.kind(**where, **options, **_OPTIONS, retry=Retry(NoBackoff(), 0))
    except RedisError as error:
        raise OperatorError(f"redis: {error}") from error


class Connections:
    def __init__(self, url: str) -> None:
        self._location = location = locate(url)
        self._sentinels = Sentinels(location) if location.service else None
        self.description = location.description + (" (through Sentinel)" if location.service else "")

    def link(self) -> Link:
        location = self._location
        return Link(_connection(location, location.options, next(iter(location.addresses), None)), self._sentinels)

    async def close(self) -> None:
        if self._sentinels:
            await self._sentinels.close()
