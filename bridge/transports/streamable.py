"""The POST and DELETE of Streamable HTTP: with a session, stateless, or by the rules of 2026-07-28."""

from aiohttp import hdrs, web
from multidict import istr

from bridge.core.assembly import Core
from bridge.core.dispatcher import revision_of
from bridge.protocol import errors, headers, jsonrpc, revisions
from bridge.protocol.errors import BridgeError
from bridge.protocol.jsonrpc import Request
from bridge.protocol.offload import keep_step
from bridge.protocol.values import Context
from bridge.transports.answer import Answer
from bridge.transports.intake import EVENT_STREAM, Intake, accepts
from bridge.transports.self_reference import refuse_own_request
from bridge.transports.server import Server
from bridge.transports.whole_response import JSON, WholeResponse

_SESSION = istr(headers.SESSION)
_VERSION = istr(headers.VERSION)


class Streamable:
    def __init__(self, core: Core, intake: Intake, server: Server) -> None:
        self._core = core
        self._intake = intake
        self._occupants = server.occupants

    async def post(self, request: web.BaseRequest) -> web.StreamResponse:
        core, intake = self._core, self._intake
        credentials = intake.credentials(request)
        version, session_id = request.headers.get(_VERSION), request.headers.get(_SESSION)
        session = payload = None
        try:
            if session_id and not revisions.names_modern(version):
                caller, session = await core.admission.enter(credentials, session_id)
            else:
                caller = await core.admission.identify(credentials)
        except BridgeError as error:
            return intake.refusal(request, error, await intake.unread_payload(request, error))
        try:
            body = await intake.body(request)
            if session is None:
                # Not before the body is read: it is gone once its client has left.
                await keep_step()
            payload = jsonrpc.parse(body)
            del body  # it may be large, and the call long
            revision = revision_of(payload, session, version, revisions.ASSUMED)
            accepted = accepts(request.headers.get(hdrs.ACCEPT, ""))
            if not (accepted.json or accepted.events):
                raise errors.NotAcceptable(f"Accept must allow {JSON} or {EVENT_STREAM}.")
            if type(payload) is not Request:
                revisions.require_served(version or revision.version)
            elif payload.method == "server/discover":
                await refuse_own_request(request, core.mail)
            elif payload.method == "initialize":
                await refuse_own_request(request, core.mail)
                # An id stands in for a key in its own session only, or a leaked one could outlive that session.
                caller, session = await core.admission.identify(credentials), None
            elif payload.method == "subscriptions/listen" and not accepted.events:
                raise errors.NotAcceptable(f"subscriptions/listen is a stream, so Accept must allow {EVENT_STREAM}.")
        except BridgeError as error:
            return intake.refusal(request, error, payload)
        answer = Answer(core, request, payload, accepted)
        answer.context = Context(caller, session, revision, "http", credentials.address, request.headers, answer)
        answer.context.replies_only = not accepted.events
        self._occupants[request.protocol] = answer
        try:
            if revision.modern and request.transport is None:
                return WholeResponse(status=202)
            response = await answer.finish(await core.dispatcher.handle(payload, answer.context))
            if response.status == 401:
                intake.challenge(request, response)
            return response
        finally:
            del self._occupants[request.protocol]
            # The two refer to each other. Parting them frees the message now, without the cycle collector.
            del answer.context

    async def delete(self, request: web.BaseRequest) -> web.StreamResponse:
        if revisions.names_modern(version := request.headers.get(_VERSION)):
            revisions.require_served(version or "")
            raise errors.WrongHttpMethod(f"MCP {version} has no sessions to delete.")
        credentials = self._intake.credentials(request)
        if not (session_id := request.headers.get(_SESSION)):
            await self._core.admission.identify(credentials)
            raise errors.InvalidRequest(f"DELETE needs the {headers.SESSION} header.")
        _, session = await self._core.admission.enter(credentials, session_id)
        await self._core.sessions.end(session.session_id, session.user_id)
        return WholeResponse()
