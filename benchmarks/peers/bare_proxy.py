"""The bridge's HTTP server and client with nothing between them. Usage: python bare_proxy.py SETTINGS.json PORT

It checks nothing and serves only the benchmark's calls, so it is no peer: it shows what the libraries alone cost.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from bridge.cli import tuning
from bridge.client.http import HttpClient, start_threads
from bridge.transports.server import Server
from bridge.transports.whole_response import JSON, WholeResponse

encode, decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


class Proxy:
    def __init__(self, url: str) -> None:
        self._url = url
        self._http = HttpClient(limit=2**24)
        self._streams: dict[str, web.StreamResponse] = {}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method == "GET":
            return await self._hold_stream(request)
        message = decode(request.content.read_nowait() if request.content.is_eof() else await request.content.read())
        if "id" not in message:
            return WholeResponse(status=202)
        if stream := self._streams.get(request.raw_path):
            asyncio.ensure_future(self._answer_on(stream, message))  # noqa: RUF006
            return WholeResponse(status=202)
        return WholeResponse(await self._answer(message))

    async def _hold_stream(self, request: web.BaseRequest) -> web.StreamResponse:
        path = f"/{len(self._streams)}"
        stream = self._streams[path] = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        await stream.write(b"event: endpoint\ndata: %b\n\n" % path.encode())
        await asyncio.Event().wait()
        return stream

    async def _answer_on(self, stream: web.StreamResponse, message: dict[str, Any]) -> None:
        await stream.write(b"event: message\ndata: %b\n\n" % await self._answer(message))

    async def _answer(self, message: dict[str, Any]) -> bytes:
        result = params = message["params"]
        if message["method"] == "tools/call":
            body = encode({"tool_name": params["name"], "input": params["arguments"]})
            echoed = await (await self._http.send("POST", self._url, {"content-type": JSON}, body)).read()
            result = {"content": [{"type": "text", "text": echoed.decode()}]}
        return encode({"jsonrpc": "2.0", "id": message["id"], "result": result})


async def serve(url: str, port: int) -> None:
    start_threads()
    server = await asyncio.get_running_loop().create_server(Server(Proxy(url).handle, 60), "127.0.0.1", port)
    tuning.reuse_large_buffers()
    tuning.collect_seldom()
    await server.serve_forever()


if __name__ == "__main__":
    tuning.run(serve(json.loads(Path(sys.argv[1]).read_text())["url"], int(sys.argv[2])))
