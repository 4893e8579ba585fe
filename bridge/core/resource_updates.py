"""Tell clients when a resource that they have subscribed to is updated.

A legacy client's subscriptions are in its session record, and are followed by whichever replica holds its stream. A
2026-07-28 client's last as long as its `subscriptions/listen`.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

import msgspec

from bridge.access.gate import Gate
from bridge.backends.base import Backend, Tool
from bridge.backends.entries import RESOURCE
from bridge.backends.peers import Gone
from bridge.client.backoff import Backoff
from bridge.core.errands import Errands
from bridge.core.library import Library, check_uri
from bridge.core.sessions import Sessions
from bridge.core.stream import Kind, Stream
from bridge.core.streams import Streams
from bridge.core.tasks import Tasks
from bridge.protocol import jsonrpc
from bridge.protocol.errors import BridgeError, InvalidParams, NotSubscribed, SessionNotFound, Unavailable
from bridge.protocol.jsonrpc import JsonObject, Notification, Request
from bridge.protocol.values import ACKNOWLEDGED, UPDATED, Call, Context

MAX_PER_CLIENT = 100
MAX_PER_USER = 1000
# Of the URIs in one session record, which every request reads.
MAX_URI_CHARACTERS = 32 * 1024

_SERVICE = "resource updates"
_START_WAIT = 5.0

type Tell = Callable[[JsonObject], Awaitable[None]]


class Watch:
    """One client's subscription to one resource. It is the channel on which the backend reports."""

    task: asyncio.Task[object]

    def __init__(self, library: Library, gate: Gate, context: Context, uri: str, tell: Tell) -> None:
        self.context = msgspec.structs.replace(context, channel=self)
        self.started = asyncio.Event()
        self._library = library
        self._gate = gate
        self._uri = uri
        self._tell = tell
        self._backend: Backend | None = None
        self._watching: asyncio.Task[None] | None = None

    async def keep(self, call_meta: JsonObject) -> None:
        request = Request(0, "subscriptions/listen", {"_meta": call_meta})
        backoff = Backoff()
        while True:
            self._watching = asyncio.create_task(self._watch(Call(secrets.token_hex(8), request, self.context)))
            try:
                await asyncio.wait([self._watching])
            finally:
                self._watching.cancel()
            if not self._watching.cancelled():
                self._watching.result()
            self.started.set()
            await backoff.wait()

    async def _watch(self, call: Call) -> None:
        with suppress(BridgeError, TimeoutError):
            tool = await self._permitted()
            self._backend = tool.backend
            await tool.backend.watch(tool, self._uri, call)

    async def _permitted(self) -> Tool:
        self.context.caller = await self._gate.confirm(self.context.caller)
        return self._library.resource(self.context.caller.rights, RESOURCE + self._uri)

    async def review(self) -> bool:
        """Whether the client may still hear of the resource from that backend. If not, watching starts over."""
        with suppress(BridgeError):
            if (await self._permitted()).backend is self._backend:
                return True
        if self._watching and self._backend:
            self._watching.cancel()
        return False

    async def send(self, message: bytes) -> None:
        told = jsonrpc.parse(message)
        assert isinstance(told, Notification)
        if told.method == ACKNOWLEDGED and not self.started.is_set():
            self.started.set()
        # After a break in the watching, an update may have been missed.
        elif told.method in (ACKNOWLEDGED, UPDATED) and await self.review():
            await self._tell({"uri": told.params.get("uri", self._uri)})


