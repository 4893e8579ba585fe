import asyncio
import logging
import os
import signal
import threading
from collections.abc import Callable

import click

from bridge.app import Bridge
from bridge.cli.options import settings_option
from bridge.cli.tuning import allow_many_connections, collect_seldom, reuse_large_buffers, run
from bridge.cli.workers import Supervisor, Worker
from bridge.client import http
from bridge.config import Settings
from bridge.config.fields import Address
from bridge.protocol.errors import OperatorError
from bridge.protocol.wording import counted
from bridge.telemetry import logs
from bridge.telemetry.scoreboard import Scoreboard, WorkerSlot
from bridge.transports.listener import bind

log = logging.getLogger(__name__)

_EXIT_SECONDS = 3


@click.command()
@click.option("--listen", type=Address.parse, metavar="HOST:PORT", help="In place of the file's `listen`.")
@click.option("--workers", type=click.IntRange(1, 256), default=1, help="Processes that share the port. Needs `redis`.")
@settings_option
def serve(listen: Address | None, workers: int, settings: Settings) -> None:
    """Serve MCP until SIGTERM or Ctrl-C, then finish the calls that are running."""
    logs.configure(settings.logs.level.upper(), as_json=settings.logs.format == "json")
    settings = settings.model_copy(update={"listen": listen or settings.listen})
    if workers == 1:
        run(serve_until_stopped(settings, announce))
    elif settings.redis:
        board = Scoreboard(workers)

        def work(worker: Worker) -> None:
            run(serve_until_stopped(settings, announce, worker, WorkerSlot(board, worker.number)))

        Supervisor(bind(settings.listen), workers, work).run()
    else:
        raise OperatorError("--workers needs `redis`: without it, each worker would know only its own sessions.")


async def serve_until_stopped(
    settings: Settings, on_ready: Callable[[Bridge], None], worker: Worker | None = None, slot: WorkerSlot | None = None
) -> None:
    allow_many_connections()
    reuse_large_buffers()
    http.start_threads()
    # Or a helper process would import a `queue.py` that lies in the working directory.
    os.environ["PYTHONSAFEPATH"] = "1"
    stop = asyncio.Event()
    for each in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(each, stop.set)
    async with Bridge(settings, worker.listener if worker else None, slot) as bridge:
        collect_seldom()
        if worker is None or worker.announces:
            on_ready(bridge)
        if worker:
            worker.report_ready(when_orphaned=stop.set)
        await stop.wait()
    # Python waits for its threads at exit, and one that has asked a frozen database never returns.
    deadline = threading.Timer(_EXIT_SECONDS, os._exit, [0])
    deadline.daemon = True
    deadline.start()


def announce(bridge: Bridge) -> None:
    base, core = bridge.settings.public_url or bridge.url, bridge.core
    headline = (
        f"{bridge.settings.name} is listening on {bridge.address} with {counted(len(core.catalog.tools), 'tool')}"
    )
    if bridge.settings.logs.format == "json":
        log.info("%s", headline)
        return
    click.echo(
        f"{headline}\n"
        f"  Streamable HTTP  {base}/mcp\n"
        f"  Legacy SSE       {f'{base}/mcp/sse' if core.settings.legacy_sse else 'off'}\n"
        f"  Console          {f'{base}/console/' if core.settings.console.enabled else 'off'}\n"
        f"  About            {base}/mcp/info\n"
        f"  Sessions         {core.state.description}\n"
        f"  Database         {bridge.database.description}"
    )
