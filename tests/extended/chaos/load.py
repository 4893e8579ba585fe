"""Users of every kind of client, who call at a steady pace and note what became of each call."""

import asyncio
import itertools
import re
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Self

import aiohttp

from tests.support.backend import new_tag
from tests.support.clients import LATEST, SESSION, STATELESS, TRANSPORTS, Client, Reply, SseClient, Wire
from tests.support.deployment import Account
from tests.support.sdks import Sdk, SdkClient

# A call with no answer by then counts as lost.
_GIVE_UP = 12
_PACE = 0.06
_DURATIONS = (0, 0, 0.01, 0.05, 0.3)


@dataclass
class Attempt:
    """`outcome` is "answered", "wrong" (another call's result), "lost", "cut", "HTTP 404", "error -32603" or such."""

    user: User
    tag: str
    began: float
    outcome: str = ""


class User:
    legacy = False
    client: Client | SdkClient

    def __init__(self, url: str, account: Account) -> None:
        self.url = url
        self.account = account
        # When its stream ended, where that can be seen.
        self.closures: list[float] = []

    async def open(self, stack: AsyncExitStack) -> None:
        raise NotImplementedError

    def stray_replies(self) -> int:
        """Replies that no call was waiting for: a second one, or another client's."""
        assert isinstance(self.client, Client)
        return sum("method" not in self.client.inbox.get_nowait() for _ in range(self.client.inbox.qsize()))

    async def attempt(self, tag: str, seconds: float) -> str:
        try:
            async with asyncio.timeout(_GIVE_UP):
                reply = await self._call({"tag": tag, "seconds": seconds})
        except TimeoutError:
            return "lost"
        except aiohttp.ClientError:
            return "cut"
        if reply.status not in (0, 200, 202):
            return f"HTTP {reply.status}"
        if reply.message is None:
            return "cut"
        if "error" in reply.message:
            status = re.search(r"HTTP \d{3}", reply.error["message"])
            return status[0] if status else f"error {reply.code}"
        if reply.result.get("isError"):
            return "isError"
        return "answered" if reply.data["tag"] == tag else "wrong"

    async def _call(self, arguments: dict[str, object]) -> Reply:
        return await self.client.call("sleep", arguments)


class HttpUser(User):
    """Streamable HTTP. Every request has the id 1, and a lost session is replaced."""

    client: Client

    def __init__(self, url: str, account: Account, wire: Wire) -> None:
        super().__init__(url, account)
        self._wire = wire

    def __repr__(self) -> str:
        return str(self._wire)

    async def open(self, stack: AsyncExitStack) -> None:
        client = TRANSPORTS[self._wire.transport](self.url, self.account.key, self._wire.revision)
        self.client = await stack.enter_async_context(client)
        await client.open()
        if client.session_id:
            stack.push_async_callback(client.http, "DELETE")

    async def _call(self, arguments: dict[str, object]) -> Reply:
        session_id = self.client.session_id
        reply = await self.client.call("sleep", arguments, id=1)
        if reply.status == 404 and self.client.session_id == session_id:
            await self.client.initialize()
        return reply


class SseUser(User):
    """Legacy SSE. It reconnects like an EventSource, with `Last-Event-ID` or without."""

    legacy = True
    client: SseClient

    def __init__(self, url: str, account: Account, *, resumes: bool) -> None:
        super().__init__(url, account)
        self.resumes = resumes

    def __repr__(self) -> str:
        return "sse-resuming" if self.resumes else "sse-forgetful"

    async def open(self, stack: AsyncExitStack) -> None:
        self.client = await stack.enter_async_context(SseClient(self.url, self.account.key, "2024-11-05"))
        await self.client.open()
        # A fourth request, or round robin over three replicas would give every stream to the same one.
        await self.client.request("ping")
        stack.callback(asyncio.create_task(self._stay_connected()).cancel)

    async def _stay_connected(self) -> None:
        client = self.client
        while True:
            try:
                await client.ended()
            except TimeoutError:
                continue
            self.closures.append(time.monotonic())
            while not await self._reconnected():
                pass

    async def _reconnected(self) -> bool:
        await asyncio.sleep(0.1)
        with suppress(AssertionError, aiohttp.ClientError):
            last = self.client.events[-1].id if self.resumes else None
            await self.client.open_stream(headers={"Last-Event-ID": last})
            return True
        return False


class SdkUser(User):
    legacy = True
    client: SdkClient

    def __init__(self, url: str, account: Account, sdk: Sdk) -> None:
        super().__init__(url, account)
        self._sdk = sdk

    def __repr__(self) -> str:
        return str(self._sdk)

    async def open(self, stack: AsyncExitStack) -> None:
        self.client = await stack.enter_async_context(SdkClient(self._sdk, self.url, self.account.key))
        assert self.client.connection.result

    def stray_replies(self) -> int:
        return self.client.stray_replies


KINDS: tuple[Callable[[str, Account], User], ...] = (
    *[lambda *who: SseUser(*who, resumes=True)] * 3,
    *[lambda *who: SseUser(*who, resumes=False)] * 2,
    lambda *who: SdkUser(*who, Sdk("sdk-1.0", "sse-url", "2024-11-05")),
    lambda *who: SdkUser(*who, Sdk("sdk-1.32", "sse", "2025-11-25")),
    lambda *who: HttpUser(*who, SESSION),
    lambda *who: HttpUser(*who, Wire("session", "2025-03-26")),
    lambda *who: HttpUser(*who, STATELESS),
    lambda *who: HttpUser(*who, LATEST),
)


class Load:
    """Calls from entry until `finish`, without waiting for earlier answers."""

    def __init__(self, url: str, accounts: list[Account]) -> None:
        self.users = [kind(url, account) for kind, account in zip(KINDS, accounts, strict=True)]
        self.attempts: list[Attempt] = []
        self._calls: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            for user in self.users:
                await user.open(stack)
            self._pacer = asyncio.create_task(self._call_forever())
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.finish()
        await self._stack.aclose()

    async def finish(self) -> None:
        """Start no more calls, and wait for those under way."""
        self._pacer.cancel()
        await asyncio.gather(*self._calls)

    async def _call_forever(self) -> None:
        for seconds in itertools.cycle(_DURATIONS):
            for user in self.users:
                task = asyncio.create_task(self._call(user, seconds))
                self._calls.add(task)
                task.add_done_callback(self._calls.discard)
                await asyncio.sleep(_PACE / len(self.users))

    async def _call(self, user: User, seconds: float) -> None:
        attempt = Attempt(user, new_tag(), time.monotonic())
        self.attempts.append(attempt)
        attempt.outcome = await user.attempt(attempt.tag, seconds)

    @property
    def unanswered(self) -> list[Attempt]:
        return [each for each in self.attempts if each.outcome != "answered"]

    def all_answered_since(self, moment: float) -> bool:
        return set(self.users) == {it.user for it in self.attempts if it.began > moment and it.outcome == "answered"}

    def trouble_after(self, moment: float) -> float:
        """Seconds from `moment` to the start of the last call that was not answered."""
        return max([0, *(each.began - moment for each in self.unanswered)])
