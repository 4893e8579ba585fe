"""Take one sample from a running gateway."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from benchmarks import BenchmarkError
from benchmarks.clients import Client
from benchmarks.connections import Connection
from benchmarks.contenders import Gateway
from benchmarks.processes import Server
from benchmarks.results import Sample
from benchmarks.rows import CONCURRENCY, Scenario
from benchmarks.work import CallTool, ListTools, Work

_PATIENCE_SECONDS = 60


async def measure_calls(
    gateway: Gateway, scenario: Scenario, warm_up: float, seconds: float, work: Work | None = None
) -> Sample:
    if work is None:
        work = ListTools(scenario.tools) if scenario.work == "list" else CallTool(scenario.tools, scenario.text_bytes)
    async with _sessions(gateway, scenario, scenario.sessions) as clients:
        await _take_turns(clients, work, warm_up)
        before = _clocks(gateway)
        latencies = await _take_turns(clients, work, seconds)
        wall, load, replicas, redis = (now - then for now, then in zip(_clocks(gateway), before, strict=True))
    latencies.sort()
    return {
        "rate": len(latencies) / wall,
        "p99_ms": latencies[int(len(latencies) * 0.99)] * 1e3,
        "cpu_us": (replicas + redis) / len(latencies) * 1e6,
        "gateway_busy": replicas / wall,
        "load_busy": (load + redis) / wall,
    }


async def measure_idle(gateway: Gateway, scenario: Scenario) -> Sample:
    """Resident memory, Redis included, that each initialised stream adds. The kernel's socket memory is left out."""
    servers = gateway.replicas + gateway.redis
    # The first sessions pay for lazy imports and buffers, so they come before the first reading.
    async with _sessions(gateway, scenario, 200):
        before = sum(server.resident_bytes() for server in servers)
        async with _sessions(gateway, scenario, scenario.sessions) as clients:
            await asyncio.sleep(1)
            after = sum(server.resident_bytes() for server in servers)
            # A gateway that had dropped its oldest streams would look frugal.
            call = CallTool(scenario.tools, scenario.text_bytes)
            for client in list(clients)[::100]:
                await asyncio.wait_for(call(client), _PATIENCE_SECONDS)
    return {"stream_kb": (after - before) / scenario.sessions / 1000}


@asynccontextmanager
async def _sessions(gateway: Gateway, scenario: Scenario, count: int) -> AsyncIterator[deque[Client]]:
    ports = [replica.port for replica in gateway.replicas]
    keys = itertools.cycle(gateway.keys)
    remaining = iter(range(count))
    clients: deque[Client] = deque()

    async def open_some() -> None:
        connection = None
        for _ in remaining:
            # Idle sessions share the connections for their handshakes, so that each holds just its stream.
            if not connection or scenario.work != "idle":
                connection = await Connection.open(ports[-1])
            client = scenario.client(connection, ports, next(keys))
            clients.append(client)
            await client.open()

    try:
        await _concurrently(open_some, count, _PATIENCE_SECONDS + count / 30)
        yield clients.copy()
    finally:
        for client in clients:
            client.close()


async def _take_turns(clients: deque[Client], work: Work, seconds: float) -> list[float]:
    """Keep `CONCURRENCY` clients busy, longest idle first, and return how long each turn took."""
    latencies: list[float] = []
    deadline = time.perf_counter() + seconds

    async def run() -> None:
        while (started := time.perf_counter()) < deadline:
            client = clients.popleft()
            await work(client)
            latencies.append(time.perf_counter() - started)
            clients.append(client)

    await _concurrently(run, len(clients), seconds + _PATIENCE_SECONDS)
    return latencies


async def _concurrently(job: Callable[[], Awaitable[None]], clients: int, timeout: float) -> None:
    tasks = [asyncio.ensure_future(job()) for _ in range(min(CONCURRENCY, clients))]
    try:
        async with asyncio.timeout(timeout):
            await asyncio.gather(*tasks)
    except TimeoutError as error:
        raise BenchmarkError(f"still waiting for replies after {timeout:.0f} seconds") from error
    finally:
        for task in tasks:
            task.cancel()


def _clocks(gateway: Gateway) -> tuple[float, float, float, float]:
    replicas, redis = (sum(map(Server.cpu_seconds, servers)) for servers in (gateway.replicas, gateway.redis))
    return time.perf_counter(), time.process_time(), replicas, redis
