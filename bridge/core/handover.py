"""Hand work to another replica exactly once, though Redis may lose a letter that it has taken, as in a failover.

The sender keeps each letter until its reader confirms it, and sends it again if that takes long. Confirmations come in
batches, and nobody waits for them.
"""

import itertools
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from bridge.core.mail import Letter, Mail
from bridge.core.tasks import Tasks
from bridge.protocol.errors import Unavailable
from bridge.state.base import MAILBOX_FULL

TEND_EVERY = 0.1
# The wait doubles each time, since a reader that is merely behind is not helped by copies.
RESEND_AFTER = 1.0
GIVE_UP_AFTER = 60.0
MAX_UNCONFIRMED_BYTES = 256 * 1024 * 1024

_FORGET_SENDER_AFTER = 3600


class Parcel(Letter, frozen=True):
    sender: str
    number: int
    # The sender has finished with every number below this.
    floor: int
    content: msgspec.Raw


class Confirm(Letter, frozen=True):
    numbers: list[int]


@dataclass(slots=True)
class _Sent:
    replica: str
    parcel: Parcel
    at: float
    # None until Redis has taken it.
    resend_at: float | None = None


@dataclass(slots=True)
class _Sender:
    heard_at: float = 0
    floor: int = 0
    seen: set[int] = field(default_factory=set)
    to_confirm: list[int] = field(default_factory=list)


class Handover[L: Letter]:
    def __init__(
        self,
        mail: Mail,
        tasks: Tasks,
        kind: type[L],
        reader: Callable[[L], None],
        wanted: Callable[[L], Awaitable[bool]],
    ) -> None:
        """A letter is sent again only if it is still `wanted`."""
        self._mail = mail
        self._tasks = tasks
        self._reader = reader
        self._wanted = wanted
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self._numbers = itertools.count()
        self._unconfirmed: dict[int, _Sent] = {}
        self.unconfirmed_bytes = self._floor = 0
        self._senders: dict[str, _Sender] = {}
        mail.on(Parcel, self._receive)
        mail.on(Confirm, lambda letter: self._forget(*letter.numbers))

    async def send(self, replica: str, letter: L) -> bool:
        """False if that replica has gone, or takes no more work."""
        if self.unconfirmed_bytes > MAX_UNCONFIRMED_BYTES:
            raise Unavailable(MAILBOX_FULL)
        number, content = next(self._numbers), msgspec.Raw(msgspec.msgpack.encode(letter))
        if not self._unconfirmed:
            self._floor = number
        parcel = Parcel(self._mail.replica, number, self._floor, content)
        sent = self._unconfirmed[number] = _Sent(replica, parcel, time.monotonic())
        self.unconfirmed_bytes += len(content)
        try:
            if await self._mail.send(replica, parcel, mailbox="work"):
                sent.resend_at = time.monotonic() + RESEND_AFTER
        finally:
            if sent.resend_at is None:
                self._forget(number)
        return sent.resend_at is not None

    def _forget(self, *numbers: int) -> None:
        for number in numbers:
            if sent := self._unconfirmed.pop(number, None):
                self.unconfirmed_bytes -= len(sent.parcel.content)

    def _receive(self, parcel: Parcel) -> None:
        sender = self._senders.get(parcel.sender) or self._senders.setdefault(parcel.sender, _Sender())
        sender.heard_at, sender.floor = time.monotonic(), max(sender.floor, parcel.floor)
        sender.to_confirm.append(parcel.number)
        if parcel.number >= sender.floor and parcel.number not in sender.seen:
            sender.seen.add(parcel.number)
            self._reader(self._decode(parcel.content))

    async def tend(self) -> None:
        now = time.monotonic()
        for name, sender in list(self._senders.items()):
            if sender.to_confirm:
                self._tasks.spawn(self._mail.send(name, Confirm(sender.to_confirm)))
                sender.to_confirm, sender.seen = [], {number for number in sender.seen if number >= sender.floor}
            elif now > sender.heard_at + _FORGET_SENDER_AFTER:
                del self._senders[name]
        self._floor = next(iter(self._unconfirmed), self._floor)
        for sent in self._unconfirmed.values():
            if sent.resend_at and now > sent.resend_at:
                sent.resend_at = math.inf
                self._tasks.spawn(self._resend(sent))

    async def _resend(self, sent: _Sent) -> None:
        wait, age = RESEND_AFTER, time.monotonic() - sent.at
        with suppress(Unavailable):
            if age > GIVE_UP_AFTER or not await self._wanted(self._decode(sent.parcel.content)):
                self._forget(sent.parcel.number)
            # Not by the work mailbox, which may have been sealed since it accepted this letter.
            elif await self._mail.send(sent.replica, sent.parcel):
                wait = age
        sent.resend_at = time.monotonic() + wait
