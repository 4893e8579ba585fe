"""Rate limits over all replicas, without a round trip for each call.

A busy process reserves calls from the shared counter a few at a time. So a limit is never exceeded, and a caller who
is spread over replicas may be refused slightly early: by what the others have reserved and not used.
"""

import math
import time

from bridge.protocol.errors import RateLimited
from bridge.state import State

WINDOW = 60

# A reservation is this share of what the process has used in the window or, if that is more, a negligible share of
# the limit.
_SHARE = 1 / 32
_NEGLIGIBLE = 1 / 1000


class _Allowance:
    __slots__ = ("ends_at", "reserving", "spare", "used")

    def __init__(self) -> None:
        self.ends_at = 0.0
        self.spare = 0
        self.used = 0
        self.reserving = False


class Rates:
    def __init__(self, state: State) -> None:
        self._state = state
        self._allowances: dict[str, _Allowance] = {}

    def spend_reserved(self, name: str) -> bool:
        """Spend one call if that needs no wait. If not, `spend` has the answer."""
        allowance = self._allowances.get(name)
        if allowance is None or not allowance.spare or allowance.ends_at <= time.monotonic():
            return False
        allowance.spare -= 1
        allowance.used += 1
        return True

    async def spend(self, name: str, limit: int) -> None:
        now = time.monotonic()
        allowance = self._allowances.get(name)
        if allowance is None or 0 < allowance.ends_at <= now:
            allowance = self._allowances[name] = _Allowance()
        wanted = 1 if allowance.reserving else 1 + int(max(allowance.used * _SHARE, limit * _NEGLIGIBLE))
        allowance.reserving = True
        try:
            total, left = await self._state.count(f"mcp:rate:{name}", wanted, WINDOW)
        finally:
            allowance.reserving = False
        allowance.ends_at = now + left
        granted = min(wanted, limit - (total - wanted))
        if granted > 0:
            allowance.spare += granted
        if not self.spend_reserved(name) and granted <= 0:
            wait = max(1, math.ceil(left))
            raise RateLimited(f"Over the rate limit of {limit} calls a minute. Retry in {wait} s.", wait)

    async def forget_past_windows(self) -> None:
        now = time.monotonic()
        self._allowances = {name: each for name, each in self._allowances.items() if each.ends_at > now}
