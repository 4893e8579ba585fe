"""Credentials that someone else has issued. Asking about one is slow, so each answer is remembered for a while."""

import asyncio
import copy
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from bridge.access.accounts import Grants
from bridge.access.directory import MAX_CACHED
from bridge.access.identities import MAX_SUBJECT
from bridge.access.single_flight import SingleFlight
from bridge.client.http import HttpClient
from bridge.config.credentials import TlsSettings
from bridge.protocol.errors import BackendFailure, BridgeError, Expired, Unauthenticated, Unavailable, Undecided

log = logging.getLogger(__name__)

PATIENCE = 5.0
MAX_REPLY = 1024 * 1024
MAX_REQUESTS = 100

# A check that nobody waits for begins only while fewer checks than this are under way.
_MAX_IN_BACKGROUND = 2 * MAX_REQUESTS
_REFUSAL_STANDS = 1.0
_LOG_EVERY = 30.0


class OutsideIdentity(msgspec.Struct, frozen=True):
    """The bearer of a good credential, as its issuer tells it."""

    issuer: str
    subject: str
    grants: Grants
    attributes: Mapping[str, str]
    # When to ask again, and when the credential itself runs out.
    trusted_until: float
    expires_at: float = math.inf


class Remote:
    """A server that answers questions about credentials. Its faults are logged, and are an outage to callers."""

    def __init__(self, name: str, tls: TlsSettings | None) -> None:
        self._name = name
        self._http = HttpClient(limit=MAX_REPLY, tls=tls)
        self._room = asyncio.Semaphore(MAX_REQUESTS)
        self._quiet_until = 0.0

    async def ask(self, url: str, headers: Mapping[str, str], body: bytes | None = None) -> tuple[int, Any]:
        """GET, or POST a body. Gives the status and the reply's JSON, if it is that."""
        method = "GET" if body is None else "POST"
        try:
            async with asyncio.timeout(PATIENCE), self._room:
                reply = await self._http.send(method, url, {"accept": "application/json", **headers}, body)
                content = await reply.read()
        except TimeoutError:
            raise self.fault(f"no answer within {PATIENCE:g} s") from None
        except BackendFailure as error:
            # The library's own text quotes the URL, which may hold a secret.
            raise self.fault(type(error.__cause__).__name__ if error.__cause__ else "its reply is too large") from None
        try:
            return reply.status, msgspec.json.decode(content.decode("utf-8-sig"))
        except ValueError, RecursionError:
            return reply.status, None

    def fault(self, cause: str) -> Unavailable:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _LOG_EVERY
            log.warning("The %s cannot be used: %s", self._name, cause)
        error = Unavailable(f"The {self._name} is out of reach, so the credential was not checked. Try again shortly.")
        error.__cause__ = ValueError(cause)
        return error

    async def close(self) -> None:
        await self._http.close()


class Authority(ABC):
    def __init__(self) -> None:
        self._answers: dict[str, tuple[OutsideIdentity | BridgeError, float]] = {}
        self._asking: SingleFlight[OutsideIdentity] = SingleFlight()

    @abstractmethod
    async def _examine(self, credential: str) -> OutsideIdentity:
        """Raises Unauthenticated for a bad credential, and Unavailable if there is no telling."""

    @abstractmethod
    async def probe(self) -> str:
        """Say that the settings work, or raise BridgeError."""

    async def vouch(self, credential: str, *, wait: bool) -> OutsideIdentity:
        """Without `wait`, raises Undecided in place of waiting. The answer is then there for a later try."""
        answer, until = self._answers.get(credential, (None, 0.0))
        now = time.time()
        if isinstance(answer, OutsideIdentity) and answer.expires_at <= now:
            raise Expired("The access token has expired.")
        if isinstance(answer, Unauthenticated) and not wait:
            # However old, it is newer than the answer that let this caller in.
            raise copy.copy(answer)
        if answer is None or until <= now:
            if wait:
                return await self._asking.join(partial(self._ask, credential), credential)
            if len(self._asking) < _MAX_IN_BACKGROUND:
                self._asking.start(partial(self._ask, credential), credential)
        elif isinstance(answer, OutsideIdentity):
            return answer
        elif wait:
            raise copy.copy(answer)
        raise Undecided("The credential's issuer has not answered yet.")

    async def _ask(self, credential: str) -> OutsideIdentity:
        if len(self._answers) >= MAX_CACHED:
            self._answers.clear()
        try:
            identity = await self._examine(credential)
        except BridgeError as error:
            self._answers[credential] = copy.copy(error), time.time() + _REFUSAL_STANDS
            raise
        self._answers[credential] = identity, identity.trusted_until
        return identity

    async def forget_old(self) -> None:
        long_ago = time.time() - PATIENCE
        self._answers = {credential: known for credential, known in self._answers.items() if known[1] > long_ago}

    async def close(self) -> None:
        await self._asking.close()


def as_text(value: Any) -> str:
    """A JSON string, integer or truth value as text. Anything else is empty."""
    return value if isinstance(value, str) else str(value).lower() if isinstance(value, int) else ""


def as_subject(value: Any) -> str | None:
    text = "" if isinstance(value, bool) else as_text(value)
    return text if 0 < len(text) <= MAX_SUBJECT and text.isprintable() else None


def as_names(value: Any) -> frozenset[str]:
    """A JSON list of names, or one name."""
    return frozenset(filter(None, map(as_text, value if isinstance(value, list) else [value])))


def as_attributes(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: text for name, value in values.items() if (text := as_text(value))}
