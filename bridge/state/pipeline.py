"""Let concurrent requests share a Redis round trip.

What is asked for while one round trip is under way goes into the next, with one script call for each kind of operation.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from typing import Any

from bridge.protocol.errors import Unavailable
from bridge.protocol.offload import keep_step
from bridge.protocol.wording import described
from bridge.state.connections import OUT_OF_REACH, Link

log = logging.getLogger(__name__)

# How long a request waits for Redis before it is told of an outage.
PATIENCE = 2.0
# Redis skips a round trip that reaches it later than this, as after a freeze: by then its callers may have been
# told that nothing was run.
_START_WITHIN = 1.5

_SCRIPT = """
local function operation(key, a, b, c) %(body)s end
local clock = redis.call('TIME')
local results = {clock[1] * 1000 + math.floor(clock[2] / 1000)}
if results[1] > tonumber(ARGV[1]) then return results end
%(before)s
local width = (#ARGV - 3) / #KEYS
for i, key in ipairs(KEYS) do
    results[i + 1] = operation(key, unpack(ARGV, 4 + (i - 1) * width, 3 + i * width)) or false
end
%(after)s
return results"""
# Redis keeps a receipt for the last batch, so that one sent again is answered and not run again.
_READ_RECEIPT = """
local receipt = redis.call('GET', ARGV[2])
if receipt then
    local batch, kept = cmsgpack.unpack(receipt)
    if tonumber(batch) > tonumber(ARGV[3]) then return results end
    if batch == ARGV[3] then kept[1] = results[1] return kept end
end"""
_WRITE_RECEIPT = "redis.call('SET', ARGV[2], cmsgpack.pack(ARGV[3], results), 'EX', 10)"

_UNCERTAIN = "The session store did not answer, so it is unknown whether this message was passed on."


class Operation:
    def __init__(self, lua: str, *, receipt: str = "") -> None:
        """One that must not run twice names a `receipt`."""
        before, after = (_READ_RECEIPT, _WRITE_RECEIPT) if receipt else ("", "")
        self.script = (_SCRIPT % {"body": lua, "before": before, "after": after}).encode()
        self.receipt = receipt


class _Group:
    __slots__ = ("arguments", "keys", "waiters")

    def __init__(self) -> None:
        self.keys: list[str] = []
        self.arguments: list[bytes | str | int] = []
        self.waiters: list[asyncio.Future[Any]] = []

    def answer(self, results: list[Any]) -> None:
        for waiter, result in zip(self.waiters, results, strict=True):
            if not waiter.done():
                waiter.set_result(result)

    def fail(self, message: str, cause: BaseException | None) -> None:
        for waiter in self.waiters:
            if not waiter.done():
                error = Unavailable(message)
                error.__cause__ = cause
                waiter.set_exception(error)


class Pipeline:
    def __init__(self, link: Link, on_recovery: Callable[[], None]) -> None:
        self._link = link
        self._on_recovery = on_recovery
        self._loop = asyncio.get_running_loop()
        self._groups: dict[Operation, _Group] = {}
        self._wanted = asyncio.Event()
        # Redis's clock less ours, in milliseconds. The first reply corrects it.
        self._clock_offset = 0.0
        self._reachable = True
        self._receipts = f"mcp:receipt:{secrets.token_hex(8)}:"
        self._batch = 0
        self._task = self._loop.create_task(self._send_forever())

    def run(self, operation: Operation, key: str, *arguments: bytes | str | int) -> asyncio.Future[Any]:
        group = self._groups.get(operation)
        if group is None:
            group = self._groups[operation] = _Group()
            self._wanted.set()
        waiter = self._loop.create_future()
        group.keys.append(key)
        group.arguments += arguments
        group.waiters.append(waiter)
        return waiter

    async def _send_forever(self) -> None:
        while True:
            await self._wanted.wait()
            await keep_step()
            self._wanted.clear()
            groups, self._groups = self._groups, {}
            await self._settle(groups)

    async def _settle(self, groups: dict[Operation, _Group]) -> None:
        give_up_at = time.monotonic() + PATIENCE
        cause, sent = None, False
        self._batch += 1
        while groups and time.monotonic() < give_up_at:
            try:
                await self._round_trip(groups)
            except Unavailable as error:
                cause = error.__cause__
                if self._reachable:
                    log.warning("Redis is out of reach: %s", described(cause))
                self._reachable = False
                sent |= self._link.may_have_sent
                await asyncio.sleep(0.05)
        for operation, group in groups.items():
            group.fail(_UNCERTAIN if sent and operation.receipt else OUT_OF_REACH, cause)

    async def _round_trip(self, groups: dict[Operation, _Group]) -> None:
        """Answer the groups that ran, and leave in `groups` those that Redis skipped."""
        latest = int((time.monotonic() + _START_WITHIN) * 1000 + self._clock_offset)
        commands = []
        for operation, group in groups.items():
            shared = latest, operation.receipt and self._receipts + operation.receipt, self._batch
            commands.append(("EVAL", operation.script, len(group.keys), *group.keys, *shared, *group.arguments))
        replies = await self._link.exchange(commands, PATIENCE)
        self._clock_offset = replies[-1][0] - time.monotonic() * 1000
        for operation, (_, *results) in zip(list(groups), replies, strict=True):
            if results:
                groups.pop(operation).answer(results)
        if not self._reachable:
            log.info("Redis is back")
            self._reachable = True
            self._on_recovery()

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        await self._link.drop()
