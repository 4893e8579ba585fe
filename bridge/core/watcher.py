"""Bring changes of access and of the catalog to those who are connected: close what is revoked, and tell a client when
one of its own lists has changed."""

import asyncio
import itertools
import time
from collections.abc import Container
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from bridge.access.freshness import Freshness
from bridge.access.gate import Gate, Ticket
from bridge.backends.catalog import Catalog
from bridge.core.calls import Tools
from bridge.core.library import Library
from bridge.core.resource_updates import ResourceUpdates
from bridge.core.running import Running
from bridge.core.stream import Kind, Stream
from bridge.core.streams import Streams
from bridge.core.tasks import map_in_batches
from bridge.core.upkeep import Upkeep
from bridge.protocol import jsonrpc
from bridge.protocol.errors import Expired, InvalidParams, SessionNotFound, Unauthenticated, Undecided
from bridge.protocol.jsonrpc import JsonObject
from bridge.protocol.revisions import META_SUBSCRIPTION
from bridge.protocol.values import ACKNOWLEDGED, UPDATED, Call, Caller, Rights

REVIEW_EVERY = 0.25

# In the order of their checksums.
_LISTS = ("tools", "prompts", "resources")
_AT_ONCE = 100
_MAX_CHECKSUMS = 50_000


@dataclass(eq=False, slots=True)
class _Listener:
    """A `subscriptions/listen` request that is held open."""

    call: Call
    lists: list[str]
    list_checksums: tuple[int, ...]
    ended: asyncio.Future[None]
    reviewed: object = None

    @property
    def tag(self) -> JsonObject:
        return {"_meta": {META_SUBSCRIPTION: self.call.request.id}}


