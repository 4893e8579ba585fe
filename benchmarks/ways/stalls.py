"""The longest wait of a client that pings, while the bridge serves one request that is as bad as the limits allow."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from subprocess import PIPE
from typing import Any

import msgspec

from benchmarks import BenchmarkError
from benchmarks.clients import Client, SseClient, StreamableClient
from benchmarks.connections import Connection
from benchmarks.contenders import Gateway
from benchmarks.ways.clients import PlainClient, WebSocketClient
from benchmarks.ways.rates import CALL
from benchmarks.ways.service import Service
from bridge.protocol.jsonrpc import MAX_BATCH, MAX_VALUES

MANY_TOOLS = 10_000
_ROOM = 16 * 2**20 - 1000
_SAMPLES = {
    "Text": b"seven plain words, over and over again. ",
    "Non-ASCII text": "straße, заказ, 配送 🙂 ".encode(),
    "Tiny numbers": b"1,",
    "Tiny objects": b'{"a":1},',
}
_BLOCK = b'{"type":"text","text":"a"},'
_EMPTY = b'"content":[{"type":"text","text":"{}"}],"structuredContent":{}'
_MOST_BLOCKS = 83_000
HEADING = f"| 16 MiB | {' | '.join(_SAMPLES)} |\n|---|{'--:|' * len(_SAMPLES)}"
OTHERS_HEADING = "| Other requests | Longest wait |\n|---|--:|"


class _BatchClient(StreamableClient):
    revision = b"2025-03-26"

    async def request(self, routing: bytes, *body: bytes) -> bytes:
        return await self._connection.post(self._post, *body)


@dataclass(frozen=True)
class Case:
    body: bytes
    check: Callable[[Any], bool]
    client: type[Client] = StreamableClient
    canned: bytes = b"{}"


def _document(sample: bytes, room: int = _ROOM, values: int = _ROOM) -> bytes:
    if not sample.endswith(b","):
        return b'{"data":"%b"}' % (sample * (room // len(sample)))
    return b'{"data":[%b]}' % (sample * min(room // len(sample), values // (1 + sample.count(b":"))))[:-1]


def _holds(document: bytes, reply: Any) -> bool:
    # Older revisions have no structured content.
    value = reply["result"].get("structuredContent") or msgspec.json.decode(reply["result"]["content"][0]["text"])
    return bool(value == msgspec.json.decode(document))


def _says(words: str, reply: Any) -> bool:
    return words in (reply["error"]["message"] if "error" in reply else reply["result"]["content"][0]["text"])


def _arguments(tool: bytes, client: type[Client], sample: bytes) -> Case:
    document = _document(sample, values=MAX_VALUES - 100)
    check = partial(_holds, document) if tool == b"echo" else partial(_says, "Invalid arguments: data")
    return Case(CALL % (1, tool, document), check, client)


def _too_many(sample: bytes) -> Case | None:
    refused = partial(_says, "JSON values")
    return Case(CALL % (1, b"echo", _document(sample)), refused, WebSocketClient) if sample.endswith(b",") else None


def _reply(tool: bytes, sample: bytes) -> Case:
    return Case(CALL % (1, tool, b"{}"), partial(_holds, document := _document(sample)), canned=document)


def _plain_reply(sample: bytes) -> Case:
    document = _document(sample)
    return Case(
        b'{"tool_name":"canned_redacted"}', lambda it: it == msgspec.json.decode(document), PlainClient, document
    )


ROWS: dict[str, Callable[[bytes], Case | None]] = {
    f"Arguments of up to {MAX_VALUES:,} values, echoed": partial(_arguments, b"echo", StreamableClient),
    "The same, invalid": partial(_arguments, b"booleans", StreamableClient),
    "The same by WebSocket": partial(_arguments, b"echo", WebSocketClient),
    "The same on legacy SSE, forwarded by another replica": partial(_arguments, b"echo", SseClient),
    "Arguments of more values, refused": _too_many,
    "A backend's reply": partial(_reply, b"canned"),
    "With redaction": partial(_reply, b"canned_redacted"),
    "With redaction, to plain `/tools/run`": _plain_reply,
    "With an expression": partial(_reply, b"canned_picked"),
    "With an output schema": partial(_reply, b"canned_checked"),
    "From an `mcp` backend": partial(_reply, b"modern_canned"),
}


def cases_of(row: str) -> Iterator[Case | None]:
    return map(ROWS[row], _SAMPLES.values())


def other_cases() -> Iterator[tuple[str, Case]]:
    for name, sample in _SAMPLES.items():
        if name in ("Non-ASCII text", "Tiny objects"):
            part = _document(sample, _ROOM // MAX_BATCH - 100, MAX_VALUES // MAX_BATCH - 10)
            batch = b"[%b]" % b",".join(CALL % (number, b"echo", part) for number in range(MAX_BATCH))
            yield (
                f"A batch of {MAX_BATCH} calls: {name}",
                Case(batch, partial(_all_hold, part), _BatchClient),
            )
    for tool, texts in (("lookahead", ["a" * 30_000]), ("backreference", ["a" * 40 + "!"] * 20)):
        body = CALL % (1, tool.encode(), msgspec.json.encode({"data": texts}))
        yield f"Hostile text for a `pattern` with a {tool}", Case(body, partial(_says, "Invalid arguments: data."))
    for kind, tool, past in (("a backend", b"canned", _holds_blocks), ("an `mcp` backend", b"modern_result", _refused)):
        yield f"{_MOST_BLOCKS:,} content blocks from {kind}", _blocks(tool, _MOST_BLOCKS, _has_blocks)
        yield f"16 MiB of content blocks from {kind}", _blocks(tool, _ROOM // len(_BLOCK), past)
    members = b"".join(b'"%x":0,' % number for number in range(_ROOM // 11))
    crowded = Case(CALL % (1, b"modern_result", b"{}"), partial(_holds, b"{}"), canned=b"{%b%b}" % (members, _EMPTY))
    yield "16 MiB of unknown members from an `mcp` backend", crowded


def _blocks(tool: bytes, count: int, check: Callable[[int, Any], bool]) -> Case:
    return Case(CALL % (1, tool, b"{}"), partial(check, count), canned=b'{"content":[%b]}' % (_BLOCK * count)[:-1])


def _has_blocks(count: int, reply: Any) -> bool:
    return len(reply["result"]["content"]) == count


def _holds_blocks(count: int, reply: Any) -> bool:
    return len(reply["result"]["structuredContent"]["content"]) == count


def _refused(_: int, reply: Any) -> bool:
    return _says("JSON values", reply)


def _all_hold(document: bytes, replies: Any) -> bool:
    return len(replies) == MAX_BATCH and all(_holds(document, it) for it in replies)


LISTING = Case(b'{"jsonrpc":"2.0","id":1,"method":"tools/list"}', lambda it: len(it["result"]["tools"]) == MANY_TOOLS)


class Watch:
    """Pings go to the first replica, which also holds any stream. POSTs on legacy SSE go to the last."""

    def __init__(self, gateway: Gateway, pinger: asyncio.subprocess.Process) -> None:
        self._gateway = gateway
        self._pinger = pinger

    async def cell(self, case: Case) -> str:
        ports = [replica.port for replica in self._gateway.replicas][: 2 if case.client is SseClient else 1]
        client = case.client(await Connection.open(ports[-1]), ports, self._gateway.keys[0])
        await client.open()
        Service.canned = case.canned
        await self._longest()
        began = time.perf_counter()
        reply = await asyncio.wait_for(client.request(b"", case.body), 120)
        seconds, (waited, used) = time.perf_counter() - began, await self._longest()
        client.close()
        try:
            right = case.check(msgspec.json.decode(reply))
        except LookupError, ValueError:
            right = False
        if not right:
            raise BenchmarkError(f"a wrong reply to {case.body[:100]!r}: {reply[:300]!r}")
        return f"{waited:.0f} ({used:.0f})" + (f", served in {seconds:.0f} s" if seconds >= 2 else "")

    async def _longest(self) -> list[float]:
        assert self._pinger.stdin
        assert self._pinger.stdout
        self._pinger.stdin.write(b"\n")
        if not (line := await self._pinger.stdout.readline()):
            raise BenchmarkError("the pinging client has failed")
        return [float(figure) for figure in line.split()]


@asynccontextmanager
async def watching(gateway: Gateway) -> AsyncIterator[Watch]:
    replica = gateway.replicas[0]
    command = sys.executable, "-m", "benchmarks.ways.pinger", str(replica.port), str(replica.pid), gateway.keys[-1]
    pinger = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
    try:
        yield Watch(gateway, pinger)
    finally:
        if pinger.returncode is None:
            pinger.kill()
        await pinger.wait()
