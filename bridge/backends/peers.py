"""What a backend may ask of the other replicas."""

from collections.abc import Awaitable, Callable
from typing import Literal, Protocol

from bridge.protocol.jsonrpc import JsonObject, Notification
from bridge.protocol.values import Call, Needs
from bridge.state import State

# Is given an order, and the call that it is for.
type Runner = Callable[[JsonObject, Call], Awaitable[JsonObject]]
# A draining replica refuses new `work`, and finishes what it has. It still takes the `sequel` of an earlier errand.
# It does not wait for a `watch`, which has no end.
type Kind = Literal["work", "sequel", "watch"]
# The core's service for a notification that belongs to no call. Its order has `tool`, `method` and `params`.
LATE_LOGS = "late logs"


class Gone(Exception):
    """The replica has died or takes no more work. It was not given the errand."""


class Peers(Protocol):
    replica: str
    state: State
    # Whether what is left in `state` outlives this process.
    durable: bool

    def offer(self, service: str, runner: Runner) -> None:
        """Run the errands that name `service`, in place of earlier runners until this one is withdrawn."""

    def withdraw(self, runner: Runner) -> None: ...

    async def send(
        self,
        replica: str,
        service: str,
        order: JsonObject,
        call: Call,
        *,
        hear: Callable[[Notification], Awaitable[None]] | None = None,
        needs: Needs | None = None,
        with_key: bool = False,
        kind: Kind = "work",
    ) -> JsonObject:
        """Run an order at a replica, which may be this one. Raises Gone, or what the runner raised.

        The caller is checked again there, against `needs`. `hear` is given the notifications that come back.
        Cancelling stops the runner.
        """
