"""Give each message to its method, and turn whatever comes back into a reply for the caller's revision."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable

import msgspec

from bridge.core.admission import Admission
from bridge.core.calls import Tools
from bridge.core.handshake import Identity, session_fields
from bridge.core.library import LISTS, Library
from bridge.core.questions import Questions
from bridge.core.resource_updates import ResourceUpdates
from bridge.core.running import Running
from bridge.core.sessions import Sessions
from bridge.core.watcher import Watcher
from bridge.protocol import errors, headers, jsonrpc, revisions
from bridge.protocol.errors import BridgeError
from bridge.protocol.inputs import InputRequired
from bridge.protocol.jsonrpc import JsonObject, Message, Notification, Payload, Request
from bridge.protocol.log_levels import check_level
from bridge.protocol.revisions import META_VERSION, Revision
from bridge.protocol.shaping import error_result, shape_result
from bridge.protocol.values import Call, Context, Session
from bridge.telemetry.logs import serving

log = logging.getLogger(__name__)

type Method = Callable[[Call], Awaitable[JsonObject]]


class Reply(msgspec.Struct, frozen=True):
    # None for a notification, a client's response or a cancelled request.
    body: bytes | None
    status: int = 200
    # What the body says, for a transport that does not speak JSON-RPC.
    outcome: JsonObject | BridgeError | None = None


def revision_of(payload: Payload, session: Session | None, header: str | None, default: Revision) -> Revision:
    """Choose the rules that a message is read by. Raises InvalidRequest if they forbid it."""
    stated = payload.params.get("_meta", {}).get(META_VERSION) if type(payload) is Request else None
    if revisions.names_modern(stated) or revisions.names_modern(header):
        revision = revisions.MODERN
    else:
        revision = revisions.LEGACY.get((session and session.protocol_version) or header or "", default)
    if type(payload) is list:
        if not revision.batches:
            raise errors.InvalidRequest(f"MCP {revision.version} has no batches. Send one message at a time.")
        methods = [request.method for request in jsonrpc.requests_in(payload)]
        if "initialize" in methods:
            raise errors.InvalidRequest("initialize must not be part of a batch.")
        # Lists have no rate limit, and a small batch of them would make a reply a hundred times the catalog's size.
        if any(methods.count(method) > 1 for method in ("tools/list", *LISTS)):
            raise errors.InvalidRequest("A batch may ask for each list only once.")
    elif revision.modern and type(payload) is jsonrpc.Response:
        raise errors.InvalidRequest(f"In MCP {revision.version} a client sends no responses.")
    return revision


class Dispatcher:
    def __init__(
        self,
        replica: str,
        identity: Identity,
        admission: Admission,
        sessions: Sessions,
        tools: Tools,
        library: Library,
        updates: ResourceUpdates,
        questions: Questions,
        running: Running,
        watcher: Watcher,
    ) -> None:
        self._call_ids = (f"{replica}-{number:x}" for number in itertools.count())
        self._identity = identity
        self._admission = admission
        self._sessions = sessions
        self._running = running
        self._questions = questions
        shared: dict[str, Method] = {"tools/list": tools.list, "tools/call": tools.call}
        self._legacy = {
            **shared,
            "initialize": self._initialize,
            "ping": self._ping,
            "logging/setLevel": self._set_level,
        }
        self._modern = {**shared, "server/discover": self._discover, "subscriptions/listen": watcher.listen}
        # Known only while a backend serves them.
        self._optional_modern: dict[str, Method] = {
            **dict.fromkeys(LISTS, library.list),
            "prompts/get": library.get_prompt,
            "resources/read": library.use_resource,
            "completion/complete": library.complete,
        }
        self._optional_legacy: dict[str, Method] = {
            **self._optional_modern,
            "resources/subscribe": updates.subscribe,
            "resources/unsubscribe": updates.unsubscribe,
        }

    def handle(self, payload: Payload, context: Context) -> Awaitable[Reply]:
        """Serve a message or a batch in the current task. Every fault becomes a reply."""
        if isinstance(payload, Request):
            return self._answer(payload, context)
        if isinstance(payload, list):
            return self._answer_batch(payload, context)
        return self._take_note(payload, context)

    async def _answer_batch(self, messages: list[Message], context: Context) -> Reply:
        begun = []
        for message in messages:
            begun.append(asyncio.ensure_future(self.handle(message, msgspec.structs.replace(context))))
            # One a turn of the loop, so that a batch delays other users no more than single requests do.
            await asyncio.sleep(0)
        bodies = [reply.body for reply in await asyncio.gather(*begun) if reply.body]
        return Reply(jsonrpc.batch(bodies) if bodies else None)

    async def _take_note(self, message: Message, context: Context) -> Reply:
        # Outside a session an id could name the call of another client with the same key, so it cancels nothing.
        if isinstance(message, Notification) and message.method == "notifications/cancelled" and context.session:
            request_id = message.params.get("requestId")
            if isinstance(request_id, str | int):
                try:
                    await self._running.cancel(context.session.session_id, request_id)
                except errors.Unavailable:
                    log.warning("A cancellation could not be passed on")
        elif isinstance(message, jsonrpc.Response) and context.session:
            await self._questions.take(message, context.session)
        return Reply(None)

    async def _answer(self, request: Request, context: Context) -> Reply:
        revision = context.revision
        call = Call(next(self._call_ids), request, context)
        owner = context.session.session_id if context.session else context.caller.user_id
        job, token = self._running.begin(owner, call), serving.set(call.id)
        try:
            method = self._method(call)
            try:
                result = await method(call)
            except InputRequired as needed:
                result = await self._questions.pursue(call, needed, method)
            shaped = shape_result(request.method, result, revision, self._identity.server)
            return Reply(jsonrpc.success(request.id, shaped), 200, result)
        except BridgeError as error:
            return self._refusal(call, error)
        except asyncio.CancelledError:
            if not job.stopped or job.task.uncancel():
                raise
            # Always with 200: a 401 or 404 tells a client that the call was not run, and it would send it again.
            return Reply(self._refusal(call, job.error).body if job.error else None, 200, job.error)
        except Exception:
            log.exception("Request %s failed", call.id)
            return self._refusal(call, BridgeError(f"Internal error in request {call.id}."))
        finally:
            self._running.end(owner, job)
            serving.reset(token)

    def _method(self, call: Call) -> Method:
        request, context = call.request, call.context
        if not context.revision.modern:
            methods, unknown = self._legacy, errors.MethodNotFound
        else:
            methods, unknown = self._modern, errors.ModernMethodNotFound
            version = revisions.modern_version(call.meta)
            if context.transport == "http":
                headers.check_request(context.headers, request, version)
            revisions.require_served(version)
            if "inputResponses" in request.params or "requestState" in request.params:
                call.answers = self._questions.answers_in(call)
        if request.method not in methods:
            methods = self._optional_modern if context.revision.modern else self._optional_legacy
            if request.method not in methods or not self._identity.serves(request.method):
                raise unknown(f"MCP {context.revision.version} has no method {request.method[:100]!r} here.")
        return methods[request.method]

    def _refusal(self, call: Call, error: BridgeError) -> Reply:
        request, revision = call.request, call.context.revision
        as_result = isinstance(error, errors.ToolFailure) and request.method == "tools/call"
        if as_result and (revision.bad_arguments_are_results or not isinstance(error, errors.BadArguments)):
            result = shape_result(request.method, error_result(error.message), revision, self._identity.server)
            return Reply(jsonrpc.success(request.id, result), 200, error)
        return Reply(jsonrpc.failure(request.id, error, modern=revision.modern), error.status, error)

    async def _initialize(self, call: Call) -> JsonObject:
        context, fields = call.context, session_fields(call.request.params)
        if context.session:
            context.session = await self._sessions.update(context.session.session_id, **fields)
        else:
            context.session = await self._admission.open_session(context.caller, context.transport, **fields)
        return self._identity.initialize_result(fields["protocol_version"])

    async def _set_level(self, call: Call) -> JsonObject:
        context, level = call.context, check_level(call.request.params.get("level"))
        if context.session:
            context.session = await self._sessions.update(context.session.session_id, log_level=level)
        return {}

    async def _discover(self, _: Call) -> JsonObject:
        return self._identity.discover_result()

    async def _ping(self, _: Call) -> JsonObject:
        return {}
