"""The official SDKs as clients, each in a process of its own and installed on first use.

A driver reads one JSON command a line, `{"id", "tool", "arguments"}` to call or `{"id"}` to list, and runs them
concurrently. It writes `{"id", "result"}` or `{"id", "error": {"code", "message"}}`. Id 0 is the connection itself,
and -1 a reply that the TypeScript SDK was not waiting for.
"""

import asyncio
import itertools
import json
import os
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tests.support import provision
from tests.support.clients import MODERN, Json, Reply
from tests.support.processes import ROOT
from tests.support.waiting import PATIENCE

_DRIVERS = Path(__file__).parent / "drivers"
_PYTHON = {
    "mcp-1.2": ("mcp==1.2.0", "pydantic==2.11.7"),
    "mcp-1.25": ("mcp==1.25.0",),
    "mcp-2": ("mcp==2.4.1",),
}
# It needs a Pydantic that has no build for later versions.
_OLD_PYTHON = {"mcp-1.2": "3.13"}
_NODE = {
    "sdk-1.0": ("@modelcontextprotocol/sdk@1.0.4", "eventsource@2.0.2"),
    "sdk-1.32": ("@modelcontextprotocol/sdk@1.32.3",),
    "client-2": ("@modelcontextprotocol/client@2.6.0",),
}


@dataclass(frozen=True)
class Sdk:
    release: str
    transport: str  # `sse-url` puts the key in the URL, so it needs one made with `allow_in_url`.
    revision: str  # The one that it agrees on with the bridge.

    def __str__(self) -> str:
        return f"{'python' if self.release in _PYTHON else 'node'}-{self.release}-{self.transport}"

    @property
    def package(self) -> str:
        return (_PYTHON | _NODE)[self.release][0]

    def install(self) -> tuple[list[str | Path], Path | None]:
        """Return the command that starts its driver, and the directory to run it in."""
        if self.release in _PYTHON:
            version = _OLD_PYTHON.get(self.release, provision.PYTHON)
            python = provision.python_env(self.release, *_PYTHON[self.release], version=version)
            return [python, _DRIVERS / "python_client.py"], None
        # Node.js resolves a file's imports from its own directory, and those of `--eval` from the current one.
        source = (_DRIVERS / "node_client.mjs").read_text()
        command: list[str | Path] = [provision.node(), "--input-type=module", "--eval", source]
        return command, provision.npm(self.release, *_NODE[self.release])


SDKS = (
    Sdk("mcp-1.2", "sse", "2024-11-05"),
    Sdk("mcp-1.25", "sse", "2025-11-25"),
    Sdk("mcp-1.25", "streamable", "2025-11-25"),
    Sdk("mcp-2", "modern", MODERN),
    Sdk("sdk-1.0", "sse-url", "2024-11-05"),
    Sdk("sdk-1.32", "sse", "2025-11-25"),
    Sdk("sdk-1.32", "streamable", "2025-11-25"),
    Sdk("client-2", "modern", MODERN),
)
# The WebSocket client can send no header, so its key is in the URL too.
FRAMED_SDKS = (
    Sdk("sdk-1.32", "websocket", "2025-11-25"),
    Sdk("sdk-1.32", "stdio", "2025-11-25"),
    Sdk("mcp-1.2", "stdio", "2024-11-05"),
    Sdk("mcp-1.25", "stdio", "2025-11-25"),
    Sdk("mcp-2", "stdio", MODERN),
)


class SdkClient:
    """`url` is the bridge's, without `/mcp`. Answers are Replies with no HTTP status; `connection` is the first."""

    connection: Reply

    def __init__(self, sdk: Sdk, url: str, key: str) -> None:
        self._sdk = sdk
        self._url = url + ("/mcp/sse" if sdk.transport.startswith("sse") else "/mcp")
        self._key = key
        self._ids = itertools.count(1)
        self._answers: defaultdict[int, asyncio.Queue[Json]] = defaultdict(asyncio.Queue)

    async def __aenter__(self) -> Self:
        command, directory = await asyncio.to_thread(self._sdk.install)
        environment = {"BRIDGE_API_KEY": self._key, "PYTHONPATH": str(ROOT)}
        stdio = {"command": sys.executable, "args": ["-m", "bridge", "stdio", self._url], "env": environment}
        self._process = await asyncio.create_subprocess_exec(
            *command,
            self._sdk.transport,
            self._url,
            cwd=directory,
            env={**os.environ, "BRIDGE_API_KEY": self._key, "STDIO_SERVER": json.dumps(stdio)},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=64 << 20,
        )
        self._reader = asyncio.create_task(self._read())
        try:
            self.connection = await self._answer(0)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        if not (await asyncio.wait([self._reader], timeout=3))[0]:
            self._process.kill()
        await self._reader
        await self._process.wait()

    @property
    def stray_replies(self) -> int:
        return self._answers[-1].qsize()

    async def tool_names(self) -> list[str]:
        return [tool["name"] for tool in (await self._ask()).result["tools"]]

    async def call(self, tool: str, arguments: Json | None = None) -> Reply:
        return await self._ask(tool=tool, arguments=arguments or {})

    async def _ask(self, **command: Any) -> Reply:
        assert self._process.stdin
        number = next(self._ids)
        self._process.stdin.write(json.dumps({"id": number, **command}).encode() + b"\n")
        return await self._answer(number)

    async def _answer(self, number: int) -> Reply:
        async with asyncio.timeout(2 * PATIENCE):
            message = await self._answers[number].get()
        del self._answers[number]
        return Reply(0, {}, b"", message)

    async def _read(self) -> None:
        assert self._process.stdout
        async for line in self._process.stdout:
            message = json.loads(line)
            self._answers[message["id"]].put_nowait(message)
        for waiting in self._answers.values():
            waiting.put_nowait({"error": {"code": None, "message": "The driver has exited"}})
