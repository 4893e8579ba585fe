"""One session with an MCP server, whatever carries it: who waits for what, and where each incoming message goes."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import msgspec

from bridge.client.errors import REFUSALS, NoReply, RemoteError
from bridge.client.remote import Headers, OnNotification, OnRequest, Remote
from bridge.protocol import errors, headers, jsonrpc, revisions
from bridge.protocol.errors import BackendFailure, BridgeError
from bridge.protocol.jsonrpc import JsonObject, Message, Notification, Request, RequestId, Response

log = logging.getLogger(__name__)

type Transport = Literal["streamable", "sse"]
MAX_SERVER_REQUESTS = 1000
# For what nobody waits on: a cancellation, an answer, the end of a session.
COURTESY_SECONDS = 5


class Handshake(msgspec.Struct, frozen=True):
    """What was agreed with the server. Over Streamable HTTP it is all that another process needs to go on."""

    transport: Transport
    version: str
    session_id: str | None = None
    capabilities: JsonObject = {}
    server: JsonObject = {}
    instructions: str | None = None

    @property
    def revision(self) -> revisions.Revision:
        return revisions.REVISIONS[self.version]


@dataclass(eq=False, slots=True)
class Exchange:
    """One of our requests, until its reply. Its id is also its progress token."""

    id: str
    method: str
    params: JsonObject
    headers: Headers = field(default_factory=dict)
    on_notification: OnNotification | None = None
    on_request: OnRequest | None = None
    audience: str = ""
    # The caller's own progress token.
    token: RequestId | None = None
    reply: asyncio.Future[JsonObject | BridgeError] = field(default_factory=asyncio.Future)
    questions: list[asyncio.Task[None]] = field(default_factory=list)
    # Those of them that came on a shared stream, and may really be another request's.
    guessed: list[asyncio.Task[None]] = field(default_factory=list)
    cancelling: asyncio.Task[None] | None = None

    def settle(self, outcome: JsonObject | BridgeError) -> None:
        if not self.reply.done():
            self.reply.set_result(outcome)


class Link(ABC):
    def __init__(self, remote: Remote, handshake: Handshake) -> None:
        self.remote = remote
        self.lost = False
        # A request has ended in a way that leaves some servers with a dead session, whose id they still accept.
        self.suspect = False
        self.pending: dict[RequestId | None, Exchange] = {}
        self._questions: dict[str, asyncio.Task[None]] = {}
        self.handshake = handshake
        self.session_headers: dict[str, str] = {}

    def agree(self, handshake: Handshake) -> None:
        self.handshake = handshake
        self.session_headers = {headers.VERSION: handshake.version}
        if handshake.session_id:
            self.session_headers[headers.SESSION] = handshake.session_id

    @abstractmethod
    async def post(self, body: bytes, extra: Headers, exchange: Exchange | None = None) -> None:
        """Send one message. Raises SessionLost only if the server has not acted on it."""

    @abstractmethod
    async def hear(self, opened: Callable[[], Awaitable[None]]) -> None:
        """Take in what the server sends unasked, until that stream ends."""

    @abstractmethod
    async def close(self, *, end_session: bool) -> None: ...

    async def ask(self, exchange: Exchange) -> JsonObject:
        self.pending[exchange.id] = exchange
        try:
            await self.post(jsonrpc.request(exchange.id, exchange.method, exchange.params), exchange.headers, exchange)
            outcome = await exchange.reply
        except asyncio.CancelledError:
            # In 2026-07-28, closing the POST has already said it.
            if not self.handshake.revision.modern and exchange.method != "initialize":
                notice = jsonrpc.notification("notifications/cancelled", {"requestId": exchange.id})
                exchange.cancelling = self.remote.spawn(self._tell(notice, exchange.headers))
                self.suspect = True
            raise
        except BridgeError as error:
            self.suspect |= _is_crash(error)
            raise
        finally:
            del self.pending[exchange.id]
            self._leave_questions(exchange)
        if isinstance(outcome, BridgeError):
            raise outcome
        return outcome

    async def check_suspect(self, ping: Exchange) -> None:
        """Give up a suspect session if it fails a ping too. A slow or absent server is no reason to."""
        try:
            if self.handshake.session_id:
                await asyncio.wait_for(self.ask(ping), COURTESY_SECONDS)
        except (BridgeError, TimeoutError) as error:
            self.lost |= _is_crash(error)
        finally:
            self.suspect = False

    def _leave_questions(self, ended: Exchange) -> None:
        """A question stays open for as long as any request does that it could belong to."""
        successor = self._likely_cause() if ended.guessed else None
        for task in ended.questions:
            if successor and task in ended.guessed and not task.done():
                successor.questions.append(task)
                successor.guessed.append(task)
            else:
                task.cancel()

    async def _tell(self, body: bytes, extra: Headers, about: Exchange | None = None) -> None:
        # A server that heard its question refused before the call's cancellation might go on without the answer.
        if about and about.cancelling:
            await asyncio.wait([about.cancelling])
        with suppress(BridgeError, TimeoutError):
            async with asyncio.timeout(COURTESY_SECONDS):
                await self.post(body, extra)

    async def receive(self, body: bytes, carrier: Exchange | None = None) -> None:
        """`carrier` is the request whose own stream brought the message."""
        try:
            try:
                payload = jsonrpc.parse(body, jsonrpc.decode_reply)
            except jsonrpc.BadEnvelope as error:
                # Only what was asked says that it is a list: any result may have a member called `tools`.
                if not ((asked := self.pending.get(error.request_id)) and asked.method.endswith("/list")):
                    raise
                payload = jsonrpc.parse(body, partial(jsonrpc.decode_reply, is_list=True))
        except BridgeError as error:
            if named := carrier or self.pending.get(getattr(error, "request_id", None)):
                named.settle(BackendFailure(f"The MCP server's reply cannot be read. {error.message}"))
            return
        for message in payload if isinstance(payload, list) else [payload]:
            await self._route(message, carrier)

    async def _route(self, message: Message, carrier: Exchange | None) -> None:
        if isinstance(message, Response):
            if exchange := carrier if message.id is None else self.pending.get(message.id):
                exchange.settle(RemoteError(message.error or {}) if message.result is None else message.result)
        elif isinstance(message, Request):
            self._take_question(message, carrier)
        elif message.method == "notifications/cancelled":
            if task := self._questions.pop(repr(message.params.get("requestId")), None):
                task.cancel()
        elif message.method == "notifications/progress":
            exchange = self.pending.get(str(message.params.get("progressToken")))
            if exchange and exchange.on_notification and exchange.token is not None:
                restored = {**message.params, "progressToken": exchange.token}
                await exchange.on_notification(Notification(message.method, restored))
        else:
            # A change to a list or a resource concerns the whole session, whichever stream it came on.
            general = message.method.endswith(("/list_changed", "/updated"))
            if general and carrier and carrier.method != "subscriptions/listen":
                carrier = None
            exchange = carrier or (None if general else self._likely_cause())
            if hear := (exchange and exchange.on_notification) or self.remote.on_notification:
                await hear(message)

    def _likely_cause(self) -> Exchange | None:
        """A shared stream does not say which request a message is about. Guess only if no stranger could get it."""
        waiting = [each for each in self.pending.values() if each.on_request or each.on_notification]
        if len({each.audience for each in waiting}) != 1:
            return None
        return min(reversed(waiting), key=lambda each: sum(not task.done() for task in each.questions))

    def _take_question(self, request: Request, carrier: Exchange | None) -> None:
        cause = carrier or self._likely_cause()
        if len(self._questions) >= MAX_SERVER_REQUESTS:
            raise BackendFailure(f"The MCP server has over {MAX_SERVER_REQUESTS} requests of its own open.")
        task = self._questions[repr(request.id)] = self.remote.spawn(self._answer(request, cause))
        if cause and cause.on_request:
            cause.questions.append(task)
            if not carrier:
                cause.guessed.append(task)

    async def _answer(self, request: Request, cause: Exchange | None) -> None:
        handler = (cause and cause.on_request) or self.remote.on_request
        answer = jsonrpc.failure(request.id, BridgeError("The client could not answer."), modern=False)
        try:
            if request.method == "ping":
                answer = jsonrpc.success(request.id, {})
            elif handler:
                answer = jsonrpc.success(request.id, await handler(request))
            else:
                raise errors.MethodNotFound(f"No client is there to answer {request.method[:100]!r}.")
        except BridgeError as error:
            answer = jsonrpc.failure(request.id, error, modern=False)
        except Exception:
            log.exception("A request from an MCP server could not be answered")
        finally:
            # It is gone if the server has withdrawn it.
            if self._questions.pop(repr(request.id), None):
                self.remote.spawn(self._tell(answer, cause.headers if cause else {}, cause))

    def drop_questions(self) -> None:
        while self._questions:
            self._questions.popitem()[1].cancel()


def _is_crash(error: Exception) -> bool:
    return isinstance(error, NoReply) or (isinstance(error, REFUSALS) and error.http_status == 500)
