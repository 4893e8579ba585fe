"""One ordered flow of messages to a client. It may outlive the connection that carries it."""

import secrets
from collections import deque
from collections.abc import Awaitable, MutableSequence
from enum import StrEnum
from typing import Protocol

from bridge.protocol.values import Caller, Session

MAX_REPLAY_MESSAGES = 2000
# A list is slow to drop from, and even an empty deque is a twentieth of an idle stream's memory.
_DEQUE_FROM = 32


class Kind(StrEnum):
    """Its letter starts the stream's id."""

    # Carries all of a session's replies and notifications.
    LEGACY = "s"
    # The GET of Streamable HTTP.
    NOTIFICATIONS = "n"
    # A POST that is answered with events. It ends with its reply.
    REPLY = "r"


class Sink(Protocol):
    """The connection that carries a stream now."""

    def write(self, message: bytes, event_id: str | None) -> Awaitable[None]:
        """Never waits for the client and never fails: a client that does not keep up loses its connection."""

    def close(self) -> None:
        """End the connection after what has been written."""


class Holder(Protocol):
    """What a stream needs from the process that holds it."""

    replay_limit: int
    # Bytes that all of the process's streams may still keep for replay.
    replay_room: int

    async def pass_on(self, stream_id: str, message: bytes, *, last: bool) -> None: ...


class Stream:
    __slots__ = (
        "_collected",
        "_holder",
        "caller",
        "finished",
        "id",
        "list_checksums",
        "replay",
        "replay_bytes",
        "reviewed",
        "sequence",
        "session",
        "sink",
        "turn",
        "unanswered",
    )

    def __init__(self, holder: Holder, stream_id: str, caller: Caller, session: Session) -> None:
        self._holder = holder
        self.id = stream_id
        # Names this connection's time with the stream, so that what an earlier one does late has no effect.
        self.turn = secrets.token_hex(4)
        self._collected: set[bytes] | None = None
        self.caller = caller
        self.session = session
        self.sink: Sink | None = None
        # The number of the newest message, and the messages up to it that a client may have missed.
        self.sequence = 0
        self.replay: MutableSequence[bytes] = []
        self.replay_bytes = 0
        self.finished = False
        # Accepted messages whose replies this process owes the stream.
        self.unanswered = 0
        # For the watcher: what the caller could see, and the generation of access and catalog that this is from.
        self.list_checksums: tuple[int, ...] = ()
        self.reviewed: object = None

    @property
    def kind(self) -> Kind:
        return Kind(self.id[0])

    @property
    def event_id(self) -> str:
        return f"{self.id}.{self.sequence}"

    async def send(self, message: bytes, *, last: bool = False) -> None:
        if self.sink is None:
            await self._holder.pass_on(self.id, message, last=last)
            return
        self.sequence += 1
        self._remember(message)
        await self.sink.write(message, self.event_id)
        if last:
            self.finished = True
            self.sink.close()

    def is_new(self, token: bytes) -> bool:
        """Whether a message that another process has left comes for the first time."""
        if self._collected is None or len(self._collected) > MAX_REPLAY_MESSAGES:
            self._collected = set()
        new = token not in self._collected
        self._collected.add(token)
        return new

    def restore(self, missed: list[bytes], sequence: int) -> None:
        for message in missed:
            self._remember(message)
        self.sequence = sequence

    async def resend(self) -> None:
        """Write all that is kept for replay, under the ids that it first had."""
        if sink := self.sink:
            for number, message in enumerate(self.replay, self.sequence - len(self.replay) + 1):
                await sink.write(message, f"{self.id}.{number}")
            if self.finished:
                sink.close()

    def _remember(self, message: bytes) -> None:
        if len(self.replay) == _DEQUE_FROM and isinstance(self.replay, list):
            self.replay = deque(self.replay)
        holder, replay = self._holder, self.replay
        replay.append(message)
        self.replay_bytes += len(message)
        holder.replay_room -= len(message)
        while len(replay) > 1 and (
            len(replay) > MAX_REPLAY_MESSAGES or self.replay_bytes > holder.replay_limit or holder.replay_room < 0
        ):
            size = len(replay[0])
            del replay[0]
            self.replay_bytes -= size
            holder.replay_room += size

    def clear_replay(self) -> None:
        self._holder.replay_room += self.replay_bytes
        self.replay_bytes = 0
        self.replay = []
