"""API keys. A key is shown once; only its SHA-256 and a short prefix are stored."""

import hashlib
import re
import secrets
import time
from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from bridge.access import subscriptions, users
from bridge.database import tables
from bridge.database.tables import api_keys
from bridge.protocol.errors import OperatorError
from bridge.protocol.jsonrpc import JsonObject

PREFIX_LENGTH = 11
MAX_LENGTH = 4096
# What every client can put in a header.
SENDABLE = re.compile(rf"[!-~]{{1,{MAX_LENGTH}}}")
REFUSED = "The API key is wrong or revoked, or its user is disabled."


def digest(key: str) -> str:
    # A fast hash will do: 256 random bits cannot be guessed.
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def foreign_prefix(key: str, key_id: str) -> str:
    """For a key that was issued elsewhere, and may be short or start like all the others.

    At most a sixth of it is shown, and the end of its id tells it from the rest.
    """
    return f"{key[: min(PREFIX_LENGTH, len(key) // 6)]}~{key_id[-12:]}"


def create(
    db: Connection,
    user: str,
    *,
    expires_at: float | None = None,
    allow_in_url: bool = False,
    allow_mcp: bool = True,
    read_only: bool = False,
    tools: Iterable[str] | None = None,
) -> JsonObject:
    """`tools` and `read_only` narrow the key. It never has more than its user."""
    key = f"tc_{secrets.token_hex(32)}"
    shown = {
        "id": users.new_id("key"),
        "prefix": key[:PREFIX_LENGTH],
        "allow_in_url": allow_in_url,
        "allow_mcp": allow_mcp,
        "read_only": read_only,
        "tools": None if tools is None else subscriptions.check_patterns(tools),
        "created_at": time.time(),
        "expires_at": expires_at,
    }
    db.execute(api_keys.insert(), {**shown, "user_id": users.find(db, user)["id"], "sha256": digest(key)})
    return {**shown, "user": user, "key": key}


def listing(db: Connection, user: str | None = None) -> list[JsonObject]:
    return _where(db, *([api_keys.c.user_id == users.find(db, user)["id"]] if user else []))


def revoke(db: Connection, reference: str) -> JsonObject:
    """`reference` is a key's id, its prefix, or the key itself."""
    named = (api_keys.c.id == reference) | (api_keys.c.prefix == reference) | (api_keys.c.sha256 == digest(reference))
    found = _where(db, named)
    if len(found) != 1:
        cause = "Several keys have that prefix" if found else "No key matches"
        raise OperatorError(f"{cause}. `keys list` shows their ids.")
    this_key = api_keys.c.id == found[0]["id"]
    db.execute(api_keys.update().where(this_key, api_keys.c.revoked_at.is_(None)).values(revoked_at=time.time()))
    return _where(db, this_key)[0]


def _where(db: Connection, *conditions: ColumnElement[bool]) -> list[JsonObject]:
    details = (column for column in api_keys.c if column.name not in ("id", "user_id", "sha256"))
    owner = tables.users.c.name.label("user"), tables.users.c.active.label("user_active")
    query = select(api_keys.c.id, *owner, *details).join(tables.users).where(*conditions)
    return [_with_status(**row) for row in db.execute(query.order_by(api_keys.c.created_at)).mappings()]


def _with_status(*, user_active: bool, **key: Any) -> JsonObject:
    status = "revoked" if key["revoked_at"] is not None else subscriptions.status_by(key["expires_at"])
    return key | {"status": "disabled" if status == "active" and not user_active else status}
