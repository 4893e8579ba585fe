"""The primitives in Redis 6.2 or later, or Valkey. Each is a little Lua over `key` and arguments `a`, `b`, `c`."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from typing import Any

from bridge.protocol.errors import Unavailable
from bridge.state.base import LOG_CAPACITY, MAILBOX_CAPACITY, MAILBOX_FULL, State
from bridge.state.connections import Connections
from bridge.state.pipeline import PATIENCE, Operation, Pipeline

_GET = Operation("return redis.call('GET', key)")
_RENEW = Operation("return redis.call('GETEX', key, 'PX', a)")
_PUT = Operation("redis.call('SET', key, a, 'PX', b)")
_DELETE = Operation("redis.call('DEL', key)")
_SWAP = Operation("""
    local found = redis.call('GET', key)
    if found == a then redis.call('SET', key, b, 'PX', c) end
    return (found == a or found == b) and 1 or 0""")
_SCAN = Operation("return redis.call('SCAN', a, 'MATCH', key .. '*', 'COUNT', 1000)")
_COUNT = Operation("""
    redis.call('SET', key, 0, 'PX', b, 'NX')
    return {redis.call('INCRBY', key, a), redis.call('PTTL', key)}""")
_ENROL = Operation("""
    local newest = redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2] or 0
    redis.call('ZADD', key, newest + 1, a)
    redis.call('PEXPIRE', key, c)
    local pushed_out = redis.call('ZRANGE', key, 0, -b - 1)
    redis.call('ZREMRANGEBYRANK', key, 0, -b - 1)
    return pushed_out""")
_WITHDRAW = Operation("redis.call('ZREM', key, a)")
_MEMBERS = Operation("return redis.call('ZRANGE', key, 0, -1)")
_APPEND = Operation(
    f"""
    redis.call('RPUSH', key, a)
    redis.call('LTRIM', key, -{LOG_CAPACITY}, -1)
    redis.call('PEXPIRE', key, b)""",
    receipt="append",
)
_TAKE = Operation(
    """
    local entries = redis.call('LRANGE', key, 0, -1)
    redis.call('DEL', key)
    return entries""",
    receipt="take",
)
# A mailbox is a Redis stream: unlike pub/sub, it keeps a letter while its reader reconnects.
_OPEN = Operation("""
    if redis.call('EXISTS', key) == 0 then redis.call('XADD', key, 'MAXLEN', 0, '*', 'letter', '') end
    redis.call('PEXPIRE', key, a)""")
_POST = Operation(
    f"""
    if redis.call('EXISTS', key .. ':sealed') == 1 then return 0 end
    if b == '1' and redis.call('PUBSUB', 'NUMSUB', key)[2] == 0 then return 0 end
    if redis.call('XLEN', key) >= {MAILBOX_CAPACITY} then return -1 end
    return redis.call('XADD', key, 'NOMKSTREAM', '*', 'letter', a) and 1 or 0""",
    receipt="post",
)
_SEAL = Operation("""
    redis.call('SET', key .. ':sealed', 1, 'EX', 3600)
    redis.call('XADD', key, '*', 'letter', a)
    redis.call('EXPIRE', key, 3600)""")
# Ids come from Redis's clock, which after a restart or a failover may be behind the last id that was read.
_KEEP_IDS_RISING = "redis.pcall('XSETID', KEYS[1], ARGV[1])"

_LISTEN_MS = 1000
_LETTERS_PER_READ = 256
# Tidying before every read would wake a busy reader twice as often.
_TIDY_EVERY = 0.05


def _ms(seconds: float) -> int:
    return int(seconds * 1000) or 1


def _tidying(key: str, last_id: bytes) -> list[tuple[Any, ...]]:
    """The commands that drop the letters up to `last_id`, and make sure that later ones come after it."""
    moment, sequence = last_id.split(b"-")
    return [
        ("XTRIM", key, "MINID", b"%b-%d" % (moment, int(sequence) + 1)),
        ("EVAL", _KEEP_IDS_RISING, 1, key, last_id),
    ]


class RedisState(State):
    def __init__(self, url: str) -> None:
        self._connections = Connections(url)
        self._pipeline = Pipeline(self._connections.link(), self._recovered)
        self._attendant = self._connections.link()
        self._run = self._pipeline.run
        self.description = f"Redis at {self._connections.description}"

    def _recovered(self) -> None:
        self.outages += 1

    def get(self, key: str, renew: float = 0) -> Awaitable[bytes | None]:
        return self._run(_RENEW, key, _ms(renew)) if renew else self._run(_GET, key)

    def put(self, key: str, value: bytes, ttl: float) -> Awaitable[object]:
        return self._run(_PUT, key, value, _ms(ttl))

    def swap(self, key: str, expected: bytes, value: bytes, ttl: float) -> Awaitable[int]:
        return self._run(_SWAP, key, expected, value, _ms(ttl))

    def delete(self, key: str) -> Awaitable[object]:
        return self._run(_DELETE, key)

    async def keys(self, prefix: str) -> list[str]:
        found: set[bytes] = set()
        cursor = None
        while cursor != b"0":
            cursor, page = await self._run(_SCAN, prefix, cursor or 0)
            found.update(page)
        return [key.decode() for key in found]

    async def count(self, key: str, amount: int, window: float) -> tuple[int, float]:
        total, left = await self._run(_COUNT, key, amount, _ms(window))
        return total, left / 1000

    async def enrol(self, key: str, member: str, capacity: int, ttl: float) -> list[str]:
        return [each.decode() for each in await self._run(_ENROL, key, member, capacity, _ms(ttl))]

    def withdraw(self, key: str, member: str) -> Awaitable[object]:
        return self._run(_WITHDRAW, key, member)

    async def members(self, key: str) -> list[str]:
        return [each.decode() for each in await self._run(_MEMBERS, key)]

    def append(self, key: str, entry: bytes, ttl: float) -> Awaitable[object]:
        return self._run(_APPEND, key, entry, _ms(ttl))

    def take(self, key: str) -> Awaitable[list[bytes]]:
        return self._run(_TAKE, key)

    def open_mailbox(self, key: str, ttl: float) -> Awaitable[object]:
        return self._run(_OPEN, key, _ms(ttl))

    async def attend(self, key: str) -> None:
        # Nothing is ever published. A subscription is just the one thing that Redis drops with its connection.
        try:
            await self._attendant.exchange([("SUBSCRIBE", key)], 1)
        except Unavailable:
            # The connection may have been dead since an outage that is now over.
            await self._attendant.exchange([("SUBSCRIBE", key)], PATIENCE)

    async def post(self, key: str, letter: bytes, *, if_attended: bool = False) -> int:
        accepted: int = await self._run(_POST, key, letter, int(if_attended))
        if accepted < 0:
            raise Unavailable(MAILBOX_FULL)
        return accepted

    def seal(self, key: str, last_letter: bytes) -> Awaitable[object]:
        return self._run(_SEAL, key, last_letter)

    async def letters(self, key: str) -> AsyncIterator[bytes]:
        link = self._connections.link()
        last_id, most, tidy_at, untidied = b"0-0", _LETTERS_PER_READ, 0.0, 0
        try:
            while True:
                commands = [("XREAD", "COUNT", most, "BLOCK", _LISTEN_MS, "STREAMS", key, last_id)]
                # Letters that have been read count against the mailbox's capacity until they are dropped.
                if (now := time.monotonic()) >= tidy_at or untidied >= _LETTERS_PER_READ:
                    commands, tidy_at, untidied = [*_tidying(key, last_id), *commands], now + _TIDY_EVERY, 0
                try:
                    # An idle read still gets a reply each second, so silence means a dead connection.
                    *_, found = await link.exchange(commands, _LISTEN_MS / 1000 + 2)
                except Unavailable:
                    # Many large letters may be why the read ran out of time.
                    most, tidy_at = 1, 0.0
                    await asyncio.sleep(0.1)
                    continue
                most = min(2 * most, _LETTERS_PER_READ)
                for letter_id, (_, letter) in found[0][1] if found else ():
                    last_id, untidied = letter_id, untidied + 1
                    yield letter
        finally:
            await link.drop()

    async def close(self) -> None:
        await self._pipeline.close()
        await self._attendant.drop()
        await self._connections.close()
