"""How each gateway is installed, configured and started.

The bridge runs with keys, Redis sessions, validation, the rate limit and audit on. The peers validate arguments and
check nothing else, and their request logs are off.
"""

import json
import shutil
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import BenchmarkError
from benchmarks.backend import tools
from benchmarks.clients import Client, ModernClient, SseClient
from benchmarks.processes import Server, Site
from benchmarks.rows import Scenario
from benchmarks.seed import seed
from tests.support import provision

TOOLBOX = "@toolbox-sdk/server@1.12.0"
TYPESCRIPT_SDK = ["@modelcontextprotocol/sdk@1.32.3"]
TYPESCRIPT_SDK_2 = ["@modelcontextprotocol/server@2.6.0", "@modelcontextprotocol/node@2.1.3"]
FASTMCP = "fastmcp==4.2.13"

_PEERS = Path(__file__).parent / "peers"


@dataclass(frozen=True)
class Gateway:
    """A contender that is running."""

    replicas: list[Server]
    redis: list[Server] = field(default_factory=list)
    # Peers are sent a key too, so that every gateway reads the same bytes.
    keys: list[str] = field(default_factory=lambda: ["tc_" + "0" * 64])


@dataclass(frozen=True)
class Contender:
    label: str
    start: Callable[[Site, Scenario], Awaitable[Gateway]]
    cannot_serve: tuple[type[Client], ...] = ()
    # If not, it runs only when named, in the rows of calls, and no ratio is taken to it.
    is_peer: bool = True

    def serves(self, scenario: Scenario) -> bool:
        return scenario.client not in self.cannot_serve and (self.is_peer or scenario.work == "call")


async def start_bridge(site: Site, scenario: Scenario, **changed: Any) -> Gateway:
    """`changed` takes the place of top-level settings."""
    server = provision.program("redis-server", "redis-server")
    redis = await site.start(
        site.load_core, server, "--bind", "127.0.0.1", "--port", "{port}", "--save", "", "--dir", site.directory
    )
    database = changed.get("database", f"sqlite:///{site.directory / 'bridge.db'}")
    catalog = {
        tool["name"]: {"description": tool["description"], "input_schema": tool["inputSchema"]}
        for tool in tools(scenario.tools)
    }
    settings = {
        "redis": f"redis://127.0.0.1:{redis.port}/0",
        "database": database,
        # Above what one client can make. A far higher limit would be reserved in larger, cheaper steps.
        "limits": {"calls_per_minute": 100_000},
        "backends": {"echo": {"kind": "tools-run", "url": f"{site.backend_url}/tools/run", "tools": catalog}},
    }
    config = _write(site, "bridge.yaml", settings | changed)
    keys = seed(database, scenario)
    command = (sys.executable, "-m", "bridge", "serve", "-c", config, "--listen", "127.0.0.1:{port}")
    return Gateway([await site.start(site.gateway_core, *command) for _ in range(scenario.replicas)], [redis], keys)


async def _toolbox(site: Site, scenario: Scenario) -> Gateway:
    # The package's launcher would leave a Node process between us and the one to measure.
    binary = next(provision.npm("toolbox", TOOLBOX).glob("node_modules/@toolbox-sdk/server-*/bin/toolbox"), None)
    if not binary:
        raise BenchmarkError(f"{TOOLBOX} has no build for this platform")
    binary.chmod(0o755)
    source = {"kind": "source", "name": "echo", "type": "http", "baseUrl": site.backend_url}
    documents = [source | {"allowPrivateNetworks": True}] + [
        {
            "kind": "tool",
            "type": "http",
            "source": "echo",
            "name": tool["name"],
            "description": tool["description"],
            "method": "POST",
            "path": "/tools/run",
            "headers": {"Content-Type": "application/json"},
            "requestBody": '{"tool_name":"' + tool["name"] + '","input":{"text":{{json .text}}}}',
            "bodyParams": [{"name": name, **schema} for name, schema in tool["inputSchema"]["properties"].items()],
        }
        for tool in tools(scenario.tools)
    ]
    config = _write(site, "tools.yaml", *documents)
    flags = ("--disable-version-check", "--disable-reload", "--log-level", "ERROR")
    return Gateway([await site.start(site.gateway_core, binary, "--config", config, "--port", "{port}", *flags)])


async def _typescript(name: str, packages: list[str], site: Site, scenario: Scenario) -> Gateway:
    # Node looks for packages beside the script.
    (site.directory / "node_modules").symlink_to(provision.npm(f"{name}-proxy", *packages) / "node_modules")
    shutil.copy(_PEERS / "typescript_tools.mjs", site.directory)
    script = shutil.copy(_PEERS / f"{name}_proxy.mjs", site.directory)
    return await _proxy(site, scenario, provision.node(), script)


async def _fastmcp(site: Site, scenario: Scenario) -> Gateway:
    python = provision.python_env("fastmcp", FASTMCP, "aiohttp", "uvloop", "httptools")
    return await _proxy(site, scenario, python, _PEERS / "fastmcp_proxy.py")


async def _bare(site: Site, scenario: Scenario) -> Gateway:
    return await _proxy(site, scenario, sys.executable, _PEERS / "bare_proxy.py")


async def _proxy(site: Site, scenario: Scenario, *command: str | Path) -> Gateway:
    settings = {
        "url": f"{site.backend_url}/tools/run",
        "tools": tools(scenario.tools),
        "sse": scenario.client is SseClient,
    }
    return Gateway([await site.start(site.gateway_core, *command, _write(site, "proxy.json", settings), "{port}")])


def _write(site: Site, name: str, *documents: object) -> Path:
    """Write JSON, which YAML parsers read too."""
    path = site.directory / name
    path.write_text("\n---\n".join(json.dumps(document, indent=1) for document in documents))
    return path


CONTENDERS = {
    "bridge": Contender("mcp-bridge", start_bridge),
    "toolbox": Contender("MCP Toolbox 1.12", _toolbox),
    "typescript": Contender("TypeScript SDK 1.32", partial(_typescript, "typescript", TYPESCRIPT_SDK), (ModernClient,)),
    "typescript2": Contender("TypeScript SDK 2.6", partial(_typescript, "typescript2", TYPESCRIPT_SDK_2), (SseClient,)),
    "fastmcp": Contender("FastMCP 4.2", _fastmcp),
    "bare": Contender("Libraries alone", _bare, is_peer=False),
}
DEFAULT_CONTENDERS = [name for name, contender in CONTENDERS.items() if contender.is_peer]
