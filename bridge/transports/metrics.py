"""`GET /metrics`: gather this process's samples, and answer for all workers."""

import asyncio
import hmac
import time
from collections import Counter

from aiohttp import hdrs, web

from bridge.core.assembly import Core
from bridge.protocol.errors import NoSuchRoute, Unauthenticated, Unavailable
from bridge.protocol.headers import bearer_token
from bridge.telemetry.metrics import Samples, exposition
from bridge.telemetry.scoreboard import Scoreboard, WorkerSlot
from bridge.transports.server import Server

_POST_EVERY = 1.0
_HEALTH = {"ok": 0, "failing": 1, "down": 2}


class Metrics:
    def __init__(self, core: Core, server: Server, worker_slot: WorkerSlot | None) -> None:
        self._core = core
        self._server = server
        self._lag = 0.0
        self._state_up = True
        if core.settings.metrics:
            self._worker_slot = worker_slot or WorkerSlot(Scoreboard(1), 0)
            core.chores.spawn(self._keep_posting())
            core.chores.repeat(self._try_state, _POST_EVERY)

    async def get(self, request: web.BaseRequest) -> web.StreamResponse:
        # No address is trusted in its place: behind a proxy on the same host, the whole world comes from loopback.
        if not (settings := self._core.settings.metrics):
            raise NoSuchRoute("Metrics are off. Set `metrics.token` to serve them.")
        token = bearer_token(request.headers.get(hdrs.AUTHORIZATION, ""))
        if not (token.isascii() and hmac.compare_digest(token, settings.token)):
            raise Unauthenticated("Send `metrics.token` as Authorization: Bearer.")
        # Through the board even for our own, or the next scrape, at another worker, could find a counter lower.
        self._worker_slot.post(self._samples())
        page = await asyncio.to_thread(lambda: exposition(self._worker_slot.board.total()))
        return web.Response(body=page, headers={hdrs.CONTENT_TYPE: "text/plain; version=0.0.4; charset=utf-8"})

    async def _keep_posting(self) -> None:
        while True:
            self._worker_slot.post(self._samples())
            due = time.monotonic() + _POST_EVERY
            await asyncio.sleep(_POST_EVERY)
            self._lag = max(0, time.monotonic() - due)

    async def _try_state(self) -> None:
        try:
            await self._core.mail.ping()
        except Unavailable:
            self._state_up = False
        else:
            self._state_up = True

    def _samples(self) -> Samples:
        core, catalog = self._core, self._core.catalog
        waiting = Counter(each.reason for each in catalog.pending)
        samples: Samples = {
            ("tools",): len(catalog.tools),
            ("tools_withheld", "fault"): len(catalog.problems),
            ("tools_withheld", "changed"): waiting["changed"],
            ("tools_withheld", "new"): waiting["new"],
            ("connections",): len(self._server.connections),
            ("streams",): len(core.streams),
            ("failed_logins_total",): core.logins.failures,
            ("audit_rows_buffered",): core.audit.buffered,
            ("store_up", "database"): int(core.freshness.reachable),
            ("store_up", "sessions"): int(self._state_up),
            ("workers",): 1,
            ("cpu_seconds_total",): time.process_time(),
            ("loop_lag_seconds",): self._lag,
        }
        for name, backend in catalog.backends.items():
            samples["calls_in_flight", name] = backend.slots.taken
            samples["calls_waiting", name] = backend.slots.waiting
            samples["backend_health", name] = _HEALTH[backend.breaker.health]
        return samples | core.observer.meters.samples()
