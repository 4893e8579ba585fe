"""A legacy session's work runs where its stream is. A POST that lands elsewhere goes to the holder's mailbox."""

import asyncio
import time
from collections.abc import Mapping

from bridge.access.gate import Gate, Ticket
from bridge.config import Settings
from bridge.core.admission import Admission, Credentials
from bridge.core.dispatcher import Dispatcher, revision_of
from bridge.core.handover import Handover
from bridge.core.mail import Letter, Mail
from bridge.core.sessions import Sessions
from bridge.core.stream import Stream
from bridge.core.streams import Streams
from bridge.core.tasks import Tasks
from bridge.protocol import jsonrpc
from bridge.protocol.errors import BridgeError, NotAccepted, SessionNotFound, Unavailable
from bridge.protocol.headers import TRACE, VERSION
from bridge.protocol.jsonrpc import Payload
from bridge.protocol.offload import LARGE, let_others_run
from bridge.protocol.revisions import OLDEST, REVISIONS
from bridge.protocol.values import Caller, Channel, Context, Session

# How long a POST waits for its stream to be resumed: once it has closed, and while a draining replica still has it.
RESUME_WAIT = 3.0
FENCE_WAIT = 10.0


class Work(Letter, frozen=True):
    """An accepted POST. It carries no verdict: the holder checks the key again."""

    session: Session
    ticket: Ticket
    version: str
    address: str
    headers: dict[str, str]
    body: bytes


class _RemoteStream:
    """The channel to a stream that this process does not hold."""

    def __init__(self, streams: Streams, stream_id: str | None) -> None:
        self._streams = streams
        self._stream_id = stream_id or ""

    async def send(self, message: bytes) -> None:
        await self._streams.pass_on(self._stream_id, message, last=False)


class Relay:
    def __init__(
        self,
        settings: Settings,
        gate: Gate,
        admission: Admission,
        sessions: Sessions,
        streams: Streams,
        dispatcher: Dispatcher,
        mail: Mail,
        tasks: Tasks,
    ) -> None:
        self._window = settings.sessions.resume_window
        self._gate = gate
        self._admission = admission
        self._sessions = sessions
        self._streams = streams
        self._dispatcher = dispatcher
        self._mail = mail
        self._tasks = tasks
        self.handover = Handover(mail, tasks, Work, self._receive, lambda it: sessions.exists(it.session.session_id))

    async def accept(
        self, body: bytes, payload: Payload, caller: Caller, session: Session, address: str, headers: Mapping[str, str]
    ) -> None:
        """On return the message will be handled, unless its holder dies. If this raises, nothing was run."""
        if session.transport != "sse":
            raise SessionNotFound
        # A client that reconnects gets a new session and may not initialize it, but still sends its version.
        revision = revision_of(payload, session, headers.get(VERSION), OLDEST)
        closed_at, began = None, time.monotonic()
        while True:
            stream = self._streams.get(session.stream_id or "")
            if stream and self._streams.accepting and session.holder == self._mail.replica:
                stream.session = session
                stream.unanswered += 1
                context = Context(caller, session, revision, "sse", address, headers, stream)
                self._tasks.spawn(self._serve(payload, context))
                return
            if not jsonrpc.requests_in(payload):
                # A cancellation or a client's response finds its own way, even while the holder drains.
                channel = _RemoteStream(self._streams, session.stream_id)
                await self._dispatcher.handle(payload, Context(caller, session, revision, "sse", address, {}, channel))
                return
            if session.holder:
                carried = {name: headers[name] for name in TRACE if name in headers}
                work = Work(session, self._admission.ticket(caller), revision.version, address, carried, body)
                if await self.handover.send(session.holder, work):
                    return
            now = time.monotonic()
            if not session.holder or await self._mail.has_gone(session.holder):
                closed_at = closed_at or now
                if now > closed_at + RESUME_WAIT:
                    await self._sessions.update(session.session_id, only_if=lambda it: not it.holder, ttl=self._window)
                    raise SessionNotFound("The session's stream is closed, so this was not run. Open a new stream.")
            elif now > began + FENCE_WAIT:
                raise NotAccepted("The replica that holds this session takes no work, so this was not run. Try again.")
            await asyncio.sleep(0.05)
            session = await self._sessions.renew(session.session_id)

    async def report_outage(
        self, credentials: Credentials, session_id: str, payload: Payload, error: Unavailable
    ) -> bool:
        """Answer on the stream, since a 503 ends most clients for good. False if the stream cannot be reached."""
        if isinstance(error, NotAccepted):
            return False
        channel: Channel
        if held := self._streams.of_session(session_id):
            session, channel = held[0].session, held[0]
        else:
            try:
                session = await self._sessions.renew(session_id)
            except BridgeError:
                return False
            channel = _RemoteStream(self._streams, session.stream_id)
        reachable = session.transport == "sse" and session.holder is not None
        if not reachable or (session.key_required and not credentials.key):
            return False
        await _refuse(channel, payload, error)
        return True

    def _receive(self, work: Work) -> None:
        # Counted before any wait, so that a drain cannot close the stream on it.
        if stream := self._streams.get(work.session.stream_id or ""):
            stream.session = work.session
            stream.unanswered += 1
        self._tasks.spawn(self._serve_forwarded(work, stream or _RemoteStream(self._streams, work.session.stream_id)))

    async def _serve_forwarded(self, work: Work, channel: Channel) -> None:
        payload = jsonrpc.parse(work.body)
        try:
            caller = await self._gate.redeem(work.ticket)
        except BridgeError as error:
            await _refuse(channel, payload, error)
            _mark_answered(channel)
        else:
            revision = REVISIONS[work.version]
            await self._serve(
                payload, Context(caller, work.session, revision, "sse", work.address, work.headers, channel)
            )

    async def _serve(self, payload: Payload, context: Context) -> None:
        try:
            reply = await self._dispatcher.handle(payload, context)
            if reply.body:
                if len(reply.body) > LARGE:
                    await let_others_run()
                await context.channel.send(reply.body)
        finally:
            _mark_answered(context.channel)


def _mark_answered(channel: Channel) -> None:
    if isinstance(channel, Stream):
        channel.unanswered -= 1


async def _refuse(channel: Channel, payload: Payload, error: BridgeError) -> None:
    if jsonrpc.requests_in(payload):
        await channel.send(jsonrpc.refusal(payload, error, modern=False))
