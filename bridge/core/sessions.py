"""The one session record of every transport."""

import asyncio
import secrets
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from bridge.access.gate import Ticket
from bridge.config import Settings
from bridge.core.mail import Letter, Mail
from bridge.core.tasks import map_in_batches
from bridge.protocol.errors import OperatorError, SessionNotFound
from bridge.protocol.jsonrpc import JsonObject, encode
from bridge.protocol.values import Caller, Session
from bridge.state import State

_PREFIX = "mcp:session:"
_ID_LENGTH = len("mcp_sess_") + 64
_decode = msgspec.json.Decoder(Session).decode


class SessionEnded(Letter, frozen=True):
    session_id: str


def _roster(user_id: str) -> str:
    return f"mcp:user-sessions:{user_id}"


def _parked_roster(user_id: str) -> str:
    return f"mcp:user-parked:{user_id}"


@lru_cache(maxsize=1)
def _minute(minute: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:00Z", time.gmtime(minute * 60))


class Sessions:
    def __init__(self, settings: Settings, state: State, mail: Mail) -> None:
        self._state = state
        self._mail = mail
        self._ttl = settings.sessions.ttl
        self._window = settings.sessions.resume_window
        self._most = settings.limits.sessions_per_user

    async def create(self, caller: Caller, ticket: Ticket, transport: str, **fields: Any) -> Session:
        session = Session(
            session_id=f"mcp_sess_{secrets.token_hex(32)}",
            transport=transport,
            user_id=caller.user_id,
            api_key_id=ticket.key_id,
            api_key_prefix=caller.key_prefix,
            sealed_key=ticket.sealed_key,
            created_at=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            last_seen_at=_minute(int(time.time() // 60)),
            **fields,
        )
        await self._state.put(_PREFIX + session.session_id, encode(session), self._ttl)
        await self._enrol(session)
        return session

    async def renew(self, session_id: str) -> Session:
        """Read a session and start its time to live again."""
        well_formed = len(session_id) == _ID_LENGTH and session_id.isascii()
        record = await self._state.get(_PREFIX + session_id, self._ttl) if well_formed else None
        if record is None:
            raise SessionNotFound
        return _decode(record)

    async def exists(self, session_id: str) -> bool:
        return await self._state.get(_PREFIX + session_id) is not None

    def seen_this_minute(self, session: Session) -> bool:
        return session.last_seen_at >= _minute(int(time.time() // 60))

    async def mark_seen(self, session: Session) -> Session:
        session = await self.update(session.session_id, last_seen_at=_minute(int(time.time() // 60)))
        await self._enrol(session)
        return session

    async def update(
        self,
        session_id: str,
        *,
        only_if: Callable[[Session], bool] | None = None,
        ttl: float | None = None,
        **changes: Any,
    ) -> Session:
        """Change fields atomically. A session that has ended stays so."""
        key = _PREFIX + session_id
        while (record := await self._state.get(key)) is not None:
            session = _decode(record)
            if only_if and not only_if(session):
                return session
            session = msgspec.structs.replace(session, **changes)
            if await self._state.swap(key, record, encode(session), ttl or self._ttl):
                return session
        raise SessionNotFound

    async def end(self, session_id: str, user_id: str) -> None:
        """Delete the record, and have every replica stop the session's calls and close its streams."""
        await asyncio.gather(
            self._state.delete(_PREFIX + session_id), self._state.withdraw(_roster(user_id), session_id)
        )
        await self._mail.broadcast(SessionEnded(session_id))

    async def mark_parked(self, session: Session) -> None:
        """Most legacy sessions whose stream has closed never return, so they may push out only each other."""
        await asyncio.gather(
            self._state.withdraw(_roster(session.user_id), session.session_id),
            self._enrol_in(_parked_roster(session.user_id), session, self._window),
        )

    async def mark_resumed(self, session: Session) -> None:
        await asyncio.gather(
            self._state.withdraw(_parked_roster(session.user_id), session.session_id), self._enrol(session)
        )

    async def all(self) -> list[Session]:
        async def read(key: str) -> Session | None:
            record = await self._state.get(key)
            return _decode(record) if record else None

        found = await map_in_batches(read, await self._state.keys(_PREFIX))
        return sorted(filter(None, found), key=lambda session: session.created_at)

    async def end_all(self) -> None:
        await map_in_batches(lambda session: self.end(session.session_id, session.user_id), await self.all())

    async def end_by_handle(self, handle: str) -> Session:
        for session in await self.all():
            if handle in (session.handle, session.session_id):
                await self.end(session.session_id, session.user_id)
                return session
        raise OperatorError("No session has that handle. `sessions list` shows them.")

    async def _enrol(self, session: Session) -> None:
        # The roster hears of a session once a minute, so it must outlive it by that much.
        await self._enrol_in(_roster(session.user_id), session, self._ttl + 60)

    async def _enrol_in(self, roster: str, session: Session, ttl: float) -> None:
        for pushed_out in await self._state.enrol(roster, session.session_id, self._most, ttl):
            await self.end(pushed_out, session.user_id)


def describe(session: Session, user: str) -> JsonObject:
    """What an operator may see of a session."""
    return {
        "id": session.handle,
        "user": user,
        "key_prefix": session.api_key_prefix,
        "transport": session.transport,
        "protocol_version": session.protocol_version,
        "client": " ".join(session.client_info.values()),
        "streaming": session.holder is not None,
        "created_at": session.created_at,
        # It is kept to the minute, which may have begun before the session did.
        "last_seen_at": max(session.last_seen_at, session.created_at),
    }
