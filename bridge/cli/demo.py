import json
import secrets
import shlex
import sys
import tempfile
from pathlib import Path

import click

from bridge.access import keys, passwords, subscriptions, users
from bridge.app import Bridge
from bridge.cli.serve import announce, serve_until_stopped
from bridge.cli.tuning import run
from bridge.config import Settings
from bridge.config.fields import Address
from bridge.sample import server as sample
from bridge.telemetry import logs

_USER = "demo"
_FIRST_CALL = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "data_query", "arguments": {"order_by": "radius_km", "descending": True, "limit": 1}},
}


@click.command()
@click.option(
    "--listen",
    type=Address.parse,
    metavar="HOST:PORT",
    default="127.0.0.1:8080",
    envvar="BRIDGE_LISTEN",
    show_default=True,
    help="Where to serve.",
)
def demo(listen: Address) -> None:
    """Start a sample /tools/run backend and the bridge, and print what to paste into a client.

    It needs no Redis and no file, and leaves nothing behind.
    """
    logs.configure()
    with tempfile.TemporaryDirectory(prefix="mcp-bridge-demo-") as folder:
        run(_serve(Path(folder), listen))


async def _serve(folder: Path, listen: Address) -> None:
    async with sample.running() as backend_url:
        written = {
            "name": "bridge-demo",
            "listen": str(listen),
            # No proxy is in front, so Ctrl-C need not wait for idle connections.
            "linger_seconds": 0.1,
            "database": f"sqlite:///{folder / 'bridge.db'}",
            "backends": {"sample": {"kind": "tools-run", "url": backend_url, "tools": sample.definitions()}},
        }
        # The file is for trying other commands. It is not loaded, since BRIDGE_* variables may name real stores.
        path = folder / "bridge.yaml"
        path.write_text(json.dumps(written, indent=2), "utf-8")
        await serve_until_stopped(Settings.model_validate(written), lambda bridge: _welcome(bridge, backend_url, path))


def _welcome(bridge: Bridge, backend_url: str, path: Path) -> None:
    password = secrets.token_urlsafe(12)
    hashed = passwords.hash_new(password)
    with bridge.database.change() as db:
        users.add(db, _USER, admin=True)
        passwords.store(db, _USER, hashed)
        subscriptions.add(db, _USER, ["*"])
        key = keys.create(db, _USER, allow_in_url=True)["key"]
    server = {"type": "http", "url": f"{bridge.url}/mcp", "headers": {"X-API-Key": key}}
    # After `make demo`, `mcp-bridge` is not on the PATH.
    audit = shlex.join([sys.executable, "-m", "bridge", "audit", "-c", str(path)])
    announce(bridge)
    click.echo(
        f"  Sample backend   {backend_url} ({', '.join(bridge.core.catalog.tools)})\n"
        f"  API key          {key}\n\n"
        "Paste this into an MCP client:\n\n"
        f"{json.dumps({'mcpServers': {bridge.settings.name: server}}, indent=2)}\n\n"
        "For a legacy SSE client that cannot send headers:\n\n"
        f"  {bridge.url}/mcp/sse?api_key={key}\n\n"
        "Or call a tool from another terminal:\n\n"
        f"  curl {bridge.url}/mcp -H 'Content-Type: application/json' \\\n"
        f"    -H 'X-API-Key: {key}' \\\n"
        f"    -d '{json.dumps(_FIRST_CALL, separators=(',', ':'))}'\n\n"
        f"Sign in at {bridge.url}/console/ as {_USER}, with the password {password}\n\n"
        f"Other commands work on this demo too: {audit}\n"
        "Ctrl-C stops it and removes its files."
    )
