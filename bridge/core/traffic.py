"""What stands between a permitted call and its backend: the breaker, and the limits on calls in flight."""

import time

from bridge.backends.base import Backend
from bridge.backends.slots import Slots
from bridge.config import Settings
from bridge.protocol.values import Call

# The backend, and the client and the user in whose names the slots are held.
type Place = tuple[Backend, str, str]


class Traffic:
    def __init__(self, settings: Settings) -> None:
        limits = settings.limits
        self._patience = limits.queue_seconds
        refusal = f"This client has {limits.calls_per_session} calls in flight, so this one was not sent. Try again."
        self._sessions = Slots(refusal, each=limits.calls_per_session)

    def enter(self, call: Call, backend: Backend, target: str) -> Place | None:
        """Let a call go out if that needs no wait. If not, `wait` has the answer. Whoever has a place must `leave`."""
        caller = call.context.caller
        if backend.breaker.runs:
            backend.breaker.admit(target, caller.user)
        if self._sessions.take(client := _client(call)):
            if backend.slots.take(caller.user_id):
                return backend, client, caller.user_id
            self._sessions.give_back(client)
        return None

    async def wait(self, call: Call, backend: Backend) -> Place:
        """Raises Overloaded. Access may have changed meanwhile, so it must then be checked again."""
        client, user_id, deadline = _client(call), call.context.caller.user_id, time.monotonic() + self._patience
        await self._sessions.wait(client, self._patience)
        try:
            await backend.slots.wait(user_id, deadline - time.monotonic())
        except BaseException:
            self._sessions.give_back(client)
            raise
        return backend, client, user_id

    def leave(self, place: Place) -> None:
        backend, client, user_id = place
        backend.slots.give_back(user_id)
        self._sessions.give_back(client)


def _client(call: Call) -> str:
    """Calls outside a session count together, by key."""
    context = call.context
    return context.session.session_id if context.session else context.caller.key_id
