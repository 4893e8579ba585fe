"""Letters between replicas. Each process has two mailboxes: one for work, which it seals when it drains, and one for
everything else."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Coroutine
from typing import Any

import msgspec

from bridge.core.tasks import Tasks
from bridge.protocol.errors import OperatorError
from bridge.state import State

log = logging.getLogger(__name__)

HEARTBEAT = 1.0
REPLICA_DIED = "The replica that ran this call has died. The outcome of the call is unknown."

_REPLICAS = "mcp:replicas"
_MAX_REPLICAS = 10_000
# Longer than a Redis outage that sessions should survive.
_MAILBOX_TTL = 30
_PRESENCE_TTL = 5
_TIME_TO_RETURN = 3

_encode = msgspec.msgpack.Encoder().encode
_open = msgspec.msgpack.Decoder(tuple[str, msgspec.Raw]).decode


class Letter(msgspec.Struct, frozen=True):
    """Its class name says what kind it is. Replicas of two releases exchange them, so new fields need defaults."""


class _Sealed(Letter, frozen=True):
    pass


type Reader[L: Letter] = Callable[[L], Coroutine[Any, Any, object] | None]


def _mailbox(replica: str, kind: str = "control") -> str:
    return f"mcp:mailbox:{replica}:{kind}"


def _presence(replica: str) -> str:
    return f"mcp:replica:{replica}"


def _wrap(letter: Letter) -> bytes:
    return _encode((type(letter).__name__, letter))


class Mail:
    def __init__(self, state: State, tasks: Tasks) -> None:
        self.replica = secrets.token_hex(8)
        self._state = state
        self._tasks = tasks
        self._database = b""
        # Our own last heartbeat, and the first of those that have come without a gap.
        self._beat_at = self._steady_since = 0.0
        self._readers: dict[str, tuple[Callable[[msgspec.Raw], Any], Reader[Any]]] = {}
        self._sealed = asyncio.Event()
        self.on(_Sealed, lambda _: self._sealed.set())

    def on[L: Letter](self, kind: type[L], reader: Reader[L]) -> None:
        """`reader` is called in the order of arrival. If it returns a coroutine, that runs as a task."""
        self._readers[kind.__name__] = msgspec.msgpack.Decoder(kind).decode, reader

    async def send(self, replica: str, letter: Letter, *, mailbox: str = "control") -> bool:
        """False if that replica has gone, or takes no more work."""
        return bool(await self._state.post(_mailbox(replica, mailbox), _wrap(letter), if_attended=mailbox == "work"))

    async def broadcast(self, letter: Letter) -> None:
        """Send to every replica, this one included."""
        replicas = await self._state.members(_REPLICAS)
        delivered = await asyncio.gather(*(self.send(replica, letter) for replica in replicas))
        for replica, alive in zip(replicas, delivered, strict=True):
            if not alive:
                await self._state.withdraw(_REPLICAS, replica)

    async def is_present(self, replica: str) -> bool:
        return await self._state.get(_presence(replica)) is not None

    async def ping(self) -> None:
        """Raises Unavailable if the store is out of reach."""
        await self.is_present(self.replica)

    async def has_gone(self, replica: str) -> bool:
        """An outage makes every replica look absent, so after one they all get time to return."""
        absent, now = not await self.is_present(replica), time.monotonic()
        return absent and now - self._beat_at < 2 * HEARTBEAT and now - self._steady_since > _TIME_TO_RETURN

    async def join(self, database: str, chores: Tasks) -> None:
        """Start to receive, unless the replicas that are already there use another database."""
        self._database = database.encode()
        await self._beat()
        for replica in await self._state.members(_REPLICAS):
            if await self._state.get(_presence(replica)) not in (None, self._database):
                await self.leave()
                raise OperatorError(
                    "Another replica uses this Redis with a different database, so the two would disagree about keys. "
                    "Give both the same `database` (PostgreSQL, across hosts), or each its own `redis`."
                )
        chores.repeat(self._beat, HEARTBEAT)
        chores.spawn(self._read("work"))
        chores.spawn(self._read("control"))

    async def seal(self) -> None:
        """Take no more work. On return, all that was accepted has been handed to its reader."""
        await self._state.seal(_mailbox(self.replica, "work"), _wrap(_Sealed()))
        await self._sealed.wait()

    async def leave(self) -> None:
        keys = _presence(self.replica), _mailbox(self.replica), _mailbox(self.replica, "work")
        await asyncio.gather(self._state.withdraw(_REPLICAS, self.replica), *map(self._state.delete, keys))

    async def _beat(self) -> None:
        await asyncio.gather(
            self._state.open_mailbox(_mailbox(self.replica), _MAILBOX_TTL),
            self._state.open_mailbox(_mailbox(self.replica, "work"), _MAILBOX_TTL),
            self._state.put(_presence(self.replica), self._database, _PRESENCE_TTL),
            self._state.enrol(_REPLICAS, self.replica, _MAX_REPLICAS, _MAILBOX_TTL),
        )
        await self._state.attend(_mailbox(self.replica, "work"))
        now = time.monotonic()
        if now - self._beat_at > 2 * HEARTBEAT:
            self._steady_since = now
        self._beat_at = now

    async def _read(self, mailbox: str) -> None:
        async for wrapped in self._state.letters(_mailbox(self.replica, mailbox)):
            try:
                kind, content = _open(wrapped)
                decode, reader = self._readers[kind]
                if work := reader(decode(content)):
                    self._tasks.spawn(work)
            except Exception:
                log.exception("A letter from another replica could not be handled")