class Watcher:
    def __init__(
        self,
        gate: Gate,
        freshness: Freshness,
        catalog: Catalog,
        tools: Tools,
        library: Library,
        updates: ResourceUpdates,
        streams: Streams,
        running: Running,
        upkeep: Upkeep,
    ) -> None:
        self._gate = gate
        self._freshness = freshness
        self._catalog = catalog
        self._tools = tools
        self._library = library
        self._updates = updates
        self._streams = streams
        self._running = running
        self._upkeep = upkeep
        self._listeners: set[_Listener] = set()
        self._generation = (-1, -1)
        self._offered: object = None
        self._checksums: dict[Rights, tuple[int, ...]] = {}

    def _current_generation(self) -> tuple[int, int]:
        """The same object for as long as neither access nor the catalog changes."""
        if self._generation != (generation := (self._freshness.revision, self._catalog.version)):
            self._generation = generation
        return self._generation

    def list_checksums(self, caller: Caller) -> tuple[int, ...]:
        """For each of the caller's lists, a checksum that changes when the list does."""
        # Most changes of access touch few callers, and the others' checksums stay good.
        offered = self._catalog.version, self._freshness.disabled_tools
        if offered != self._offered or len(self._checksums) > _MAX_CHECKSUMS:
            self._offered, self._checksums = offered, {}
        if (rights := caller.rights) not in self._checksums:
            shown = partial(self._library.visible, rights)
            lists = self._tools.visible(rights), shown("prompts"), shown("resources") + shown("resourceTemplates")
            self._checksums[rights] = tuple(sum(map(attrgetter("checksum"), each)) for each in lists)
        return self._checksums[rights]

    async def listen(self, call: Call) -> JsonObject:
        wanted = call.request.params.get("notifications")
        if not isinstance(wanted, dict):
            raise InvalidParams('subscriptions/listen needs an object "notifications".')
        served, updates = {"tools", *self._catalog.serves}, self._updates
        lists = [name for name in _LISTS if name in served and wanted.get(f"{name}ListChanged") is True]
        accepted: JsonObject = {f"{name}ListChanged": True for name in lists}
        if uris := await updates.accepted(call, wanted.get("resourceSubscriptions", [])):
            accepted["resourceSubscriptions"] = uris
        ended, acknowledged = asyncio.get_running_loop().create_future(), asyncio.Event()
        listener = _Listener(call, lists, self.list_checksums(call.context.caller), ended)

        async def tell(params: JsonObject) -> None:
            await acknowledged.wait()
            await call.notify(UPDATED, params | listener.tag)

        watches = [updates.start(call.context, call.meta, uri, tell) for uri in uris]
        try:
            await updates.started(watches)
            await call.notify(ACKNOWLEDGED, {"notifications": accepted, **listener.tag})
            acknowledged.set()
            self._listeners.add(listener)
            await ended
        finally:
            self._listeners.discard(listener)
            updates.stop(watches)
        return listener.tag

    def end_listeners(self) -> None:
        for listener in self._listeners:
            if not listener.ended.done():
                listener.ended.set_result(None)

    async def review(self) -> None:
        generation, now = self._current_generation(), time.time()
        for job in self._running:
            caller = job.call.context.caller
            if caller.revision < generation[0]:
                try:
                    job.call.context.caller = await self._gate.confirm(caller, wait=False)
                except Expired, Undecided:
                    pass
                except Unauthenticated as error:
                    job.stop(error)
        due = [each for each in self._streams if each.reviewed is not generation or each.caller.expires_at <= now]
        # Longest overdue first: an outside issuer is asked about only so many at a time.
        due.sort(key=attrgetter("caller.expires_at"))
        await map_in_batches(lambda stream: self._review_stream(stream, generation), due, _AT_ONCE)
        for listener in list(self._listeners):
            if listener.reviewed is not generation or listener.call.context.caller.expires_at <= now:
                await self._review_listener(listener, generation)
        await self._updates.review(generation)

    async def _review_stream(self, stream: Stream, generation: object) -> None:
        try:
            stream.caller = await self._caller_of(stream)
            if stream.caller.user_id != stream.session.user_id:
                raise SessionNotFound("The credential now stands for another user. Start a new session.")
        except Undecided:
            # A slow issuer must not hold up the closing of other streams. This one stays due.
            return
        except (Unauthenticated, SessionNotFound) as error:
            if not (stream.kind is Kind.REPLY and isinstance(error, Expired)):
                await self._upkeep.close(stream, error)
            return
        if stream.kind is not Kind.REPLY and stream.list_checksums != (
            list_checksums := self.list_checksums(stream.caller)
        ):
            for method in _changes(stream.list_checksums, list_checksums, _LISTS):
                await self._streams.tell_once(stream, jsonrpc.notification(method, {}))
            stream.list_checksums = list_checksums
        stream.reviewed = generation

    async def _caller_of(self, stream: Stream) -> Caller:
        try:
            return await self._gate.confirm(stream.caller, wait=False)
        except Unauthenticated:
            if stream.caller.token is None or stream.kind is Kind.REPLY:
                raise
            # The client may have shown a refreshed token since, to any replica.
            await self._streams.renew(stream)
            if not (newest := stream.session.sealed_token):
                raise
            return await self._gate.redeem(Ticket(stream.caller.key_id, None, newest), wait=False)

    async def _review_listener(self, listener: _Listener, generation: object) -> None:
        context = listener.call.context
        try:
            caller = context.caller = await self._gate.confirm(context.caller, wait=False)
        except Undecided:
            return
        except Unauthenticated as error:
            if not listener.ended.done():
                listener.ended.set_exception(error)
            return
        list_checksums = self.list_checksums(caller)
        for method in (
            () if listener.ended.done() else _changes(listener.list_checksums, list_checksums, listener.lists)
        ):
            await listener.call.notify(method, listener.tag)
        listener.list_checksums, listener.reviewed = list_checksums, generation


def _changes(before: tuple[int, ...], now: tuple[int, ...], wanted: Container[str]) -> list[str]:
    compared = itertools.zip_longest(_LISTS, before, now, fillvalue=0)
    return [f"notifications/{name}/list_changed" for name, old, new in compared if old != new and name in wanted]
