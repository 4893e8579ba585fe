"""Short-lived state, in Redis or in memory. Losing it only makes clients reconnect."""

from bridge.state.base import State
from bridge.state.memory import MemoryState
lazy from bridge.state.redis import RedisState

__all__ = ["State", "open_state"]


def open_state(url: str | None) -> State:
    return RedisState(url) if url else MemoryState()
