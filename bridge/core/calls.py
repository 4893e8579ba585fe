"""The one path that every call of a tool, a prompt or a resource takes, on every transport."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from bridge.access.audit import AuditLog
from bridge.access.freshness import Freshness
from bridge.access.gate import Gate
from bridge.backends.base import Tool
from bridge.backends.catalog import Catalog
from bridge.backends.presets import accept
from bridge.config import Settings
from bridge.core.deadlines import Deadlines
from bridge.core.observer import BACKEND_FAULTS, Observer
from bridge.core.progress import ProgressTicker
from bridge.core.rates import Rates
from bridge.core.traffic import Traffic
from bridge.protocol import headers
from bridge.protocol.errors import (
    BackendFailure,
    BridgeError,
    InvalidParams,
    NotSubscribed,
    ToolFailure,
    UnknownTool,
)
from bridge.protocol.jsonrpc import JsonObject
from bridge.protocol.offload import NeedsHelper, keep_step
from bridge.protocol.values import Call, Caller, Context, Rights

RETRY_PAUSES = (0.05, 0.25)

# Gives what a name stands for, or raises if these rights may not use it.
type Find = Callable[[Rights, str], Tool]


def require_first_page(call: Call) -> None:
    if call.request.params.get("cursor"):
        raise InvalidParams("Unknown cursor: the whole list comes in one page.")


class Tools:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        gate: Gate,
        freshness: Freshness,
        rates: Rates,
        audit: AuditLog,
        observer: Observer,
    ) -> None:
        self.configure(settings)
        self._catalog = catalog
        self._gate = gate
        self._freshness = freshness
        self._rates = rates
        self._audit = audit
        self._observer = observer
        self._traffic = Traffic(settings)
        self._deadlines = Deadlines()

    def configure(self, settings: Settings) -> None:
        self._calls_per_minute = settings.limits.calls_per_minute

    def visible(self, rights: Rights) -> list[Tool]:
        disabled, tools = self._freshness.disabled_tools, self._catalog.tools
        # Not `cover`: in a long list, one more call for each tool shows.
        return [tool for name, tool in tools.items() if name not in disabled and not rights.objection(tool.needs)]

    async def list(self, call: Call) -> JsonObject:
        require_first_page(call)
        caller, revision = await self._gate.confirm(call.context.caller), call.context.revision
        return {"tools": [tool.listing(revision) for tool in self.visible(caller.rights)]}

    def call(self, call: Call) -> Awaitable[JsonObject]:
        name, arguments = call.request.params.get("name"), call.request.params.get("arguments")
        if not isinstance(name, str) or not (arguments is None or isinstance(arguments, dict)):
            raise InvalidParams('tools/call needs a string "name", and "arguments" must be an object.')
        return self.serve(call, name, arguments or {}, self._permitted)

    async def serve(self, call: Call, name: str, arguments: JsonObject, find: Find) -> JsonObject:
        self._audit.require_room()
        started, outcome, status = time.perf_counter(), BridgeError.outcome, None
        if self._observer.tracer:
            self._observer.tracer.begin(call)
        try:
            result = await self._run(call, name, arguments, find)
            outcome = "tool_error" if result.get("isError") else "ok"
        except BridgeError as error:
            outcome, status = error.outcome, error.backend_status
            raise
        except asyncio.CancelledError:
            outcome = "cancelled"
            raise
        finally:
            self._audit.record(call, name, outcome, seconds := time.perf_counter() - started)
            if self._observer.watching or status or outcome in BACKEND_FAULTS:
                self._observer.ended(call, *self._labels(call, name, find), outcome, seconds, status)
        return result

    def _labels(self, call: Call, name: str, find: Find) -> tuple[str, str]:
        """A call's backend and tool, in words that no client chooses. Prompts and resources count by method."""
        if (method := call.request.method) == "tools/call":
            tool = self._catalog.tools.get(name)
            return (tool.backend.name, name) if tool else ("", "")
        with suppress(BridgeError):
            return find(call.context.caller.rights, name).backend.name, method
        return "", method

    async def _run(self, call: Call, name: str, arguments: JsonObject, find: Find) -> JsonObject:
        await keep_step()
        context = call.context
        user_id = context.caller.user_id
        if not self._rates.spend_reserved(user_id):
            await self._rates.spend(user_id, self._calls_per_minute)
        tool = self._find_now(context.caller, name, find) or await self._find_again(call, name, find)
        # Not `name`, which for a resource is any URI that fits a template.
        backend, target = tool.backend, tool.name
        rate = tool.offer.settings.calls_per_minute
        if rate and not self._rates.spend_reserved(f"{user_id}:{target}"):
            await self._rates.spend(f"{user_id}:{target}", rate)
        at_once = self._traffic.enter(call, backend, target)
        place = at_once or await self._traffic.wait(call, backend)
        ticker = None
        try:
            if rate or not (at_once and backend.http.ready):
                await backend.http.get_ready()
                tool = await self._find_again(call, name, find)
            try:
                arguments = _accepted(tool, arguments, context)
            except NeedsHelper:
                arguments = await tool.accept_in_helper(arguments, context.caller)
            await keep_step()
            # The last check comes after the last wait, so no call starts after a revocation has returned.
            if not self._find_now(context.caller, name, find):
                await self._find_again(call, name, find)
            if "progressToken" in call.meta:
                ticker = ProgressTicker(call, tool.backend.settings.progress_every)
            with self._deadlines.after(tool.timeout):
                answer = (self._call_with_retries if tool.idempotent else tool.backend.call)(tool, arguments, call)
                result = await (tool.results.apply(call, answer) if tool.results else answer)
        except ToolFailure as error:
            backend.breaker.failed(target, context.caller.user, error)
            raise
        finally:
            self._traffic.leave(place)
            if ticker:
                ticker.stop()
        if backend.breaker.runs:
            backend.breaker.answered(target)
        await keep_step()
        return result

    def _find_now(self, caller: Caller, name: str, find: Find) -> Tool | None:
        """Check access if that needs no wait. If not, `_find_again` has the answer."""
        return find(caller.rights, name) if self._gate.vouches_for(caller) else None

    async def _find_again(self, call: Call, name: str, find: Find) -> Tool:
        """Check access after a wait."""
        call.context.caller = await self._gate.confirm(call.context.caller)
        return find(call.context.caller.rights, name)

    async def _call_with_retries(self, tool: Tool, arguments: JsonObject, call: Call) -> JsonObject:
        """Each try carries the same `X-Request-Id`, and all of them share the tool's timeout."""
        for pause in RETRY_PAUSES:
            with suppress(BackendFailure):
                return await tool.backend.call(tool, arguments, call)
            await asyncio.sleep(pause)
            await self._find_again(call, tool.name, self._permitted)
        return await tool.backend.call(tool, arguments, call)

    def _permitted(self, rights: Rights, name: str) -> Tool:
        tool = self._catalog.tools.get(name)
        if tool is None or name in self._freshness.disabled_tools:
            raise UnknownTool(f"Unknown tool {name[:100]!r}. It may have been removed: list the tools again.")
        if objection := rights.objection(tool.needs):
            raise NotSubscribed(f"{objection} the tool {name!r}.")
        return tool


def _accepted(tool: Tool, arguments: JsonObject, context: Context) -> JsonObject:
    if tool.param_headers and context.transport == "http" and context.revision.modern:
        headers.check_params(context.headers, tool.param_headers, arguments)
    return accept(tool.arguments, tool.presets, arguments, context.caller)
