"""Read what the access tables say of many credentials at once."""

import functools
import math
import operator
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

import msgspec
from sqlalchemy import Connection, Text, cast, select

from bridge.access import sign_ins, users
from bridge.database import bulk, tables
from bridge.database.tables import api_keys, identities, memberships, permissions, subscriptions
from bridge.protocol.values import Rights

# A key by its digest or id, or an outside identity by its subject and issuer.
type Lookup = tuple[Literal["sha256", "id"], str] | tuple[Literal["identity"], str, str]


class Grants(msgspec.Struct, frozen=True, gc=False):
    """What one holder has: a user, a group, or the bearer of an outside credential."""

    subscriptions: frozenset[str] = frozenset()
    permissions: frozenset[str] = frozenset()
    # Further subscriptions, each with its end.
    expiring: Mapping[str, float] = {}


class User(msgspec.Struct, frozen=True, gc=False):
    id: str
    name: str
    active: bool
    attributes: Mapping[str, str]
    # The user's own, and each group's.
    grants: tuple[Grants, ...]


class Key(msgspec.Struct, frozen=True, gc=False):
    id: str
    prefix: str
    expires_at: float = math.inf
    revoked: bool = False
    allow_in_url: bool = False
    allow_mcp: bool = True
    read_only: bool = False
    tools: frozenset[str] | None = None


class Account(msgspec.Struct, frozen=True, gc=False):
    user: User
    # None for a linked identity.
    key: Key | None = None


def rights_now(grants: Collection[Grants], key: Key | None = None) -> tuple[Rights, float]:
    """What these add up to, and when the first subscription among them ends."""
    now = time.time()
    running = [(pattern, end) for each in grants for pattern, end in each.expiring.items() if end > now]
    rights = Rights(
        _union([*(each.subscriptions for each in grants), frozenset(pattern for pattern, _ in running)]),
        _union([each.permissions for each in grants]),
        narrowed_to=key.tools if key else None,
        read_only=key is not None and key.read_only,
    )
    return rights, min((end for _, end in running), default=math.inf)


def _union(sets: list[frozenset[str]]) -> frozenset[str]:
    # Members of one large group share its set.
    filled = [each for each in sets if each]
    return functools.reduce(operator.or_, filled) if filled else frozenset()


def rights_of(db: Connection, name: str) -> Rights:
    """What a user may use now, through any key that is not narrowed."""
    user_id = users.find(db, name)["id"]
    return rights_now(_read_users(db, {user_id})[user_id].grants)[0]


def read(db: Connection, lookups: Collection[Lookup]) -> dict[Lookup, Account]:
    """In eight statements at most. A lookup that names nothing is left out."""
    wanted = defaultdict(list)
    for lookup in lookups:
        wanted[lookup[0]].append(lookup[1])
    found: dict[Lookup, tuple[str, Key | None]] = {}
    for column in ("sha256", "id"):
        if column in wanted:
            found |= {(column, name): held for name, held in _read_keys(db, column, wanted[column])}
    # A tool is tried from the console with the sign-in in place of a key.
    if signed_in := [name for name in wanted.get("id", ()) if name.startswith(sign_ins.ID_PREFIX)]:
        for name, user_id, end in bulk.fetch(db, select(tables.sign_ins).where(tables.sign_ins.c.id.in_(signed_in))):
            found["id", name] = user_id, Key(name, sign_ins.KEY_PREFIX, end)
    if "identity" in wanted:
        linked = select(*identities.c["subject", "issuer", "user_id"]).where(
            identities.c.subject.in_(wanted["identity"])
        )
        found |= {("identity", subject, issuer): (user_id, None) for subject, issuer, user_id in bulk.fetch(db, linked)}
    owners = _read_users(db, {user_id for user_id, _ in found.values()}) if found else {}
    return {lookup: Account(owners[user_id], key) for lookup, (user_id, key) in found.items()}


def _read_keys(db: Connection, column: str, names: list[str]) -> Iterable[tuple[str, tuple[str, Key]]]:
    details = api_keys.c["id", "prefix", "expires_at", "revoked_at", "allow_in_url", "allow_mcp", "read_only"]
    query = select(api_keys.c[column].label("name"), api_keys.c.user_id, cast(api_keys.c.tools, Text), *details)
    for name, user_id, tools, key_id, prefix, expires_at, revoked_at, *flags in bulk.fetch(
        db, query.where(api_keys.c[column].in_(names))
    ):
        in_url, mcp, read_only = map(bool, flags)
        narrowed = None if tools is None else frozenset(msgspec.json.decode(tools))
        end = math.inf if expires_at is None else expires_at
        yield name, (user_id, Key(key_id, prefix, end, revoked_at is not None, in_url, mcp, read_only, narrowed))


def _read_users(db: Connection, user_ids: set[str]) -> dict[str, User]:
    holders = {user_id: [user_id] for user_id in user_ids}
    joined = select(*memberships.c["user_id", "group_id"]).where(memberships.c.user_id.in_(user_ids))
    for user_id, group_id in bulk.fetch(db, joined):
        holders[user_id].append(group_id)
    grants = _read_grants(db, {holder for each in holders.values() for holder in each})
    query = select(*tables.users.c["id", "name", "active"], cast(tables.users.c.attributes, Text))
    return {
        user_id: User(
            user_id,
            name,
            bool(active),
            msgspec.json.decode(attributes),
            tuple(map(grants.__getitem__, holders[user_id])),
        )
        for user_id, name, active, attributes in bulk.fetch(db, query.where(tables.users.c.id.in_(user_ids)))
    }


def _read_grants(db: Connection, holders: set[str]) -> dict[str, Grants]:
    lasting, named = defaultdict(list), defaultdict(list)
    expiring: defaultdict[str, dict[str, float]] = defaultdict(dict)
    subscribed = select(*subscriptions.c["holder_id", "pattern", "expires_at"])
    for holder, pattern, end in bulk.fetch(db, subscribed.where(subscriptions.c.holder_id.in_(holders))):
        if end is None:
            lasting[holder].append(pattern)
        else:
            expiring[holder][pattern] = end
    for holder, name in bulk.fetch(db, select(permissions).where(permissions.c.holder_id.in_(holders))):
        named[holder].append(name)
    return {it: Grants(frozenset(lasting[it]), frozenset(named[it]), expiring[it]) for it in holders}
