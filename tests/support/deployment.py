"""One configuration file, database and Redis, and any number of bridges on them."""

import asyncio
import json
import sys
import uuid
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import aiohttp
from click.testing import CliRunner, Result
from sqlalchemy import Connection

from bridge import cli, config
from bridge.access import keys, subscriptions, users
from bridge.app import Bridge
from bridge.database import Database
from tests.support.processes import ROOT, Process, RedisServer, free_port
from tests.support.waiting import PATIENCE, eventually

_SPARE_ACCOUNTS = 30


@dataclass(frozen=True)
class Account:
    name: str
    key: str
    key_id: str
    prefix: str


def add_account(db: Connection, *patterns: str, **key_options: Any) -> Account:
    """Add a user with one key and exactly these subscriptions, inside a `change`."""
    name = f"user-{uuid.uuid4().hex[:8]}"
    users.add(db, name)
    if patterns:
        subscriptions.add(db, name, patterns)
    return add_key(db, name, **key_options)


def add_key(db: Connection, name: str, **options: Any) -> Account:
    created = keys.create(db, name, **options)
    return Account(name, created["key"], created["id"], created["prefix"])


async def run_cli(*arguments: str | Path, stdin: str | None = None, status: int = 0) -> Result:
    """Run a command in this process, which is far quicker than starting Python, and check its exit status."""
    words = [str(word) for word in arguments]
    result = await asyncio.to_thread(CliRunner().invoke, cli.main, words, input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


class BridgeProcess(Process):
    """`python -m bridge serve`, on `port` or a free one."""

    def __init__(self, path: Path, *arguments: str, port: int = 0, env: Mapping[str, str] | None = None) -> None:
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        serve = ("serve", "-c", path, "--listen", f"127.0.0.1:{self.port}", *arguments)
        super().__init__(sys.executable, "-m", "bridge", *serve, env=env, cwd=ROOT)

    async def ready(self) -> Self:
        async def is_ready() -> bool:
            assert self.running, self.output
            try:
                async with aiohttp.request("GET", f"{self.url}/readyz") as response:
                    return response.status == 200
            except aiohttp.ClientError:
                return False

        await eventually(is_ready, 2 * PATIENCE)
        return self


class Deployment:
    """Takes top-level settings. `redis=True` starts a server of its own, and `redis=None` keeps sessions in memory.

    Leaving the context ends everything that was started.
    """

    redis: RedisServer
    database: Database

    def __init__(self, folder: Path, **settings: Any) -> None:
        self.path = folder / "bridge.yaml"
        self.settings = {"listen": "127.0.0.1:0", "redis": True, "linger_seconds": 0.01, **settings}
        self.replicas: list[Bridge | BridgeProcess] = []
        self._spare: list[Account] = []
        self._stack = AsyncExitStack()
        self._running: dict[Bridge, AsyncExitStack] = {}

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            if self.settings["redis"] is True:
                self.redis = await stack.enter_async_context(RedisServer())
                self.settings["redis"] = self.redis.url
            self.configure()
            self.database = Database(config.load(self.path).database)
            stack.callback(self.database.close)
            self.database.migrate()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @property
    def url(self) -> str:
        """The first replica's."""
        return self.replicas[0].url

    def configure(self, **settings: Any) -> None:
        """Replace top-level settings, and write the file again."""
        self.settings.update(settings)
        # JSON is YAML.
        self.path.write_text(json.dumps(self.settings, indent=2, ensure_ascii=False), "utf-8")

    async def start(self) -> Bridge:
        """Start a replica in this process."""
        running = await self._stack.enter_async_context(AsyncExitStack())
        bridge = await running.enter_async_context(Bridge(config.load(self.path)))
        self._running[bridge] = running
        self.replicas.append(bridge)
        return bridge

    async def stop(self, bridge: Bridge) -> None:
        self.replicas.remove(bridge)
        await self._running.pop(bridge).aclose()

    async def spawn(self, *arguments: str, **options: Any) -> BridgeProcess:
        """Start a replica as a real process, and wait until it is ready."""
        process = await self._stack.enter_async_context(BridgeProcess(self.path, *arguments, **options))
        self.replicas.append(process)
        return await process.ready()

    async def change[T](self, write: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Run `write(db, ...)` as one change to the access tables. Each change costs 250 ms."""

        def run() -> T:
            with self.database.change() as db:
                return write(db, *arguments, **options)

        return await asyncio.to_thread(run)

    async def account(self, *patterns: str, **key_options: Any) -> Account:
        """Return a new user with one key. With no arguments it has every tool, and comes from a stock at no cost."""
        if patterns or key_options:
            return await self.change(add_account, *(patterns or ["*"]), **key_options)
        if not self._spare:
            self._spare = await self.change(lambda db: [add_account(db, "*") for _ in range(_SPARE_ACCOUNTS)])
        return self._spare.pop()

    async def cli(self, *arguments: str, **options: Any) -> Result:
        return await run_cli(*arguments, "-c", self.path, **options)

    async def cli_json(self, *arguments: str) -> Any:
        return json.loads((await self.cli(*arguments, "--json")).stdout)

    async def audit(self, *filters: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (await self.cli("audit", *filters, "--json")).stdout.splitlines()]

    async def session_record(self, session_id: str | None) -> dict[str, Any] | None:
        return json.loads(await self.redis.client.get(f"mcp:session:{session_id}") or "null")
