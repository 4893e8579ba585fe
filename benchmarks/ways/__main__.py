"""Time every way into the bridge beside plain Streamable HTTP, then how long one request can hold up the others."""

import argparse
import asyncio
import os
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import uvloop

from benchmarks import BenchmarkError
from benchmarks.contenders import Gateway, start_bridge
from benchmarks.processes import Server, Site, take_load_core, unwind_on_sigterm
from benchmarks.rows import CONCURRENCY, Scenario
from benchmarks.ways import rates, service, stalls
from benchmarks.ways.clients import StdioClient
from tests.support.issuers import PUBLIC_URL, MockIssuer
from tests.support.postgres import PostgresServer

_PARTS = ("rates", "stalls", "starts")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ways", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS, help="default: all")
    parser.add_argument("--ways", nargs="+", choices=rates.WAYS, default=rates.WAYS, help="default: all")
    parser.add_argument("--seconds", type=float, default=0.8, help="length of each run of calls (default: 0.8)")
    options = parser.parse_args()
    load_core, gateway_core = take_load_core()
    try:
        uvloop.run(_run(options, gateway_core, load_core))
    except BenchmarkError as error:
        sys.exit(f"Failed: {error}")
    except KeyboardInterrupt, asyncio.CancelledError:
        sys.exit(130)


async def _run(options: argparse.Namespace, gateway_core: int, load_core: int) -> None:
    unwind_on_sigterm()
    backend = await asyncio.get_running_loop().create_server(service.Service, "127.0.0.1", 0, backlog=1024)
    url = f"http://127.0.0.1:{backend.sockets[0].getsockname()[1]}"
    with tempfile.TemporaryDirectory(prefix="mcp-bench-") as folder, ExitStack() as cleanup:
        site = Site(Path(folder), url, gateway_core, load_core, cleanup)
        if "rates" in options.parts:
            await _rates(site, options.ways, options.seconds)
        if "stalls" in options.parts:
            await _stalls(site)
        if "starts" in options.parts:
            await _starts(site)
    backend.close()


@asynccontextmanager
async def _bridge(site: Site, scenario: Scenario, **settings: Any) -> AsyncIterator[Gateway]:
    with ExitStack() as cleanup:
        own = replace(site, directory=Path(tempfile.mkdtemp(dir=site.directory)), cleanup=cleanup)
        yield await start_bridge(own, scenario, **settings)


async def _rates(site: Site, names: list[str], seconds: float) -> None:
    print(f"\n{CONCURRENCY} clients. The usual call is about 0.7 KB each way. CPU includes Redis.\n\n{rates.HEADING}")
    backends = service.backends(site.backend_url, site.directory)
    async with _bridge(site, Scenario(), backends=backends) as usual:
        # Or the first row would pay for a cold process, and flatter the rest.
        await rates.measure(rates.WAYS["http"], usual, seconds)
        baseline = []
        for name in dict.fromkeys(["http", *names]):
            async with AsyncExitStack() as stack:
                gateway = await _gateway_for(name, usual, site, stack, backends)
                samples = await rates.measure(rates.WAYS[name], gateway, seconds)
            baseline = baseline or samples
            print(rates.row(rates.WAYS[name], samples, baseline), flush=True)


async def _gateway_for(name: str, usual: Gateway, site: Site, stack: AsyncExitStack, backends: object) -> Gateway:
    """Further processes whose CPU time counts are listed beside Redis."""
    if name == "oauth":
        issuer = await stack.enter_async_context(MockIssuer())
        auth = {"oauth": {"issuer": issuer.origin, "rules": [{"tools": ["*"]}]}}
        starting = _bridge(site, Scenario(), backends=backends, auth=auth, public_url=PUBLIC_URL)
        return replace(await stack.enter_async_context(starting), keys=[issuer.token() for _ in range(CONCURRENCY)])
    if name == "postgresql":
        postgres = await stack.enter_async_context(PostgresServer())
        gateway = await stack.enter_async_context(_bridge(site, Scenario(), backends=backends, database=postgres.url))
        # The first calls open the connections, each of which is a process.
        await rates.measure(rates.WAYS["http"], gateway, 0.2)
        pid = postgres.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return replace(gateway, redis=[*gateway.redis, *(Server(int(child), 0) for child in children)])
    if name == "stdio":
        process = StdioClient.process = await asyncio.create_subprocess_exec(
            *_command(site, "stdio", f"http://127.0.0.1:{usual.replicas[0].port}/mcp"),
            env=os.environ | {"BRIDGE_API_KEY": usual.keys[0]},
            stdin=PIPE,
            stdout=PIPE,
            limit=2**22,
        )
        stack.push_async_callback(process.wait)
        stack.callback(process.kill)
        stack.callback(asyncio.create_task(StdioClient.read()).cancel)
        return replace(usual, redis=[*usual.redis, Server(process.pid, 0)])
    return usual


async def _stalls(site: Site) -> None:
    print("\nThe longest wait for a ping in ms (and the most CPU time that the bridge used during one).\n")
    print(stalls.HEADING)
    backends = service.backends(site.backend_url, site.directory)
    async with _bridge(site, Scenario(replicas=2), backends=backends) as gateway, stalls.watching(gateway) as watch:
        for row in stalls.ROWS:
            cells = [await watch.cell(case) if case else "" for case in stalls.cases_of(row)]
            print(f"| {row} | {' | '.join(cells)} |", flush=True)
        print(f"\n{stalls.OTHERS_HEADING}")
        for title, case in stalls.other_cases():
            print(f"| {title} | {await watch.cell(case)} |", flush=True)
    async with _bridge(site, Scenario(tools=stalls.MANY_TOOLS)) as gateway, stalls.watching(gateway) as watch:
        print(f"| The first `tools/list` of {stalls.MANY_TOOLS:,} tools | {await watch.cell(stalls.LISTING)} |")


async def _starts(site: Site) -> None:
    print("\n| Start | Median, ms | CPU, ms |\n|---|--:|--:|")
    helps = [await _time_help(site) for _ in range(5)]
    serves = [await _time_serve(site) for _ in range(3)]
    for title, times in (("`mcp-bridge --help`", helps), ("`mcp-bridge serve`, with a new database", serves)):
        wall, cpu = (statistics.median(column) * 1e3 for column in zip(*times, strict=True))
        print(f"| {title} | {wall:,.0f} | {cpu:,.0f} |")


async def _time_help(site: Site) -> tuple[float, float]:
    began, used = time.perf_counter(), sum(os.times()[2:4])
    process = await asyncio.create_subprocess_exec(*_command(site, "--help"), stdin=DEVNULL, stdout=PIPE)
    if b"serve" not in (await process.communicate())[0]:
        raise BenchmarkError("--help did not list the commands")
    return time.perf_counter() - began, sum(os.times()[2:4]) - used


async def _time_serve(site: Site) -> tuple[float, float]:
    with ExitStack() as cleanup:
        config = Path(tempfile.mkdtemp(dir=site.directory)) / "bridge.yaml"
        config.write_text(f"backends: {{echo: {{kind: tools-run, url: '{site.backend_url}', tools: {{echo: {{}}}}}}}}")
        serve = sys.executable, "-m", "bridge", "serve", "-c", config, "--listen", "127.0.0.1:{port}"
        began = time.perf_counter()
        server = await replace(site, cleanup=cleanup).start(site.gateway_core, *serve)
        return time.perf_counter() - began, server.cpu_seconds()


def _command(site: Site, *arguments: str) -> tuple[str, ...]:
    return "taskset", "-c", str(site.gateway_core), sys.executable, "-m", "bridge", *arguments


if __name__ == "__main__":
    main()
