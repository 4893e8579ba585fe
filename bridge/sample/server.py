"""The sample tools behind `POST /tools/run`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import jsonschema_rs
import msgspec
from aiohttp import web

from bridge.sample.tools import TOOLS, BadInput

MAX_BODY = 4 << 20

_VALIDATORS = {name: jsonschema_rs.validator_for(tool.input_schema, mask="the value") for name, tool in TOOLS.items()}


class _Call(msgspec.Struct):
    tool_name: str
    input: dict[str, Any] = {}


def definitions() -> dict[str, Any]:
    """Return the tools as a bridge's configuration lists them."""
    return {name: {"description": tool.description, "input_schema": tool.input_schema} for name, tool in TOOLS.items()}


def application() -> web.Application:
    app = web.Application(client_max_size=MAX_BODY)
    app.router.add_post("/tools/run", _run)
    return app


@asynccontextmanager
async def running() -> AsyncIterator[str]:
    """Serve on a free loopback port, and yield the URL to POST to."""
    runner = web.AppRunner(application(), access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/tools/run"
    finally:
        await runner.cleanup()


async def _run(request: web.Request) -> web.Response:
    try:
        call = msgspec.json.decode(await request.read(), type=_Call)
    except ValueError, RecursionError:
        return _answer({"error": 'The body must be {"tool_name": NAME, "input": {...}}'}, 400)
    if call.tool_name not in TOOLS:
        return _answer({"error": f"No such tool; there are {', '.join(TOOLS)}"}, 404)
    try:
        _VALIDATORS[call.tool_name].validate(call.input)
    except ValueError as error:
        return _answer({"error": f"Invalid input: {str(error).splitlines()[0][:200]}"}, 422)
    try:
        # In a thread, because the demo's bridge shares this event loop.
        return _answer(await asyncio.to_thread(TOOLS[call.tool_name].run, **call.input))
    except BadInput as error:
        return _answer({"error": str(error)}, 422)
    except RecursionError:
        return _answer({"error": "The content is nested too deeply"}, 422)


def _answer(body: dict[str, Any], status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")
