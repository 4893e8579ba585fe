"""Tell the logs, the metrics and the tracer of each call."""

import asyncio
import logging

from bridge.config import Settings
from bridge.protocol.errors import OperatorError
from bridge.protocol.trace_context import trace_headers
from bridge.protocol.values import Call
from bridge.telemetry.metrics import Meters

log = logging.getLogger(__name__)

# These get a log line even when nothing is watched.
BACKEND_FAULTS = frozenset(("backend_error", "unreachable", "timeout"))


class Observer:
    def __init__(self, settings: Settings) -> None:
        self._logs_all = settings.logs.calls
        self.meters = Meters()
        self.tracer = None
        if traces := settings.traces:
            try:
                from bridge.telemetry.traces import Tracer
            except ImportError as error:
                raise OperatorError("traces: these need the extra `otel`; install mcp-bridge with it.") from error
            self.tracer = Tracer(settings.name, traces.endpoint, traces.headers, traces.sample)
        self.watching = bool(settings.metrics or settings.traces or self._logs_all)

    def ended(
        self, call: Call, backend: str, tool: str, outcome: str, seconds: float, backend_status: int | None
    ) -> None:
        """`backend` and `tool` are the catalog's names or empty, never a client's text: they become labels."""
        self.meters[backend, tool].count(outcome, seconds)
        if self.tracer:
            self.tracer.end(call, backend, tool, outcome)
        if self._logs_all or backend_status or outcome in BACKEND_FAULTS:
            context = call.context
            fields = {
                "user": context.caller.user,
                "key_prefix": context.caller.key_prefix,
                "address": context.address,
                "transport": context.transport,
                "backend": backend,
                "tool": tool,
                "outcome": outcome,
                "duration_ms": round(seconds * 1000, 2),
            }
            if backend_status:
                fields["backend_status"] = backend_status
            if trace := trace_headers(call):
                fields["trace_id"] = trace["traceparent"].split("-")[1]
            level = logging.WARNING if outcome in BACKEND_FAULTS else logging.INFO
            log.log(level, "%s", call.request.method, extra={"fields": fields})

    async def close(self) -> None:
        if self.tracer:
            await asyncio.to_thread(self.tracer.close)
