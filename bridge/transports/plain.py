"""Plain HTTP for scripts: `POST /tools/run` and `GET /tools`, on the same call path as MCP."""

import codecs
from contextlib import suppress

import msgspec
from aiohttp import hdrs, web

from bridge.backends.originals import Original, PlainChannel
from bridge.core.assembly import Core
from bridge.protocol import errors, jsonrpc, revisions
from bridge.protocol.errors import BridgeError
from bridge.protocol.jsonrpc import JsonObject, Request, encode
from bridge.protocol.names import portable_name
from bridge.protocol.values import Context
from bridge.transports.intake import Intake
from bridge.transports.self_reference import refuse_own_request
from bridge.transports.whole_response import WholeResponse

# By an error's outcome. Any other error keeps its own status, or is a 500.
_STATUSES = {
    "denied": 403,
    "unknown": 404,
    "invalid": 422,
    "tool_error": 422,
    "rate_limited": 429,
    "backend_error": 502,
    "unreachable": 502,
    "overloaded": 503,
    "paused": 503,
    "unavailable": 503,
    "timeout": 504,
}
# A backend's body is served from the console's origin, so a browser must never run it.
_INERT = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox", "Cache-Control": "no-store"}


class _Run(msgspec.Struct, forbid_unknown_fields=True):
    tool_name: str
    input: JsonObject | None = None


class Plain:
    def __init__(self, core: Core, intake: Intake) -> None:
        self._core = core
        self._intake = intake

    async def list(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            context = await self._context(request, PlainChannel())
            outcome = (await self._core.dispatcher.handle(Request(0, "tools/list", {}), context)).outcome
        except BridgeError as error:
            outcome = error
        return self._respond(request, outcome)

    async def run(self, request: web.BaseRequest) -> web.StreamResponse:
        channel = PlainChannel()
        try:
            if "X-Bridge-User" in request.headers:
                await refuse_own_request(request, self._core.mail)
            context = await self._context(request, channel)
            params = _call_params(await self._intake.body(request))
        except BridgeError as error:
            return self._respond(request, error)
        # A script knows `text.summary` by that name, and not as the `text_summary` that models are shown.
        tools = self._core.catalog.tools
        if params["name"] not in tools and (served := portable_name(params["name"])) in tools:
            params["name"] = served
        outcome = (await self._core.dispatcher.handle(Request(0, "tools/call", params), context)).outcome
        if channel.original and (response := await _as_it_came(channel.original, outcome)) is not None:
            return response
        if isinstance(outcome, dict) and outcome.get("isError"):
            outcome = errors.ToolFailure("\n".join(it["text"] for it in outcome["content"] if it["type"] == "text"))
        if isinstance(outcome, errors.ToolFailure) and channel.original and 300 <= channel.original.status < 400:
            outcome = errors.BackendFailure(outcome.message)
        return self._respond(request, outcome)

    async def _context(self, request: web.BaseRequest, channel: PlainChannel) -> Context:
        credentials = self._intake.credentials(request)
        credentials.plain = True
        caller = await self._core.admission.identify(credentials)
        return Context(caller, None, revisions.NEWEST_LEGACY, "plain", credentials.address, request.headers, channel)

    def _respond(self, request: web.BaseRequest, outcome: JsonObject | BridgeError | None) -> WholeResponse:
        if isinstance(outcome, dict):
            return WholeResponse(encode(outcome))
        error = outcome or errors.Unavailable("The call was stopped. Its outcome is unknown.")
        told = error
        if error.status == 200:
            # A copy, since one error may answer several calls.
            told = BridgeError(error.message)
            told.status = _STATUSES.get(error.outcome, 500)
        body = encode({"error": {"code": error.outcome, "message": error.message}})
        response = self._intake.refusal(request, told, body=body)
        if isinstance(error, errors.RateLimited):
            response.headers[hdrs.RETRY_AFTER] = str(error.retry_after)
        return response


def _call_params(body: bytes) -> JsonObject:
    try:
        run = msgspec.convert(jsonrpc.decode(body.removeprefix(codecs.BOM_UTF8)), _Run)
    except msgspec.ValidationError as error:
        raise errors.InvalidParams(
            f'The body must be {{"tool_name": NAME, "input": {{...}}}}. {str(error)[:200]}'
        ) from None
    return {"name": run.tool_name, "arguments": run.input}


async def _as_it_came(original: Original, outcome: JsonObject | BridgeError | None) -> web.Response | None:
    """None if the call ended for another reason than this reply, or the reply is a redirect, which names an address."""
    if isinstance(outcome, dict):
        failed = bool(outcome.get("isError"))
    elif type(outcome) is errors.ToolFailure or (type(outcome) is errors.BackendFailure and original.read_whole):
        failed = True
    else:
        return None
    if 300 <= original.status < 400:
        return None
    shown = None
    with suppress(errors.ToolFailure):
        shown = await original.shown(failed=failed)
    return web.Response(status=original.status, headers=shown[0] | _INERT, body=shown[1]) if shown else None