class ResourceUpdates:
    def __init__(
        self, library: Library, gate: Gate, sessions: Sessions, streams: Streams, errands: Errands, chores: Tasks
    ) -> None:
        self._library = library
        self._gate = gate
        self._sessions = sessions
        self._streams = streams
        self._errands = errands
        self._chores = chores
        self._watches: set[Watch] = set()
        self._of_user: Counter[str] = Counter()
        self._of_stream: dict[Stream, dict[str, Watch]] = {}
        self._reviewed: object = None
        errands.offer(_SERVICE, self._catch_up)

    def __len__(self) -> int:
        return len(self._watches)

    async def subscribe(self, call: Call) -> JsonObject:
        if call.context.session is None:
            raise InvalidParams("resources/subscribe needs a session, on whose stream the updates arrive.")
        await self._library.use_resource(call)
        uri = call.request.params["uri"]
        return await self._change(call, lambda uris: uris if uri in uris else (*uris, uri))

    async def unsubscribe(self, call: Call) -> JsonObject:
        uri = check_uri(call.request.params.get("uri"))
        return await self._change(call, lambda uris: tuple(each for each in uris if each != uri))

    async def _change(self, call: Call, change: Callable[[tuple[str, ...]], tuple[str, ...]]) -> JsonObject:
        if (session := call.context.session) is None:
            return {}
        session = await self._sessions.renew(session.session_id)
        while (wanted := change(before := session.resources)) != before:
            self._require_room(call, len(wanted), len(wanted) - len(before))
            if sum(map(len, wanted)) > MAX_URI_CHARACTERS:
                raise InvalidParams(
                    f"The URIs that a session subscribes to may have {MAX_URI_CHARACTERS} characters in all."
                )
            unchanged = partial(lambda seen, it: it.resources == seen, before)
            session = await self._sessions.update(session.session_id, only_if=unchanged, resources=wanted)
        # On return no update is missed. A stream that is opened later finds the record.
        with suppress(Gone):
            if session.holder:
                await self._errands.send(session.holder, _SERVICE, {}, call)
        return {}

    async def accepted(self, call: Call, uris: object) -> list[str]:
        """Those of the resources that a `subscriptions/listen` names which its client may and can follow."""
        if not isinstance(uris, list):
            raise InvalidParams('"resourceSubscriptions" must be a list of URIs.')
        self._require_room(call, len(uris), len(uris))
        accepted = []
        for uri in dict.fromkeys(map(check_uri, uris)):
            request = Request(call.request.id, "resources/subscribe", {"uri": uri, "_meta": call.meta})
            try:
                await self._library.use_resource(Call(call.id, request, call.context))
                accepted.append(uri)
            except InvalidParams, NotSubscribed:
                pass
        return accepted

    def _require_room(self, call: Call, total: int, more: int) -> None:
        if more > 0 and (total > MAX_PER_CLIENT or self._of_user[call.context.caller.user_id] + more > MAX_PER_USER):
            raise InvalidParams(f"A client may subscribe to {MAX_PER_CLIENT} resources, and a user to {MAX_PER_USER}.")

    def start(self, context: Context, meta: JsonObject, uri: str, tell: Tell) -> Watch:
        watch = Watch(self._library, self._gate, context, uri, tell)
        watch.task = self._chores.spawn(watch.keep(meta))
        self._watches.add(watch)
        self._of_user[context.caller.user_id] += 1
        return watch

    def stop(self, watches: Iterable[Watch]) -> None:
        for watch in watches:
            watch.task.cancel()
            self._watches.remove(watch)
            self._of_user -= {watch.context.caller.user_id: 1}

    async def started(self, watches: Iterable[Watch]) -> None:
        """Wait, within reason, until each is being watched or has failed once."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_WAIT):
                for watch in list(watches):
                    await watch.started.wait()

    async def review(self, generation: object) -> None:
        """Follow the streams that came and went. If the generation is new, check each watch's access again."""
        for stream in [each for each in self._of_stream if each.sink is None]:
            self.stop(self._of_stream.pop(stream).values())
        for stream in self._streams:
            if stream.session.resources and stream not in self._of_stream:
                await self._follow(stream)
        if generation is not self._reviewed:
            for watch in list(self._watches):
                await watch.review()
            self._reviewed = generation

    async def _catch_up(self, _: JsonObject, call: Call) -> JsonObject:
        assert call.context.session
        for stream in self._streams.of_session(call.context.session.session_id):
            await self.started((await self._follow(stream)).values())
        return {}

    async def _follow(self, stream: Stream) -> dict[str, Watch]:
        if stream.kind is Kind.REPLY:
            return {}
        try:
            session = stream.session = await self._sessions.renew(stream.session.session_id)
        except SessionNotFound:
            return {}

        async def tell(params: JsonObject) -> None:
            with suppress(Unavailable):
                await self._streams.tell_once(stream, jsonrpc.notification(UPDATED, params))

        watches = self._of_stream.setdefault(stream, {})
        self.stop([watches.pop(uri) for uri in watches.keys() - session.resources])
        context = Context(stream.caller, session, session.revision, session.transport, "", {}, stream)
        for uri in session.resources:
            if uri not in watches and self._of_user[session.user_id] < MAX_PER_USER:
                watches[uri] = self.start(context, {}, uri, tell)
        return watches
