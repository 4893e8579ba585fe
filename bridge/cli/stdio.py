"""`mcp-bridge stdio`."""

import asyncio
import signal
from contextlib import suppress

import click

from bridge.cli.remote import MESSAGE_BYTES, dialler, remote_options
from bridge.cli.tuning import run
from bridge.client.http import start_threads
from bridge.transports.pipes import Pipes
from bridge.transports.stdio import StdioProxy


@click.command()
@remote_options
def stdio(url: str, headers: dict[str, str]) -> None:
    """Let a host that speaks only stdio use the bridge at URL. The key is read from BRIDGE_API_KEY."""
    # Either signal cancels the running calls and ends the session.
    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        run(_serve(url, headers))


async def _serve(url: str, headers: dict[str, str]) -> None:
    start_threads()
    # Not sys.stdin and sys.stdout, whose locks Python needs at exit while a thread may hold them.
    source, sink = open(0, "rb", closefd=False), open(1, "wb", closefd=False)  # noqa: ASYNC230, SIM115
    async with dialler(url, headers) as dial:
        serving = asyncio.create_task(StdioProxy(Pipes(source, sink, MESSAGE_BYTES), dial).serve())
        with suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
        await serving
